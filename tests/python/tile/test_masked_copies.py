"""Tx.*.alloc, and copies that mask, gather, scatter or reduce: values against NumPy."""

import pickle

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import CompileError, T, Tx
from warpsmith.layout import mma_shared_layout


def numbered(shape, dtype):
    return (np.arange(np.prod(shape)) % 113 + 1).astype(dtype).reshape(shape)


def widths(exe):
    return [call.vector_bits for call in exe.explain().calls]


@pytest.mark.parametrize(
    "scope, threads, shape, dtype, bits",
    [
        ("cta", 128, (1024,), "float16", 128),
        ("cta", 128, (4099,), "float32", 128),
        ("cta", 100, (3, 5, 70), "float16", 128),
        ("cta", 7, (9, 1), "int64", 64),
        ("cta", 96, (1,), "float32", 32),
        ("wg", 128, (100, 72), "bfloat16", 128),
        ("warp", 32, (5, 3), "uint8", 8),
        ("warp", 32, (250,), "bool", 64),
        ("thread", 1, (2, 4), "float32", 128),
    ],
)
def test_a_tile_of_any_shape_holds_its_elements(device, scope, threads, shape, dtype, bits):
    group = getattr(Tx, scope)

    @T.prim_func
    def kernel(A: T.Buffer(shape, dtype), B: T.Buffer(shape, dtype)):
        T.device_entry()
        T.thread_id([threads])
        first, second = group.alloc(shape, dtype), group.alloc(shape, dtype)
        group.copy(first, A)
        group.copy(second, first, mask="bounds")
        group.copy(B, second)

    a, b = (numbered(shape, "int32") % 7).astype(dtype), np.zeros(shape, dtype)
    exe = device.run(kernel, a, b)
    np.testing.assert_array_equal(b, a)
    assert widths(exe) == [bits, 0, bits]
    assert exe.resources.stack_bytes == 0


def test_tiles_combine_whatever_their_dtypes_and_a_column_broadcasts(device):
    @T.prim_func
    def kernel(A: T.Buffer((32, 64), "float16"), B: T.Buffer((32, 64), "float32")):
        T.device_entry()
        T.warp_id([2])
        T.lane_id([32])
        x, y = Tx.cta.alloc((32, 64), "float16"), Tx.cta.alloc((32, 64), "float32")
        first = Tx.cta.alloc((32, 1), "float16")
        Tx.cta.copy(x, A)
        Tx.cta.copy(first, A[:, 0:1])
        Tx.cta.sub(y, x, first)
        Tx.cta.copy(B, y)

    a, b = numbered((32, 64), "float16"), np.zeros((32, 64), "float32")
    device.run(kernel, a, b)
    np.testing.assert_array_equal(b, a - a[:, :1])


@T.prim_func
def pad_rows(A: T.Buffer(("m", "n"), "float16"), B: T.Buffer(("m", "k"), "float16")):
    T.device_entry()
    row = T.cta_id([m])
    T.thread_id([32])
    x = Tx.cta.alloc((300,), "float16")
    Tx.cta.copy(x, A[row, 0:300], mask="bounds", other=-1.5)
    Tx.cta.copy(B[row, 0:300], x, mask=lambda j: j < k)


@pytest.mark.parametrize("n", [1, 64, 203, 296, 400])
def test_rows_of_any_length_move_in_vectors_and_are_padded(device, n):
    a, b = numbered((3, n), "float16"), np.zeros((3, 299), "float16")
    exe = device.run(pad_rows, a, b)
    np.testing.assert_array_equal(b, np.pad(a, [(0, 0), (0, 300)], constant_values=-1.5)[:, :299])
    assert widths(exe) == [128, 128]
    assert "masked to bounds" in str(exe.explain())


def test_a_masked_copy_takes_a_misaligned_tensor_and_only_reads_its_source():
    a, b = numbered(65, "float16")[1:].reshape(1, 64), np.zeros(70, "float16")[3:].reshape(1, 67)
    a.flags.writeable = False
    ws.compile(pad_rows, "sm_90a").emulate(a, b)
    np.testing.assert_array_equal(b[0], [*a[0], -1.5, -1.5, -1.5])


@T.prim_func
def stage_window(
    A: T.Buffer(("m", "n"), "float16", strides=("pitch", 1), align=16),
    top: T.int32,
    first: T.int32,
    B: T.Buffer((16, 64), "float16"),
):
    row_elements: T.let = pitch
    assert row_elements % 8 == 0
    T.device_entry()
    T.thread_id([32])
    tile = T.alloc_shared((16, 64), "float16")
    Tx.cta.copy_async(tile, A[top : top + 16, 8 * first : 8 * first + 64], mask="bounds", other=0)
    T.ptx.cp.async_.wait_all()
    T.cuda.cta_sync()
    Tx.cta.copy(B, tile)


@pytest.mark.parametrize("first", [-1, 0, 2])
def test_cp_async_fills_the_edges_of_aligned_rows_without_a_branch(first):
    a, b = numbered((9, 48), "float16")[:, :43], np.ones((16, 64), "float16")
    exe = ws.compile(stage_window, "sm_80")
    exe.emulate(a, -2, first, b)
    np.testing.assert_array_equal(b, np.pad(a, [(2, 5), (8, 64)])[:, 8 + 8 * first :][:, :64])
    assert "st.shared" not in exe.ptx


def gather_kernel(asynchronous):
    layout = mma_shared_layout("float16", 3, (16, 64))

    @T.prim_func
    def kernel(
        A: T.Buffer(("m", "n"), "float16"),
        rows: T.Buffer(("count",), "int64"),
        B: T.Buffer((16, 64), "float16"),
    ):
        T.device_entry()
        T.thread_id([64])
        tile = T.alloc_shared((16, 64), "float16", layout=layout)
        copy = Tx.cta.copy_async if asynchronous else Tx.cta.copy
        copy(
            tile,
            A[:, 0:64],
            src_rows=lambda i: rows[i],
            mask=lambda i, j: i < count and j < n,
            other=0,
        )
        T.ptx.cp.async_.wait_all()
        T.cuda.cta_sync()
        Tx.cta.copy(B, tile)

    return kernel


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_gather_reads_no_masked_row_index_and_survives_text_and_pickles(device, asynchronous):
    kernel = gather_kernel(asynchronous)
    for form, n in (kernel, 64), (ws.from_source(kernel.script()), 37), (kernel, 42):
        a, rows = numbered((9, n), "float16"), np.array([8, 0, 3, 3, 7])
        b, expected = np.ones((16, 64), "float16"), np.zeros((16, 64), "float16")
        expected[:5, :n] = a[rows]
        exe = device.run(pickle.loads(pickle.dumps(form)), a, rows, b)
        np.testing.assert_array_equal(b, expected)
    call = exe.explain().calls[0]
    assert (call.vector_bits, call.bank_conflicts) == (128, 0) and "gathers" in call.detail
    assert ("cp.async.cg.shared.global" in call.instructions) == asynchronous


@pytest.mark.parametrize(
    "op, dtype, arch",
    [
        ("add", "float32", "sm_90a"),
        ("add", "float32", "sm_80"),
        ("add", "float16", "sm_90a"),
        ("add", "bfloat16", "sm_90a"),
        ("add", "bfloat16", "sm_80"),
        ("add", "int64", "sm_90a"),
        ("min", "int32", "sm_90a"),
        ("min", "float16", "sm_90a"),
        ("max", "float32", "sm_90a"),
        ("max", "float64", "sm_90a"),
        ("max", "int16", "sm_90a"),
    ],
)
def test_a_scatter_combines_rows_that_meet(device, op, dtype, arch):
    @T.prim_func
    def kernel(
        A: T.Buffer((12, 70), dtype), rows: T.Buffer((12,), "int32"), B: T.Buffer((4, 70), dtype)
    ):
        T.device_entry()
        first = 6 * T.cta_id([2])
        T.thread_id([32])
        tile = A[first : first + 6, :]
        Tx.cta.copy(B, tile, dst_rows=lambda i: rows[first + i], mask="bounds", reduce=op)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, (n, 70)).astype(dtype) for n in (12, 4))
    rows = np.array([0, 1, 1, -1, 3, 1, 4, 0, 1, 3, 3, 0], "int32")
    inside = (rows >= 0) & (rows < 4)
    expected = b.astype("float64")
    combine = {"add": np.add, "min": np.minimum, "max": np.maximum}[op]
    combine.at(expected, rows[inside], a[inside].astype("float64"))
    device.run(kernel, a, rows, b, arch=arch)
    np.testing.assert_array_equal(b.astype("float64"), expected)


def test_a_replicated_tile_is_added_to_shared_memory_once(device):
    @T.prim_func
    def kernel(A: T.Buffer((2, 5), "float32"), B: T.Buffer((5,), "float32")):
        T.device_entry()
        warp = T.warp_id([2])
        T.lane_id([32])
        total, x = T.alloc_shared((5,), "float32"), Tx.warp.alloc((5, 1), "float32")
        Tx.cta.zero(total)
        Tx.warp.copy(x, A[warp])
        Tx.warp.copy(total, x, reduce="add")
        T.cuda.cta_sync()
        Tx.cta.copy(B, total)

    a, b = numbered((2, 5), "float32"), np.zeros(5, "float32")
    device.run(kernel, a, b)
    np.testing.assert_array_equal(b, a.sum(0))


@pytest.mark.parametrize("to, start, n", [(1200, 0, 1001), (3, 1500, 700), (5, 0, 900), (9, 0, -4)])
def test_a_run_time_extent_is_shared_out_unless_the_regions_overlap(device, to, start, n):
    @T.prim_func
    def kernel(A: T.Buffer((2400,), "int32"), to: T.int32, start: T.int32, n: T.int32):
        T.device_entry()
        T.thread_id([64])
        Tx.cta.copy(A[to : to + n], A[start : start + n])

    a = np.arange(2400, dtype="int32")
    expected = a.copy()
    expected[to : to + max(n, 0)] = a[start : start + max(n, 0)]
    exe = device.run(kernel, a, to, start, n)
    np.testing.assert_array_equal(a, expected)
    assert widths(exe) == [128]


def test_a_gather_indexes_two_dimensions_and_masks_either_index_out_of_bounds(device):
    @T.prim_func
    def kernel(
        Pages: T.Buffer((5, 4, 2, 24), "float16", align=16),
        table: T.Buffer((4,), "int32"),
        B: T.Buffer((20, 32), "float16"),
    ):
        T.device_entry()
        T.thread_id([32])
        Tx.cta.copy(
            B,
            Pages[:, :, 1, 0:32],
            src_rows=lambda i: (table[i // 5], i % 5),
            mask="bounds",
            other=0,
        )

    pages, b = numbered((5, 4, 2, 24), "float16"), np.ones((20, 32), "float16")
    device.run(kernel, pages, np.int32([3, -1, 0, 5]), b)
    expected = np.zeros((4, 5, 32), "float16")
    expected[[0, 2], :4, :24] = pages[[3, 0], :, 1]
    np.testing.assert_array_equal(b, expected.reshape(20, 32))


@pytest.mark.parametrize("unit", [8, 4])
def test_a_mask_that_takes_whole_vectors_needs_no_copy_by_elements(device, unit):
    @T.prim_func
    def kernel(
        A: T.Buffer((8, 64), "float16", align=16), B: T.Buffer((8, 64), "float16"), n: T.int32
    ):
        T.device_entry()
        T.thread_id([32])
        tile = T.alloc_shared((8, 64), "float16", align=16)
        Tx.cta.copy_async(tile, A, mask=lambda i, j: j // unit < n, other=0)
        T.ptx.cp.async_.wait_all()
        T.cuda.cta_sync()
        Tx.cta.copy(B, tile)

    a, b = numbered((8, 64), "float16"), np.ones((8, 64), "float16")
    exe = device.run(kernel, a, b, 5)
    np.testing.assert_array_equal(b, a * (np.arange(64) < 5 * unit))
    assert ("ld.global" in exe.ptx) == (unit == 4)


def test_a_gather_in_place_reads_its_rows_and_their_indices_first(device):
    @T.prim_func
    def kernel(A: T.Buffer((40, 12), "int32")):
        T.device_entry()
        T.thread_id([64])
        Tx.cta.copy(A, A, src_rows=lambda i: A[39 - i, 0])

    a = numbered((40, 12), "int32")
    a[:, 0] = np.random.default_rng(0).permutation(40)
    expected = a[a[::-1, 0]]
    device.run(kernel, a)
    np.testing.assert_array_equal(a, expected)


def test_tensors_that_overlap_are_refused_at_the_launch_unless_they_coincide():
    @T.prim_func
    def kernel(A: T.Buffer((50,), "float64"), B: T.Buffer((50,), "float64")):
        T.device_entry()
        T.thread_id([32])
        Tx.cta.copy(B[0:64], A[0:64], mask=lambda i: i % 3 == 0 and i < 50, other=0.1)

    exe, a = ws.compile(kernel, "sm_90a"), np.arange(52.0)
    with pytest.raises(ws.ArgumentError, match="pass a copy"):
        exe.emulate(a[:50], a[2:])
    exe.emulate(a[:50], a[:50])
    np.testing.assert_array_equal(a, [i if i % 3 == 0 or i >= 50 else 0.1 for i in range(52)])


def test_the_emulator_reports_overhang_that_the_mask_lets_through():
    @T.prim_func
    def kernel(A: T.Buffer((4, 62), "float32")):
        T.device_entry()
        T.thread_id([8])
        x = Tx.cta.alloc((64,))
        Tx.cta.copy(x, A[0, 0:64], mask=lambda j: j < 64)
        Tx.cta.copy(A[2, 0:64], x, mask="bounds")

    with pytest.raises(ws.EmulationError, match="dimension 1"):
        ws.compile(kernel, "sm_90a").emulate(np.zeros((4, 62), "float32"))


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda A, x, s: Tx.cta.copy(x, A, other=0), "mask= leaves out"),
        (lambda A, x, s: Tx.cta.copy(x, A, mask="edges"), "bounds"),
        (lambda A, x, s: Tx.cta.copy(x, A, mask=lambda i, j, k: i < j), "takes 2 indices"),
        (lambda A, x, s: Tx.cta.copy(x, A, mask=lambda i, j: None), "returns nothing"),
        (lambda A, x, s: Tx.cta.copy(x, A, reduce="add"), "in registers"),
        (lambda A, x, s: Tx.cta.copy(A, x, reduce="add", mask="bounds", other=0), "does not go"),
        (lambda A, x, s: Tx.cta.copy(A, x, src_rows=lambda i: i), "in registers"),
        (lambda A, x, s: Tx.cta.copy(x, A, src_rows=lambda i: 0.5), "gives an integer"),
        (lambda A, x, s: Tx.cta.copy(x, A[:, :4], src_rows=lambda i: i), "rows of"),
        (lambda A, x, s: Tx.cta.copy(s[0], A[0], src_rows=lambda i: i), "may each be one row"),
        (lambda A, x, s: Tx.cta.copy(s, A, src_rows=lambda i: i, dst_rows=lambda i: i), "not both"),
        (lambda A, x, s: Tx.cta.copy_async(s, A, mask="bounds", other=1), "only with other=0"),
        (lambda A, x, s: Tx.cta.copy_async(s, A, mask="bounds", other=-0.0), "only with other=0"),
        (lambda A, x, s: Tx.cta.copy(x, A[1:6]), "outside dimension 0"),
        (lambda A, x, s: x[:, :10], "outside dimension 1"),
        (
            lambda A, x, s: Tx.cta.copy(s, A.sub[(i := T.cta_id([2])) : i + 5], mask="bounds"),
            "may pass its tensor's edge",
        ),
        (lambda A, x, s: Tx.cta.fill(Tx.cta.alloc((4,), "int8"), 300), "does not fit a tile"),
        (
            lambda A, x, s: Tx.cta.copy(
                Tx.cta.alloc((5, 36), "int8"), A.view("int8"), mask="bounds", other=-np.inf
            ),
            "-inf, which a tile of int8 cannot hold",
        ),
        (lambda A, x, s: x.local(), "is padded"),
        (lambda A, x, s: Tx.cta.alloc((0, 4)), "positive extents"),
        (lambda A, x, s: Tx.cta.alloc((T.lane_id([32]),)), "constant"),
        (lambda A, x, s: Tx.cta.alloc((1 << 20,)), "limit is 4096"),
    ],
)
def test_what_cannot_be_done_is_refused(call, reason):
    with pytest.raises(CompileError, match=reason):
        with ws.Builder() as b:
            A = b.param("A", T.Buffer((5, 9)))
            T.device_entry()
            T.thread_id([32])
            call(A, Tx.cta.alloc((5, 9)), T.alloc_shared((5, 9)))
        ws.compile(b.finish(), "sm_90a")
