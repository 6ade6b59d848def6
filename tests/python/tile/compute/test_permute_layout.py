import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from warpsmith import T, Tx
from warpsmith.layout import S, TileLayout, mma_shared_layout


def column_major(rows, columns):
    return TileLayout(S[(rows, columns) : (1, rows)])


@pytest.mark.parametrize(
    "dtype, shape, direct",
    [
        ("uint32", (4, 32), "b32"),
        ("float32", (32, 32), "b32"),
        ("float64", (8, 32), "b64"),
        ("float16", (8, 32), "b16"),
        ("uint8", (4, 32), None),
    ],
)
def test_a_tile_is_transposed_in_place_without_conflicts(workbench, draw, dtype, shape, direct):
    x = draw(shape, dtype, 0, 250)
    with workbench(32) as bench:
        X = bench.shared(x)
        Tx.warp.permute_layout(X.view(*shape, layout=column_major(*shape)), X)
    [call] = bench.run()
    assert_array_equal(bench[X].ravel(), x.T.ravel())
    assert (call.variant, call.bank_conflicts) == ("warp_xor_swizzle", 0)
    if direct:
        assert (
            call.instructions[f"ld.shared.{direct}"]
            == call.instructions[f"st.shared.{direct}"]
            == shape[0]
        )


def test_each_warp_permutes_its_own_stage_of_16_byte_elements(workbench, draw):
    x = draw((2, 2, 32, 4), "uint32", 0, 1000)
    with workbench(64) as bench:
        X = bench.shared(x)
        wide = X.view(2, 2, 128).view("uint32x4")
        turned = wide.view(2, 2, 32, layout=TileLayout(S[(2, 2, 32) : (64, 1, 2)]))
        Tx.warp.permute_layout(turned[bench.thread // 32], wide[bench.thread // 32])
    bench.run()
    assert_array_equal(bench[X].ravel(), x.transpose(0, 2, 1, 3).ravel())


def test_global_memory_is_permuted_too(device):
    @T.prim_func
    def turn(X: T.Buffer((4, 32), "int32")):
        T.device_entry()
        T.thread_id([32])
        Tx.warp.permute_layout(X.view(4, 32, layout=column_major(4, 32)), X)

    x = np.arange(128, dtype="int32").reshape(4, 32)
    expected = x.T.ravel()
    device.run(turn, x)
    assert_array_equal(x.ravel(), expected)


@pytest.mark.parametrize("seed", range(4))
def test_random_orders_of_dimensions(workbench, seed):
    rng = random.Random(seed)
    shape = [rng.choice([2, 4]), rng.choice([4, 8]), rng.choice([4, 32])]

    def random_layout():
        order = rng.sample(range(3), 3)
        strides = [int(np.prod([shape[d] for d in order[: order.index(dim)]])) for dim in range(3)]
        return TileLayout(S[tuple(shape) : tuple(strides)])

    x = np.arange(np.prod(shape), dtype=rng.choice(["int16", "float32", "int64"])).reshape(shape)
    with workbench(32) as bench:
        out = bench.shared(0 * x, random_layout())
        Tx.warp.permute_layout(out, bench.shared(x, random_layout()))
    bench.run()
    assert_array_equal(bench[out], x)


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda X: Tx.cta.permute_layout(X, X), "is run by a warp"),
        (lambda X: Tx.warp.permute_layout(X, X.view("int32")), "needs one dtype"),
        (lambda X: Tx.warp.permute_layout(X, X.view(32, 8)), "needs equal extents"),
        (
            lambda X: Tx.warp.permute_layout(X[0:3, :], X[0:3, :]),
            "a power of two from 32 to 1024 elements, not 96",
        ),
        (
            lambda X: Tx.warp.permute_layout(
                X.view(8, 32, layout=mma_shared_layout("float32", 3, (8, 32))), X
            ),
            "no swizzled",
        ),
        (
            lambda X: Tx.warp.permute_layout(
                X.view(8, 32, layout=TileLayout(S[(8, 32) : (1, 1)])), X
            ),
            "one place for each",
        ),
    ],
)
def test_other_calls_are_refused(refusal, draw, call, reason):
    with refusal(reason, threads=32) as bench:
        call(bench.shared(draw((8, 32))))
