"""`map`, `reduce`, `cumsum` and `print`, and calls that cross warps, layouts or memory spaces."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpsmith as ws
from warpsmith import T, Tx
from warpsmith.layout import R, S, TileLayout, tid_in_wg, wg_local_layout, wgmma_fragment_layout

ACC = wgmma_fragment_layout("D", (64, 32), "float32")


def test_map_takes_regions_scalars_and_functions_of_the_coordinate(workbench, draw):
    x, row, bias = draw((64, 32)), draw((64, 1), "float16"), draw(32)
    with workbench(128) as bench:
        X, Row = bench.spread(x, ACC), bench.spread(row, ACC.reduce((64, 32), 1))
        operands = X, Row, bench.shared(bias), bench.value(3), 0.5, lambda i, j: i - j
        Tx.wg.map(X, lambda x, r, b, k, half, d: T.tanh(x * half + r) * b + k * d, *operands)
    [call] = bench.run()
    i, j = np.indices(x.shape)
    assert_allclose(bench[X], np.tanh(x / 2 + row) * bias + 3 * (i - j), atol=1e-5)
    assert call.variant == "mixed"


def test_a_scalar_stands_on_either_side(workbench, draw):
    x = draw((64, 32), low=1, high=9)
    with workbench(128) as bench:
        X, Y = bench.spread(x, ACC), bench.shared(x)
        Tx.wg.sub(X, 1.0, X)
        Tx.wg.fdiv(Y, bench.value(3, "float32"), Y)
    bench.run()
    assert_array_equal(bench[X], 1 - x)
    assert_array_equal(bench[Y], 3 / x)


def test_the_first_rows_of_a_tile_leave_the_others_alone(workbench, draw):
    x = draw((64, 32))
    with workbench(128) as bench:
        X = bench.spread(x, ACC)
        Tx.wg.sub(X[:21, :13], X[:21, :13], X[:1, :13])
    bench.run()
    x[:21, :13] -= x[:1, :13].copy()
    assert_array_equal(bench[X], x)


@T.func
def leaky(x, slope):
    total = 1.0
    square = x * x
    total += square
    if x < 0:
        return x * slope
    if x > 2:
        total -= 7
    return total


@T.prim_func
def everything(X: T.Buffer((5, 37), "float32"), Y: T.Buffer((5, 37), "float32"), slope: T.float32):
    T.device_entry()
    T.thread_id([96])
    x = Tx.cta.alloc((5, 37), "float32")
    Tx.cta.map(x, leaky, X, slope)
    for _ in range(2):
        Tx.cta.cumsum(x, x, axis=0)
        if Tx.cta.reduce(x, "max") > 0:  # The whole CTA is known to agree.
            Tx.cta.sub(x, x, Tx.cta.reduce(x, "argmin"))
    Tx.cta.cast(Y, x)


@pytest.mark.parametrize(
    "reopen",
    [
        lambda f: f,
        lambda f: ws.script.from_source(f.script()),
        lambda f: pickle.loads(pickle.dumps(f)),
    ],
    ids=["parsed", "printed", "pickled"],
)
def test_the_calls_survive_printing_and_pickling(device, draw, reopen):
    x, y = draw((5, 37)), np.zeros((5, 37), "float32")
    kernel = reopen(everything)
    assert kernel.script() == everything.script()
    device.run(kernel, x, y, 0.5)
    x = np.where(x < 0, x / 2, 1 + x * x - 7 * (x > 2))
    for _ in range(2):
        x = x.cumsum(0)
        x -= x.argmin() * (x.max() > 0)
    assert_array_equal(y, x)


def test_a_mapped_function_has_no_effects():
    @T.prim_func
    def kernel(X: T.Buffer((32,), "int32"), Seen: T.Buffer((32,), "int32")):
        T.device_entry()
        T.thread_id([32])

        @T.func
        def noted(x):
            Seen[x] = 1
            return x

        Tx.cta.map(X, noted, X)

    with pytest.raises(ws.CompileError, match="may only assign to its own names") as error:
        ws.compile(kernel)
    assert "Seen[x] = 1" in error.value.source_line


@pytest.mark.parametrize("threads", [1, 33, 128, 1024])
def test_argmax_skips_nan_and_gives_the_first_of_equals(device, threads):
    @T.prim_func
    def kernel(X: T.Buffer(("rows", "n"), "float64"), Out: T.Buffer(("rows", 2), "int32")):
        T.device_entry()
        row, thread = T.cta_id([rows]), T.thread_id([threads])
        highest, lowest = Tx.cta.reduce(X[row, :], "argmax"), Tx.cta.reduce(X[row, :], "argmin")
        if thread == threads - 1:
            Out[row, 0], Out[row, 1] = highest, lowest

    x, out = np.zeros((4, 1100)), np.zeros((4, 2), "int32")
    x[0, [1090, 70]], x[0, [1099, 1024]], x[0, :3] = 5, -np.inf, np.nan
    x[1], x[2], x[3] = np.nan, -np.inf, np.nan
    x[3, 77] = -np.inf
    device.run(kernel, x, out)
    assert out.tolist() == [[70, 1024], [0, 0], [0, 0], [77, 77]]


@pytest.mark.parametrize(
    "dtype, value, result",
    [("float16", 1000, "float32"), ("uint8", 200, "int32"), ("bool", 1, "int32")],
)
def test_a_sum_of_narrow_elements_has_32_bits(workbench, dtype, value, result):
    with workbench(128) as bench:
        total = Tx.cta.reduce(bench.spread(np.full((64, 32), value, dtype), ACC), "sum")
        Out = bench.local(np.zeros((128, 1), result))
        Out[0] = total
    bench.run()
    assert total.dtype == result
    assert_array_equal(bench[Out], 64 * 32 * value)


@pytest.mark.parametrize("dtype", ["bool", "float8_e4m3fn", "bfloat16", "int8", "uint64"])
def test_a_padded_tile_of_any_dtype(workbench, draw, dtype):
    x = draw((7, 45), dtype, low=0)
    with workbench(64) as bench:
        X, Sums = Tx.cta.alloc(x.shape, dtype), bench.tensor(np.zeros(x.shape, "float32"))
        Tx.cta.map(X, lambda same: same, bench.tensor(x))
        Tx.cta.cumsum(Sums, X, axis=0)
        Out = bench.local(np.zeros((64, 3), "float64"))
        for i, op in enumerate(["sum", "max", "argmin"]):
            Out[i] = T.float64(Tx.cta.reduce(X, op))
    bench.run()
    x = x.astype("float64")
    assert_array_equal(bench[Sums], x.cumsum(0))
    assert_array_equal(bench[Out], [[x.sum(), x.max(), x.argmin()]] * 64)


def test_an_empty_region_has_no_sum_and_no_index(workbench, draw):
    x = draw(100)
    with workbench(64) as bench:
        X, Out = bench.tensor(x), bench.local(np.ones((64, 2), "float32"))
        nothing = X[0 : bench.value(0)]
        Out[0], Out[1] = Tx.cta.reduce(nothing, "sum"), Tx.cta.reduce(nothing, "argmax")
        Tx.cta.cumsum(nothing, nothing)
    bench.run()
    assert_array_equal(bench[X], x)
    assert_array_equal(bench[Out], [[0, -1]] * 64)


def test_random_numbers_follow_the_coordinate(workbench):
    with workbench(64) as bench:
        Tile, Each = (bench.tensor(np.zeros(64, "float32")) for _ in range(2))
        Tx.cta.map(Tile, lambda i: T.rand(7, i), lambda i: i)
        Each[bench.thread] = T.rand(7, bench.thread)
    bench.run()
    assert_array_equal(bench[Tile], bench[Each])
    assert len(set(bench[Tile])) == 64


def test_columns_of_an_accumulator_are_summed_across_warps(workbench, draw):
    x = draw((64, 32))
    with workbench(256) as bench:
        X, Sums = bench.spread(x, ACC), bench.spread(draw((1, 32)), ACC.reduce((64, 32), 0))
        with bench.builder.for_(T.serial(bench.value(3))):
            Tx.wg.sum(Sums, X, axes=0)
            Tx.wg.sub(X, X, Sums)
    calls = bench.run()
    for _ in range(3):
        x = x - (sums := x.sum(0, keepdims=True))
    assert_array_equal(bench[X], x)
    assert_array_equal(bench[Sums], sums)
    assert calls[0].variant == "group"
    assert "across 8 lanes, then 4 parts a result through shared memory" in str(bench.exe.explain())


def test_a_tile_larger_than_the_scratch_changes_layout_in_passes(workbench):
    x = np.arange(128 * 104, dtype="float32").reshape(128, 104)
    with workbench(128) as bench:
        Rows = bench.spread(0 * x, wg_local_layout(104))
        Tx.wg.copy(Rows, bench.spread(x, wgmma_fragment_layout("D", x.shape, "float32")))
    [call] = bench.run()
    assert_array_equal(bench[Rows], x)
    assert call.variant == "relayout"


def test_a_scan_is_not_disturbed_by_what_comes_later(workbench):
    x = np.ones((64, 32), "float32")
    x[40, 3], x[50, 3], x[33, 9] = np.inf, np.nan, 2.0**60
    with workbench(128) as bench:
        Tx.wg.cumsum(X := bench.spread(x, ACC), X, axis=0)
    bench.run()
    assert_array_equal(bench[X], x.cumsum(0))


@pytest.mark.parametrize("n", [1, 95, 1000])
def test_tensors_of_run_time_length_are_mapped_and_scanned_in_place(device, draw, n):
    @T.prim_func
    def kernel(X: T.Buffer(("n",), "int32"), Y: T.Buffer(("n",), "int32")):
        T.device_entry()
        T.thread_id([96])
        Tx.cta.map(Y, lambda x: x * x, X)
        T.cuda.cta_sync()
        Tx.cta.cumsum(Y, Y)

    x, y = draw(n, "int32"), np.zeros(n, "int32")
    device.run(kernel, x, y)
    assert_array_equal(y, np.cumsum(x * x))
    device.run(kernel, x, x)
    assert_array_equal(x, y)


def test_long_tensors_that_overlap_are_refused_at_the_launch():
    @T.prim_func
    def kernel(X: T.Buffer(("n",), "int32"), Y: T.Buffer(("n",), "int32")):
        T.device_entry()
        T.thread_id([32])
        Tx.cta.add(Y, X, 1)

    x = np.zeros(104, "int32")
    with pytest.raises(ws.ArgumentError, match="would overwrite what it has yet to read"):
        ws.compile(kernel).emulate(x[:100], x[4:])


def test_print_goes_in_logical_order(device, capfd):
    @T.prim_func
    def kernel(X: T.Buffer((3, 5), "float16"), N: T.Buffer(("n",), "int64")):
        T.device_entry()
        T.thread_id([64])
        halves = Tx.cta.alloc((3, 5), "float16")
        Tx.cta.fdiv(halves, X, 2)
        Tx.cta.print(halves)
        Tx.cta.print(N)

    device.run(kernel, np.arange(15, dtype="float16").reshape(3, 5), np.array([-1, 2**40]))
    assert capfd.readouterr().out.splitlines() == [
        "halves: 3 x 5 float16",
        "0 0.5 1 1.5 2",
        "2.5 3 3.5 4 4.5",
        "5 5.5 6 6.5 7",
        "N: 2 int64",
        f"-1 {2**40}",
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda X: Tx.wg.reduce(X, "sum"),
        lambda X: Tx.wg.cumsum(X, X, axis=0),
        lambda X: Tx.wg.cast(Tx.wg.alloc((64, 32)), X),
        lambda X: Tx.wg.print(X),
    ],
)
def test_an_exchange_between_warps_needs_all_of_them(refusal, draw, call):
    with refusal("needs all 128 threads, but the guard") as bench:
        X = bench.spread(draw((64, 32)), ACC)
        with bench.builder.if_(bench.thread < 64):
            call(X)


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda X: Tx.wg.reduce(X.local(), "sum"), "is one thread's"),
        (lambda X: Tx.reduce(X, "sum"), "name the group"),
        (lambda X: Tx.wg.cumsum(X, X, axis=2), "no axis 2"),
        (lambda X: Tx.wg.cumsum(X.view("int32"), X), "cannot add up float32 in int32"),
        (lambda X: Tx.wg.cumsum(X[:, :8], X), "needs equal extents"),
        (lambda X: Tx.wg.map(X, T.exp, X, rounding_mode="rz"), "cannot honour rounding_mode"),
    ],
)
def test_what_cannot_be_meant_is_refused(refusal, draw, call, reason):
    with refusal(reason) as bench:
        call(bench.spread(draw((64, 32)), ACC))


def test_a_slice_that_one_warp_holds_is_all_that_a_call_writes(workbench, draw):
    data, totals, halves = draw((64, 32)), draw((64, 1)), draw((64, 32), "int8")
    with workbench(128) as bench:
        acc, row = bench.spread(data, ACC), bench.spread(totals, ACC.reduce((64, 32), 1))
        A = bench.spread(halves, wgmma_fragment_layout("A", (64, 32), "int8"))
        Tx.wg.cast(A[0:16, :], acc[0:16, :])
        Tx.wg.sum(
            row[0:1, :], bench.spread(data[:1, :4], TileLayout(S[1, 4] + R[128 : 1 @ tid_in_wg]))
        )
    bench.run("sm_90a")
    halves[:16], totals[0] = data[:16], data[0, :4].sum()
    assert_array_equal(bench[A], halves)
    assert_array_equal(bench[row], totals)
