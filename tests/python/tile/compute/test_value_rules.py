"""Tile values give NumPy's result or an error, wherever they are held, sliced or reduced."""

import pickle
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpsmith as ws


def kernel_of(body, dtype="float32", out="float32", threads=64):
    head = (
        f'def kernel(X: T.Buffer((2, 10), "{dtype}"), Y: T.Buffer((8, 10), "{out}"), n: T.int32):'
    )
    body = f"T.device_entry(threads={threads})\nx = Tx.cta.load(X)\n{textwrap.dedent(body)}"
    return ws.from_source(f"@T.prim_func\n{head}\n{textwrap.indent(body, '    ')}")


def run(device, body, dtype="float32", out="float32", threads=64):
    """The input, and the output."""
    x, y = (np.arange(20).reshape(2, 10) - 5).astype(dtype), np.zeros((8, 10), out)
    kernel = kernel_of(body, dtype, out, threads)
    ws.assert_structural_equal(pickle.loads(pickle.dumps(kernel)), kernel)
    device.run(kernel, x, y, 3)
    return x, y


@pytest.mark.parametrize("value", ["x & 0xFFFFFFFF", "T.uint32(abs(x)) - x.index()"])
@pytest.mark.parametrize(
    "use",
    [
        "Y[0, 0] = y.max()",
        "Y[0, :] = y.min(0)",
        "Y[0, :] = y.sum(0)",
        "Y[0, 0] = y.argmax()",
        "Y[0, :] = y.argmin(0)",
        "Y[:2, :] = y.cumsum()",
        "Y[:2, :] = y",
        "Y[:2, :3] = y[:, 1:4]",
        "Y[0, 0] = y[:, :, None].max()",
        "Y[0, 0] = Tx.cta.reduce(y, 'max')",
        "Tx.cta.cast(Y[:2, :], y)",
        "Tx.cta.maximum(Y[:2, :], y, 0)",
        "Tx.cta.map(Y[:2, :], lambda a: a // 2, y)",
        "z = Tx.cta.load(Y[:2, :], mask=x > 0, other=y)",
        "z = y * 0\nif n > 0:\n    z = y",
    ],
)
def test_a_held_value_is_still_of_unclear_sign(value, use):
    with pytest.raises(ws.CompileError, match="it is not clear whether"):
        kernel_of(f"y = {value}\n{use}", "int32", "int64")


def test_a_cast_or_a_mask_settles_a_held_value(device):
    body = """
        y = x & 0xFFFFFFFF
        Y[0, :] = T.uint32(y).max(0)
        Y[1, :] = y.astype("int32").min(0)
        Y[2, :] = (y & 255).sum(0)
        half = T.uint8(x) // 2
        Y[3:5, :] = half + 1
    """
    x, y = run(device, body, "int32", "int64")
    expected = [x.astype("uint32").max(0), x.min(0), (x & 255).sum(0), *x.astype("uint8") // 2 + 1]
    assert_array_equal(y[:5], expected)


@pytest.mark.parametrize(
    "body",
    [
        "y = (x > 0) * 0.1\nY[:2, :] = x + y",
        "Y[:2, :] = x + T.Select(x > 0, 0.1, 0.2).max(0)",
        "Y[:2, :] = x + T.Select(x > 0, 0.1, 0.2).max()",
        "Y[:2, :] = Tx.cta.full(10, 0.1).cumsum()",
        "Y[:2, :5] = Tx.cta.full(10, 0.1)[:5]",
        "Tx.cta.add(Y[:2, :], X, (x > 0) * 0.1 + Tx.cta.full(10, 0.1).max())",
        "y = Tx.cta.full(10, 0.0)\nfor i in range(n):\n    x = x + y\n    y = y + 0.1",
    ],
)
def test_a_tile_that_has_rounded_its_literals_is_no_float64(body):
    with pytest.raises(ws.CompileError, match="is rounded to float32"):
        kernel_of(body, "float64", "float64")


def test_literals_keep_their_digits_for_a_float64(device):
    body = """
        tenth, half = Tx.cta.full(10, 0.1), (x > 0) * 0.5
        Y[:2, :] = x + tenth
        Y[2:4, :] = x + half
        Tx.cta.add(Y[4:6, :], X, tenth)
        Tx.cta.cast(Y[6, :], tenth)
    """
    x, y = run(device, body, "float64", "float64")
    assert_array_equal(y[:7], [*x + 0.1, *x + (x > 0) * 0.5, *x + 0.1, [0.1] * 10])


@pytest.mark.parametrize(
    "use",
    ["Y[0, 0] = y[:, n : n + 2].sum()", "t[:, n : n + 2] = 0", "Tx.cta.zero(t[:, n : n + 2])"],
)
def test_the_emulator_reports_a_slice_that_reaches_a_tiles_padding(use):
    exe = ws.compile(kernel_of(f"y, t = x[:, 2:5], Tx.cta.alloc((2, 3))\n{use}"), "sm_90a")
    x, y = np.ones((2, 10), "float32"), np.zeros((8, 10), "float32")
    exe.emulate(x, y, 1)
    with pytest.raises(ws.EmulationError, match=r"uses 2 elements from 2 in dimension 1 .* has 3"):
        exe.emulate(x, y, 2)


@pytest.mark.parametrize(
    "dtype, other",
    [
        ("uint8", "-1"),
        ("int8", "200"),
        ("uint32", "-1"),
        ("int32", "0.5"),
        ("int32", "2**31"),
        ("int32", "-T.infinity('float32')"),
        ("int32", "lambda i, j: j * 0.5"),
        ("int32", "x * 0.5"),
        ("uint8", "n"),
        ("bool", "2"),
    ],
)
def test_other_must_fit_an_integer_tile(dtype, other):
    with pytest.raises(ws.CompileError, match=f"which a tile of {dtype} cannot hold"):
        kernel_of(f"y = Tx.cta.load(X, mask='bounds', other={other})", dtype)


def test_what_numpy_allows(device):
    body = """
        row = x.sum(0)
        Y[0, :] = row - row.max(0, keepdims=True).sum() + row.argmax(0, keepdims=True)[:, None].max()
        Y[1, :9] = row[1:] * row[:-1]
        Y[2, :3] = row[-3:] + row[n : n + 3]
        Y[3, :] = x.mean(0) + x.mean(keepdims=True).sum(0)
        whole, rest = divmod(row, 7)
        Y[4, :] = whole * 100 + rest
        Y[5:7, :] = 0.25
        t = Tx.cta.alloc((10,))
        t[:] = n
        Y[7, :] = Tx.cta.load(t)
    """
    x, y = run(device, body)
    row, expected = x.sum(0), np.zeros_like(y)
    expected[0], expected[1, :9] = row - row.max() + row.argmax(), row[1:] * row[:-1]
    expected[2, :3], expected[3] = row[-3:] + row[3:6], x.mean(0) + x.mean()
    expected[4], expected[5:7], expected[7] = row // 7 * 100 + row % 7, 0.25, 3
    assert_allclose(y, expected)


def test_a_cta_of_part_of_a_warp_leaves_a_loop_together(device):
    body = "for i in range(n):\n    x = x + 1\n    if {}:\n        break\nY[:2, :] = x"
    x, y = run(device, body.format("i == 1"), threads=40)
    assert_array_equal(y[:2], x + 2)
    with pytest.raises(ws.CompileError, match="splits the group"):
        ws.compile(kernel_of(body.format("T.thread_id() == 35"), threads=40), "sm_90a")


@pytest.mark.parametrize(
    "body",
    ["t = T.thread_id() % 8\nY[t : t + 1, :] = 1", "if T.thread_id() == 0:\n    Y[:, :] = 1"],
)
def test_the_whole_cta_stores_a_number_to_one_region(body):
    with pytest.raises(ws.CompileError, match=r"Tx\.cta\."):
        ws.compile(kernel_of(body), "sm_90a")
