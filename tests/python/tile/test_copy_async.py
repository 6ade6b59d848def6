"""Tx.copy_async by cp.async, TMA and cluster copies."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import CompileError, T, Tx
from warpsmith.layout import S, TileLayout, mma_shared_layout, sf_smem_layout


def numbered(shape, dtype="float16"):
    return (np.arange(np.prod(shape)) % 2039 + 1).astype(dtype).reshape(shape)


def only_instruction(exe, call=0):
    ((opcode, count),) = exe.explain().calls[call].instructions.items()
    return opcode, count


def cp_async_kernel(column, **options):
    @T.prim_func
    def kernel(A: T.Buffer((32, 80), "float16"), B: T.Buffer((32, 64), "float16"), wanted: T.int32):
        T.device_entry()
        T.thread_id([128])
        tile = T.alloc_shared((32, 64), "float16", layout=mma_shared_layout("float16", 3, (32, 64)))
        Tx.cta.copy(tile, B)
        T.cuda.cta_sync()
        Tx.cta.copy_async(tile, A[:, column : column + 64], predicate=wanted > 0, **options)
        T.ptx.cp.async_.commit_group()
        T.ptx.cp.async_.wait_group(0)
        T.cuda.cta_sync()
        Tx.cta.copy(B, tile)

    return kernel


@pytest.mark.parametrize("column, cache, count", [(8, "cg", 2), (4, "ca", 4), (2, "ca", 8)])
def test_cp_async_uses_the_widest_aligned_piece(device, column, cache, count):
    a, b = numbered((32, 80)), np.zeros((32, 64), "float16")
    exe = device.run(cp_async_kernel(column, prefetch_size=128), a, b, 1)
    np.testing.assert_array_equal(b, a[:, column : column + 64])
    assert only_instruction(exe, 1) == (f"cp.async.{cache}.shared.global.L2::128B", count)


@pytest.mark.parametrize("fill_mode, left", [(None, 7), ("zero", 0)])
def test_a_false_predicate_skips_or_fills(device, fill_mode, left):
    b = np.full((32, 64), 7, "float16")
    device.run(cp_async_kernel(0, fill_mode=fill_mode), numbered((32, 80)), b, 0)
    assert (b == left).all()


def test_a_direct_cp_async_trusts_the_start(device):
    @T.prim_func
    def kernel(A: T.Buffer((32, 16), "float32"), B: T.Buffer((32, 4), "float32"), at: T.int32):
        T.device_entry()
        t = T.thread_id([32])
        tile = T.alloc_shared((32, 4), "float32")
        Tx.copy_async(tile[t], A[t, at : at + 4], direct=True)
        T.ptx.cp.async_.wait_all()
        Tx.copy(B[t], tile[t])

    a, b = numbered((32, 16), "float32"), np.zeros((32, 4), "float32")
    assert only_instruction(device.run(kernel, a, b, 8)) == ("cp.async.cg.shared.global", 1)
    np.testing.assert_array_equal(b, a[:, 8:12])


def test_a_misaligned_async_copy_gives_every_variants_reason():
    with pytest.raises(CompileError, match=r"cannot lower Tx\.cta\.copy_async for sm_90a") as error:
        ws.compile(cp_async_kernel(1), arch="sm_90a")
    assert "ldgsts: needs aligned runs of 4 bytes; these have 2" in error.value.notes
    assert {"dsmem", "tma_auto", "tma_explicit"} < {
        note.split(":")[0] for note in error.value.notes
    }
    assert "copy_async" in error.value.source_line


@T.inline
def barrier_for(barrier, size):
    T.ptx.mbarrier.init.shared.b64(barrier.ptr_to([0]), 1)
    T.ptx.fence.proxy.async_()
    T.ptx.mbarrier.arrive.expect_tx.shared.b64(barrier.ptr_to([0]), size)


def load_kernel(shape, dtype, box, layout, source, **options):
    """Loads `source(A, i)` by TMA, and writes it out element by element."""
    size = int(np.prod(box)) * np.dtype(dtype).itemsize

    @T.prim_func
    def kernel(A: T.Buffer(shape, dtype), B: T.Buffer(box, dtype), i: T.int32):
        T.device_entry()
        t = T.thread_id([32])
        barrier = T.alloc_shared((1,), "uint64")
        tile = T.alloc_shared(box, dtype, layout=layout)
        if t == 0:
            barrier_for(barrier, size)
            Tx.copy_async(tile, source(A, i), mbar=barrier.ptr_to([0]), **options)
        T.cuda.cta_sync()
        T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
        Tx.cta.copy(B, tile)

    return kernel


def swizzled(mode, *shape):
    return mma_shared_layout("float16", mode, shape)


@pytest.mark.parametrize(
    "shape, box, layout, source, boxes, rank",
    [
        ((96, 128), (32, 64), swizzled(3, 32, 64), lambda A, i: A[i : i + 32, 8:72], 1, 2),
        (
            (96, 256),
            (32, 128),
            swizzled(3, 32, 128),
            lambda A, i: A[0:32, i * 64 : i * 64 + 128],
            1,
            3,
        ),
        (
            (96, 200),
            (32, 128),
            swizzled(3, 32, 128),
            lambda A, i: A[0:32, i * 64 : i * 64 + 128],
            2,
            2,
        ),
        ((96, 128), (16, 64), swizzled(2, 16, 64), lambda A, i: A[0:16, i * 8 : i * 8 + 64], 2, 2),
        ((96, 128), (16, 32), swizzled(1, 16, 32), lambda A, i: A[0:16, 0:32], 1, 3),
        ((96, 128), (16, 32), swizzled(0, 16, 32), lambda A, i: A[0:16, 0:32], 1, 3),
        ((601, 16), (512, 8), "default", lambda A, i: A[i : i + 512, 8:], 2, 2),
        ((4096,), (1024,), "default", lambda A, i: A[i * 1024 : i * 1024 + 1024], 1, 2),
        ((64, 2), (32, 2), "default", lambda A, i: A[i * 4 : i * 4 + 32], 1, 1),
        ((3, 40, 2, 64), (32, 64), swizzled(3, 32, 64), lambda A, i: A[2, 0:32, i, :], 1, 4),
        ((4, 8, 16), (4, 8, 16), TileLayout(S[(4, 8, 16) : (16, 64, 1)]), lambda A, i: A, 1, 3),
    ],
)
def test_automatic_tma_takes_the_fewest_boxes(device, shape, box, layout, source, boxes, rank):
    a, b = numbered(shape), np.zeros(box, "float16")
    exe = device.run(load_kernel(shape, "float16", box, layout, source), a, b, 1, arch="sm_90a")
    np.testing.assert_array_equal(b, source(a, 1))
    opcode = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    assert only_instruction(exe) == (opcode, boxes)


@pytest.mark.parametrize(
    "columns, options, boxes", [(272, {}, 1), (1024, {}, 1), (512, {"oob": "nan"}, 16)]
)
def test_long_rows_go_as_wider_elements_unless_their_values_matter(device, columns, options, boxes):
    def source(A, i):
        return A[:, 16 * i : 16 * i + columns]

    a, b = numbered((8, 1200)), np.zeros((8, columns), "float16")
    kernel = load_kernel(a.shape, "float16", b.shape, "default", source, **options)
    assert only_instruction(device.run(kernel, a, b, 1, arch="sm_90a"))[1] == boxes
    np.testing.assert_array_equal(b, source(a, 1))


def test_naming_explicit_tma_promises_an_aligned_start_in_shared_memory():
    def kernel_with(**options):
        @T.prim_func
        def kernel(A: T.Buffer((256,), "float16"), at: T.int32):
            T.device_entry()
            T.thread_id([1])
            tile = T.alloc_shared((256,), "float16")
            Tx.copy(tile, A)
            T.ptx.fence.proxy.async_()
            Tx.copy_async(A[0:64], tile[at : at + 64], **options)
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)

        return ws.compile(kernel, arch="sm_90a")

    with pytest.raises(CompileError, match="provably on only 2"):
        kernel_with()
    exe, a = kernel_with(dispatch="tma_explicit"), numbered((256,))
    exe.emulate(a, 128)
    np.testing.assert_array_equal(a[:64], a[128:192])
    with pytest.raises(ws.EmulationError, match="misaligned"):
        exe.emulate(a, 8)


def test_tma_joins_the_dimensions_of_interleaved_scales(device):
    @T.prim_func
    def kernel(
        A: T.Buffer((384, 32), "uint8", layout=sf_smem_layout(384, 32, 4)),
        B: T.Buffer((256, 16), "uint8"),
        k: T.int32,
    ):
        T.device_entry()
        T.thread_id([1])
        barrier = T.alloc_shared((1,), "uint64")
        tile = T.alloc_shared((256, 16), "uint8", layout=sf_smem_layout(256, 16, 4))
        barrier_for(barrier, 4096)
        Tx.copy_async(tile, A[128:384, k * 16 : k * 16 + 16], mbar=barrier.ptr_to([0]))
        T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
        Tx.copy(B, tile)

    a, b = numbered((384, 32), "uint8"), np.zeros((256, 16), "uint8")
    interleaved = a.reshape(3, 4, 32, 8, 4).transpose(0, 3, 2, 1, 4).reshape(384, 32)
    exe = device.run(kernel, interleaved, b, 1, arch="sm_90a")
    np.testing.assert_array_equal(b, a[128:, 16:])
    assert only_instruction(exe)[1] == 1


def test_tma_fills_past_the_edge_of_a_symbolic_uint32_shape(device):
    @T.prim_func
    def kernel(a: T.handle, B: T.Buffer((32, 128), "float16")):
        m, n = T.uint32(), T.uint32()
        A = T.match_buffer(a, (m, n), "float16")
        T.device_entry()
        block = T.cta_id([1], dtype="uint32")
        T.thread_id([1])
        barrier = T.alloc_shared((1,), "uint64")
        tile = T.alloc_shared((32, 128), "float16", layout=swizzled(3, 32, 128))
        barrier_for(barrier, 8192)
        Tx.copy_async(tile, A[block * 32 : block * 32 + 32, 0:128], mbar=barrier.ptr_to([0]))
        T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
        Tx.copy(B, tile)

    a, b = numbered((20, 72)), np.ones((32, 128), "float16")
    device.run(kernel, a, b, arch="sm_90a")
    np.testing.assert_array_equal(b, np.pad(a, [(0, 12), (0, 56)]))


def test_explicit_tma_reads_a_view_and_fills_with_nan(device):
    def source(A, i):
        return A.sub[:, 16:48][i : i + 16, 0:32]

    hints = {
        "cache_hint": "evict_first",
        "prefetch_tensormap": True,
        "tensormap_l2_promotion": "L2::256B",
    }
    kernel = load_kernel(
        (24, 64),
        "float16",
        (16, 32),
        swizzled(2, 16, 32),
        source,
        dispatch="tma_explicit",
        oob="nan",
        **hints,
    )
    a, b = numbered((24, 64)), np.zeros((16, 32), "float16")
    exe = device.run(kernel, a, b, 12, arch="sm_90a")
    np.testing.assert_array_equal(b[:12], a[12:, 16:48])
    assert np.isnan(b[12:]).all()
    assert only_instruction(exe)[0].endswith(".L2::cache_hint")
    assert exe.ptx.count("prefetch.tensormap") == 1


def test_tma_keeps_4_bit_elements_packed(device):
    @T.prim_func
    def kernel(A: T.Buffer((8, 256), "uint8"), B: T.Buffer((8, 128), "uint8")):
        T.device_entry()
        T.thread_id([1])
        barrier = T.alloc_shared((1,), "uint64")
        tile = T.alloc_shared(
            (8, 256), "float4_e2m1fn", layout=mma_shared_layout("float4_e2m1fn", 3, (8, 256))
        )
        barrier_for(barrier, 1024)
        Tx.copy_async(tile, A.view("float4_e2m1fn")[:, 256:], mbar=barrier.ptr_to([0]))
        T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
        Tx.copy(B, tile.view("uint8"))

    a, b = numbered((8, 256), "uint8"), np.zeros((8, 128), "uint8")
    device.run(kernel, a, b, arch="sm_90a")
    np.testing.assert_array_equal(b, a[:, 128:])


def test_tf32_rounds_on_load(device):
    kernel = load_kernel((8, 8), "float32", (8, 8), "default", lambda A, i: A, tma_dtype="tf32")
    a, b = np.random.default_rng(0).random((8, 8), "float32"), np.zeros((8, 8), "float32")
    device.run(kernel, a, b, 0, arch="sm_90a")
    np.testing.assert_array_equal(b.view("uint32"), (a.view("uint32") + 0x1000) & 0xFFFFE000)


def test_gather4_collects_rows(device):
    kernel = load_kernel(
        (40, 64), "float16", (4, 64), "default", lambda A, i: A[0:1, :], gather4=[7, 0, 39, 7]
    )
    a, b = numbered((40, 64)), np.zeros((4, 64), "float16")
    exe = device.run(kernel, a, b, 0, arch="sm_100a")
    np.testing.assert_array_equal(b, a[[7, 0, 39, 7]])
    assert "tile::gather4" in only_instruction(exe)[0]


@pytest.mark.parametrize("which", [0, 1])
def test_a_selector_chooses_between_maps_in_one_instruction(device, which):
    @T.prim_func
    def kernel(
        A: T.Buffer((8, 16), "int32"),
        other: T.Buffer((12, 32), "int32"),
        B: T.Buffer((8, 16), "int32"),
        i: T.int32,
    ):
        T.device_entry()
        T.thread_id([1])
        barrier, tile = T.alloc_shared((1,), "uint64"), T.alloc_shared((8, 16), "int32")
        barrier_for(barrier, 512)
        Tx.copy_async(tile, A, mbar=barrier.ptr_to([0]), src_selector=[(i == 1, other)])
        T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
        Tx.copy(B, tile)

    sources, b = (
        [numbered((8, 16), "int32"), -numbered((12, 32), "int32")],
        np.zeros((8, 16), "int32"),
    )
    assert only_instruction(device.run(kernel, *sources, b, which, arch="sm_90a"))[1] == 1
    np.testing.assert_array_equal(b, sources[which][:8, :16])


@pytest.mark.parametrize(
    "reduction, combine", [(None, lambda old, new: new), ("add", np.add), ("max", np.maximum)]
)
def test_tma_stores_clip_and_reduce(device, reduction, combine):
    @T.prim_func
    def kernel(A: T.Buffer((16, 64), "int32"), B: T.Buffer((20, 64), "int32")):
        T.device_entry()
        t = T.thread_id([64])
        tile = T.alloc_shared((16, 64), "int32", layout=mma_shared_layout("int32", 3, (16, 64)))
        Tx.cta.copy(tile, A)
        T.ptx.fence.proxy.async_()
        T.cuda.cta_sync()
        if t == 0:
            Tx.copy_async(B[8:16, :], tile[0:8, :], use_tma_reduce=reduction)
            Tx.copy_async(B[16:24, :], tile[8:16, :], use_tma_reduce=reduction)
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)

    a, b = numbered((16, 64), "int32"), np.full((20, 64), 300, "int32")
    exe = device.run(kernel, a, b, arch="sm_90a")
    np.testing.assert_array_equal(b[8:], combine(300, a[:12]))
    assert (b[:8] == 300).all()
    assert exe.source.count("__grid_constant__") == 1  # The two calls share their map.


def cluster_kernel(receivers, send, layout="default"):
    """CTA 0 calls `send`; each CTA whose bit is in `receivers` writes out what arrived."""

    @T.prim_func
    def kernel(A: T.Buffer((16, 64), "float16"), B: T.Buffer((2, 16, 64), "float16")):
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        T.thread_id([1])
        barrier = T.alloc_shared((1,), "uint64")
        tile = T.alloc_shared((16, 64), "float16", layout=layout)
        staged = T.alloc_shared(
            (16, 128), "float16", layout=swizzled(3, 16, 128) if layout != "default" else layout
        )
        Tx.copy(staged[:, 64:], A)
        barrier_for(barrier, 2048)
        T.cuda.cluster_sync()
        if rank == 0:
            send(tile, A, staged[:, 64:], mbar=barrier.ptr_to([0]))
        if (receivers >> rank) & 1:
            T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
            Tx.copy(B[rank], tile)
        T.cuda.cluster_sync()

    return kernel


def check_receivers(device, receivers, kernel):
    a, b = numbered((16, 64)), np.zeros((2, 16, 64), "float16")
    exe = device.run(kernel, a, b, arch="sm_90a")
    np.testing.assert_array_equal(b, [a * (receivers & 1), a * (receivers >> 1)])
    return exe.explain().calls[1]


@pytest.mark.parametrize("mask", [0b11, 0b10])
def test_multicast_reaches_the_ctas_that_the_mask_names(device, mask):
    def send(tile, A, staged, mbar):
        Tx.copy_async(tile, A, mbar=mbar, cta_mask=mask)

    call = check_receivers(device, mask, cluster_kernel(mask, send))
    assert "multicast::cluster" in next(iter(call.instructions))


def send_to_peer(tile, A, staged, mbar):
    Tx.copy_async(tile, staged, mbar=mbar, remote_cta_id=1)


@pytest.mark.parametrize("layout, runs", [("default", 16), (swizzled(3, 16, 64), 1)])
def test_a_cluster_copy_is_one_instruction_for_each_run(device, layout, runs):
    call = check_receivers(device, 0b10, cluster_kernel(0b10, send_to_peer, layout))
    opcode = "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
    assert (call.variant, call.instructions[opcode]) == ("dsmem", runs)


def test_a_cluster_copy_compares_swizzles():
    with pytest.raises(CompileError, match="swizzled differently"):
        ws.compile(cluster_kernel(0b10, send_to_peer, swizzled(2, 16, 64)), arch="sm_90a")


@pytest.mark.parametrize(
    "shape, layout, source, options, reason",
    [
        ((16, 64), TileLayout(S[(16, 64) : (1, 16)]), lambda A, i: A, {}, "cannot transpose"),
        ((16, 68), "default", lambda A, i: A[:, 0:64], {}, "multiples of 16 bytes; one is 136"),
        ((16, 72), "default", lambda A, i: A[:, 4:68], {}, "column 4"),
        (
            (16, 64),
            swizzled(2, 16, 64),
            lambda A, i: A,
            {"dispatch": "tma_explicit"},
            "dense, row-major",
        ),
        (
            (2, 16, 64),
            "default",
            lambda A, i: A.sub[T.cta_id([2])],
            {},
            "the host .* cannot compute",
        ),
        ((16, 64), "default", lambda A, i: A, {"cta_mask": 2}, "outside the cluster of 1"),
        ((16, 64), "default", lambda A, i: A, {"cta_group": 2}, "needs sm_100f"),
        ((16, 64), "default", lambda A, i: A, {"tma_dtype": "tf32"}, "rounds float32"),
        ((16, 64), "default", lambda A, i: A, {"use_tma_reduce": "add"}, "is for stores"),
        ((16, 64), "default", lambda A, i: A, {"cache_hint": "evict"}, "evict_first"),
        ((16, 64), "default", lambda A, i: A, {"dispatch": "ldgsts"}, "does not take mbar="),
        (
            (16, 64),
            "default",
            lambda A, i: A[0:8],
            {"dispatch": "tma_auto"},
            "1024 bytes of A and 2048",
        ),
    ],
)
def test_what_tma_cannot_do_is_refused(shape, layout, source, options, reason):
    with pytest.raises(CompileError, match=reason):
        ws.compile(
            load_kernel(shape, "float16", (16, 64), layout, source, **options), arch="sm_90a"
        )


def test_a_swizzled_tile_off_its_period_is_refused():
    @T.prim_func
    def kernel(A: T.Buffer((8, 64), "float16")):
        T.device_entry()
        T.thread_id([1])
        arena = T.alloc_shared((4096,), "uint8")
        tile = T.decl_buffer(
            (8, 64), "float16", arena.data, byte_offset=128, layout=swizzled(3, 8, 64)
        )
        Tx.copy_async(A, tile)

    with pytest.raises(CompileError, match="must start on 1024 bytes; it is on 128"):
        ws.compile(kernel, arch="sm_90a")


@pytest.mark.filterwarnings("ignore:.*TMA cannot address")
@pytest.mark.parametrize("first, variant", [(0, "bulk"), (12, "fallback")])
def test_padded_rows_are_loaded_and_waited_for_as_with_tma(device, first, variant):
    @T.prim_func
    def kernel(A: T.Buffer((16, 64), "float16"), B: T.Buffer((8, 64), "float16")):
        T.device_entry(threads=64)
        tile, barrier = T.alloc_shared((8, 72), "float16"), T.alloc_shared((1,), "uint64")
        if T.thread_id() == 0:
            barrier_for(barrier, 8 * 128)
        T.cuda.cta_sync()
        if T.thread_id() == 0:
            Tx.copy_async(tile[:, :64], A[first : first + 8, :], mbar=barrier.ptr_to([0]))
        T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
        Tx.cta.copy(B, tile[:, :64])

    a, b = numbered((16, 64)), np.ones((8, 64), "float16")
    assert device.run(kernel, a, b, arch="sm_90a").explain().calls[0].variant == variant
    np.testing.assert_array_equal(b, np.pad(a, ((0, 4), (0, 0)))[first : first + 8])
