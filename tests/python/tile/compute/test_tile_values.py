"""Tile values: what Python's rules mean for them, their layouts, and what they refuse."""

import pickle
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpsmith as ws
from warpsmith import T, Tx
from warpsmith.layout import wgmma_fragment_layout


@T.func
def doubled(x, times):
    for _ in range(times):
        x = x * 2
    return x, x.sum()


def test_a_value_is_what_it_was_when_python_evaluated_it(device):
    @T.prim_func
    def kernel(X: T.Buffer((8, 50)), three: T.int32):
        T.device_entry(threads=64)
        x, scale = Tx.cta.load(X[0, :]), 2.0
        held = Tx.cta.alloc((50,), "float32")
        held[:] = x
        early = x, x * scale, Tx.cta.load(held), x + X[0, 1]
        T.cuda.cta_sync()
        scale = 5.0
        Tx.cta.zero(held)
        X[0, :] = x * scale
        T.cuda.cta_sync()

        @T.func
        def step():
            nonlocal x
            x += early[0]

        for _ in range(three):
            step()
        more, total = doubled(x, three)
        for row, value in T.static(enumerate([*early, x, more, x * 0 + total], start=1)):
            X[row, :] = value

    x = np.tile(np.arange(50, dtype="float32"), (8, 1))
    a = x[0].copy()
    exe = device.run(kernel, x, 3)
    assert_array_equal(x, [5 * a, a, 2 * a, a, a + 1, 4 * a, 32 * a, a * 0 + 32 * a.sum()])
    assert exe.resources.stack_bytes == 0
    ws.assert_structural_equal(pickle.loads(pickle.dumps(kernel)), kernel)


def test_an_assigned_slice_ends_where_its_tensor_does(device):
    @T.prim_func
    def kernel(X: T.Buffer(("n",), "float16"), Y: T.Buffer(("n",), "int32")):
        with T.launch(grid=T.ceildiv(n, 256), threads=32) as block:
            part = slice(256 * block, 256 * block + 256)
            x = Tx.cta.load(X[part], mask="bounds")
            Y[part] = T.floor(T.max(abs(x) ** 2, 4) / 2)

    x, y = (np.arange(300) % 9 - 4).astype("float16"), np.full(310, -1, "int32")
    device.run(kernel, x, y[:300])
    assert_array_equal(y, [*np.maximum(x**2, 4) // 2, *[-1] * 10])


def test_a_value_keeps_an_accumulators_layout(workbench, draw):
    data = draw((64, 32))
    with workbench(128) as bench:
        acc = bench.spread(data, wgmma_fragment_layout("D", (64, 32), "float32"))
        x = Tx.wg.load(acc)
        e = T.exp(T.Select(x.index(1) <= x.index(0), x, -np.inf) - x.max(1, keepdims=True))
        acc[:, :] = e / e.sum(1)[:, None]
    bench.run()
    e = np.tril(np.exp(data))
    assert_allclose(bench[acc], e / e.sum(1, keepdims=True), rtol=1e-5)
    assert bench.exe.resources.shared_bytes == 0


def test_a_mask_may_be_a_tile_and_stays_in_registers(device):
    @T.prim_func
    def kernel(X: T.Buffer((3, 2048)), Keep: T.Buffer((2048,), "bool")):
        T.device_entry(threads=128)
        x = Tx.cta.alloc((2048,), "float32")
        Tx.cta.copy(x, X[0, :], mask=Keep, other=-1)
        Tx.cta.copy(X[1, :], x)
        Tx.cta.store(X[2, :], 7, mask=Tx.cta.load(x) > 100)

    x, keep = np.tile(np.arange(2048, dtype="float32"), (3, 1)), np.arange(2048) % 11 > 2
    expected = [x[0].copy(), np.where(keep, x[0], -1), np.where(keep & (x[0] > 100), 7, x[0])]
    assert device.run(kernel, x, keep).resources.stack_bytes == 0
    assert_array_equal(x, expected)


def test_lanes_of_one_warp_trade_elements_by_shuffles(device):
    @T.prim_func
    def kernel(X: T.Buffer((16, 64))):
        T.device_entry(threads=128)
        x = Tx.cta.load(X)
        X[:, :32] = x[:, 32:] - x[:, :32]

    x = np.random.default_rng(0).random((16, 64), "float32")
    expected = np.hstack([x[:, 32:] - x[:, :32], x[:, 32:]])
    exe = device.run(kernel, x)
    assert_array_equal(x, expected)
    assert exe.resources.shared_bytes == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_extremes_skip_nan_and_the_first_of_equals_wins(device, dtype):
    @T.prim_func
    def kernel(X: T.Buffer(("m", 300), dtype), Out: T.Buffer(("m", 5))):
        row = T.device_entry(grid=m, threads=64)
        x = Tx.cta.load(X[row, :])
        whole = Tx.cta.reduce(X[: row + 1, :], "argmin")
        for i, found in T.static(enumerate([x.max(), x.min(), x.argmax(), x.argmin(), whole])):
            if T.thread_id() == 0:
                Out[row, i] = found

    x, out = np.full((4, 300), np.nan, "float32"), np.zeros((4, 5), "float32")
    x[1, [9, 70, 290]], x[2, [40, 41, 299]], x[3, [5, 200]] = (-3, -2, -2), -np.inf, (-0.0, 0)
    device.run(kernel, x.astype(dtype), out)
    assert_array_equal(out[:, :2], [[np.nan] * 2, [-2, -3], [-np.inf] * 2, [0, 0]])
    assert_array_equal(out[:, 2:], [[0, 0, 0], [70, 9, 309], [40, 40, 640], [5, 5, 640]])


@pytest.mark.parametrize(
    "body, reason",
    [
        ("y = x if x > 0 else -x", "neither true nor false"),
        ("y = T.if_then_else(x > 0, x, 0)", "neither true nor false"),
        ("y = x if n > 0 else -x", "use T.Select"),
        ("y = x + Tx.cta.arange(5)", r"\(8, 8\) and \(5,\) do not broadcast"),
        ("y = x + Tx.warp.arange(8)", "tiles of a cta and a warp"),
        ("y = x + X", "is storage"),
        ("y = x.sum(2)", "has no axis 2"),
        ("y = x[0]", "takes a slice for each dimension"),
        ("y = x[:, 4:9]", "outside"),
        ("y = x[:, ::2]", "cannot have a step"),
        ("y = X[x.index(0), :]", "takes a tile or a number"),
        ("y = T.cuda.atomic_add(X.data, x)", "has no effect"),
        ("y = Tx.cta.load(X, src_rows=lambda i: i)", "src_rows= of a load is a tile"),
        ("y = Tx.cta.load(X[:, :n])", "constant, positive extents"),
        ("x[0:1] = 0", "never changes"),
        ("Tx.cta.zero(x)", "never changes"),
        ("X[0, 0] = x", "is stored to a region"),
        ("X[0, :] = x", "cannot store"),
        ("X[x.index(0), 0] = 1", "cannot be indexed by a tile"),
        ("Tx.cta.copy(X, X, mask=x > 0)", "only in a copy to or from registers"),
        ("X = x + 1", "would write nothing"),
        ("if n > 0:\n    X = x", "would write nothing"),
        ("X[:, ::2] = x[:, :4]", "has a step"),
        ("X[:, :] = X", "is storage"),
        ("y = x.T", "a tile value has no .T"),
        ("y = x @ x", "use Tx.gemm"),
        ("y = T.int32(x).mean()", "needs a float dtype"),
        ("total = 0.0\ntotal += x", "total is a scalar"),
        ("if n > 0:\n    x = x > 0", "cannot give it a cta's <bool tile"),
    ],
)
def test_what_is_refused(body, reason):
    head = "@T.prim_func\ndef kernel(X: T.Buffer((8, 8)), n: T.int32):\n"
    body = f"T.device_entry(threads=32)\nx = Tx.cta.load(X)\n{body}"
    with pytest.raises(ws.CompileError, match=reason) as error:
        ws.compile(ws.from_source(head + textwrap.indent(body, "    ")))
    assert error.value.source_line.strip() == body.splitlines()[-1].strip()


def test_plain_python_cannot_carry_a_value_round_a_loop():
    with pytest.raises(ws.CompileError, match="assigns to x"), ws.Builder() as b:
        n = b.param("n", T.int32)
        T.device_entry(threads=32)
        x = Tx.cta.arange(32)
        with b.for_(T.serial(n)):
            x = x + 1
