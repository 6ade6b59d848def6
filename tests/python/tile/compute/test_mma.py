import pytest
from numpy.testing import assert_array_equal

from warpsmith import T, Tx
from warpsmith.layout import (
    R,
    S,
    TileLayout,
    laneid,
    mma_fragment_layout,
    warpid,
    wgmma_fragment_layout,
)


def fragment(bench, operand, array):
    return bench.spread(array, mma_fragment_layout(operand, array.shape, array.dtype.name))


@pytest.mark.parametrize(
    "dtype, m, n, k, beta, instruction, count",
    [
        ("float16", 16, 8, 16, 0.0, "m16n8k16.row.col.f32.f16.f16.f32", 1),
        ("bfloat16", 32, 24, 32, 1.0, "m16n8k16.row.col.f32.bf16.bf16.f32", 12),
        ("float16", 16, 16, 24, 1.0, "m16n8k8.row.col.f32.f16.f16.f32", 6),
        ("float8_e4m3fn", 32, 16, 64, 1.0, "m16n8k32.row.col.f32.e4m3.e4m3.f32", 8),
        ("bfloat16", 48, 8, 8, 0.0, "m16n8k8.row.col.f32.bf16.bf16.f32", 3),
    ],
)
def test_a_warp_multiplies_its_fragments(workbench, draw, dtype, m, n, k, beta, instruction, count):
    a, b, c = draw((m, k), dtype), draw((k, n), dtype), draw((m, n))
    with workbench(32) as bench:
        D = fragment(bench, "D", draw((m, n)))
        C = fragment(bench, "C", c if beta else c * float("nan"))
        Tx.warp.gemm(D, fragment(bench, "A", a), fragment(bench, "B", b), C, beta=beta)
    [call] = bench.run()
    assert_array_equal(bench[D], a.astype("float32") @ b.astype("float32") + beta * c)
    assert call.variant == "mma.m16n8k*"
    assert call.instructions[f"mma.sync.aligned.{instruction}"] == count


def test_transposed_and_sliced_operands_accumulate_in_place(workbench, draw):
    a, b, c = draw((16, 32), "float16"), draw((32, 16), "float16"), draw((16, 16))
    with workbench(32) as bench:
        A, B = fragment(bench, "A", a).permute(1, 0), fragment(bench, "B", b).permute(1, 0)
        C = fragment(bench, "C", c)
        Tx.warp.gemm(C[:, 8:], A[16:, :], B[:8, :16], C[:, 8:], True, True, beta=1)
    bench.run()
    c[:, 8:] += a[:, 16:] @ b[:16, :8]
    assert_array_equal(bench[C], c)


def test_pairs_need_not_be_adjacent_in_storage(workbench, draw):
    a, b = draw((16, 8), "float16"), draw((8, 8), "float16")
    by_columns = TileLayout(S[(2, 8, 4, 2) : (1, 4 @ laneid, 1 @ laneid, 2)])
    with workbench(32) as bench:
        D = bench.spread(draw((16, 8)), by_columns)
        Tx.warp.gemm(D, bench.spread(a, by_columns), fragment(bench, "B", b), D)
    bench.run()
    assert_array_equal(bench[D], a @ b)


def test_the_warps_of_a_warpgroup_split_m(workbench, draw):
    a, b = draw((64, 16), "float16"), draw((16, 16), "float16")
    with workbench(128) as bench:
        A = bench.spread(a, wgmma_fragment_layout("A", (64, 16), "float16"))
        D = bench.spread(draw((64, 16)), wgmma_fragment_layout("D", (64, 16), "float32"))
        Tx.wg.gemm(D, A, fragment(bench, "B", b), D)
    bench.run()
    assert_array_equal(bench[D], a @ b)


def test_the_warps_of_a_cta_split_m_and_n(workbench, draw):
    a, b = draw((32, 8), "float16"), draw((8, 24), "float16")
    rows, pairs = (3 @ warpid, 2, 4 @ laneid), (1 @ laneid, 1)
    with workbench(192) as bench:
        A = bench.spread(a, TileLayout(S[(2, 2, 8, 4, 2) : (*rows, *pairs)] + R[3 : 1 @ warpid]))
        B = bench.spread(
            b, TileLayout(S[(4, 2, 3, 8) : (*pairs, 1 @ warpid, 4 @ laneid)] + R[2 : 3 @ warpid])
        )
        D = bench.spread(
            draw((32, 24)), TileLayout(S[(2, 2, 8, 3, 4, 2) : (*rows, 1 @ warpid, *pairs)])
        )
        Tx.cta.gemm(D, A, B, D)
    bench.run()
    assert_array_equal(bench[D], a @ b)


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda D, A, B: Tx.warp.gemm(D, A, B, D, alpha=2.0), "alpha to be 1"),
        (lambda D, A, B: Tx.warp.gemm(D, A, B, D, beta=0.5), "beta to be 0 or 1"),
        (lambda D, A, B: Tx.warp.gemm(D, A, B.view("bfloat16"), D), "not float16 by bfloat16"),
        (lambda D, A, B: Tx.warp.gemm(D, A, A, D), "in fragments"),
        (lambda D, A, B: Tx.warp.gemm(D, A[:, 0:8], B, D), r"A \(M, K\) and B \(K, N\)"),
        (lambda D, A, B: Tx.gemm(D, A, B, D), "needs whole warps"),
    ],
)
def test_what_the_instruction_cannot_do_is_refused(refusal, draw, call, reason):
    with refusal(reason, threads=32) as bench:
        halves = draw((16, 16), "float16")
        call(
            fragment(bench, "D", draw((16, 16))),
            fragment(bench, "A", halves),
            fragment(bench, "B", halves),
        )


def test_operands_must_agree_on_their_warps(refusal, draw):
    with refusal("agree on which warp") as bench:
        D = bench.spread(draw((64, 8)), wgmma_fragment_layout("D", (64, 8), "float32"))
        A, B = (
            fragment(bench, "A", draw((64, 8), "float16")),
            fragment(bench, "B", draw((8, 8), "float16")),
        )
        Tx.wg.gemm(D, A, B, D)


def test_warps_that_split_n_each_need_a_replica_of_a(refusal, draw):
    rows, pairs = (2, 4 @ laneid), (1 @ laneid, 1)
    with refusal("needs a replica of", threads=64) as bench:
        A = T.alloc_local(
            (16, 8), "float16", layout=TileLayout(S[(1, 2, 8, 4, 2) : (1 @ warpid, *rows, *pairs)])
        )
        B = bench.spread(
            draw((8, 16), "float16"), TileLayout(S[(4, 2, 2, 8) : (*pairs, 1 @ warpid, 4 @ laneid)])
        )
        D = bench.spread(
            draw((16, 16)), TileLayout(S[(2, 8, 2, 4, 2) : (*rows, 1 @ warpid, *pairs)])
        )
        Tx.cta.gemm(D, A, B, D)


def test_a_slice_that_leaves_out_warps_which_hold_the_rest_is_refused(refusal, draw):
    with refusal("only some hold this part of") as bench:
        D = bench.spread(draw((64, 8)), wgmma_fragment_layout("D", (64, 8), "float32"))
        A = bench.spread(draw((64, 16), "float16"), wgmma_fragment_layout("A", (64, 16), "float16"))
        B = fragment(bench, "B", draw((16, 8), "float16"))
        Tx.wg.gemm(D[0:16, :], A[0:16, :], B, D[0:16, :])


def test_half_a_warp_is_refused(refusal, draw):
    with refusal("needs all 32 threads", threads=32) as bench:
        D = fragment(bench, "D", draw((16, 8)))
        A, B = (
            fragment(bench, "A", draw((16, 8), "float16")),
            fragment(bench, "B", draw((8, 8), "float16")),
        )
        with bench.builder.if_(bench.thread < 16):
            Tx.warp.gemm(D, A, B, D)
