"""Seeded programs on tile values. One text is both parsed as a kernel and run by NumPy."""

import pickle
import random
import textwrap
import types

import numpy as np
from numpy.testing import assert_array_equal

import warpsmith as ws

from ...script.test_philox import philox, uniform

GROUPS = [("warp", 32), ("wg", 128), ("cta", 50), ("cta", 64), ("cta", 96), ("thread", 1)]
SHAPES = [(2, 37), (5, 19), (33, 7), (8, 32), (3, 130), (16, 16)]
KERNEL = """
@T.prim_func
def kernel(A: T.Buffer(("m", "n"), "{dtype}"), B: T.Buffer(("m", "n"), "int32"),
           C: T.Buffer(({m}, {n}), "int32"), Table: T.Buffer((16,), "int32"), two: T.int32):
    T.device_entry(threads={threads})
"""


class Array(np.ndarray):
    def index(self, axis):
        return np.indices(self.shape, sparse=True)[axis].view(Array)


class NumPyGroup:
    """What the manual says that a group's calls do."""

    def __init__(self):
        self.printed = []

    def load(self, src, mask=True, other=0, src_rows=None):
        src = src if src_rows is None else src[np.ravel(src_rows)]
        return np.where(mask, src, other).astype(src.dtype).view(Array)

    def store(self, dst, value, mask=True, dst_rows=None, reduce=None):
        rows = slice(None) if dst_rows is None else np.ravel(dst_rows)
        if reduce:
            return np.add.at(dst, rows, value * mask)
        dst[rows] = np.where(mask, value, dst[rows])

    def print(self, tile):
        self.printed = [" ".join(map(str, row)) for row in tile]

    def full(self, shape, value):
        return np.full(shape, value).view(Array)

    def arange(self, count):
        return np.arange(count).view(Array)


NUMPY_T = types.SimpleNamespace(
    Select=lambda *args: np.where(*args).view(Array),
    max=np.maximum,
    int32=lambda x: x.astype("int32").view(Array),
    rand=lambda seed, at: uniform(np.choose(at % 4, np.moveaxis(philox(seed, at // 4), -1, 0))),
    unroll=range,
    cuda=types.SimpleNamespace(cta_sync=lambda: None),
)


def program(rng, m, n):
    """Statements that leave `x` and `y` int32 tiles of shape (m, n), with small values."""
    pick, whole = rng.choice, f"0:{m}, 0:{n}"
    name, axis = (lambda: pick("xy")), (lambda: pick([0, 1]))

    def small():
        """A number, or a tile that broadcasts."""
        op = pick(["sum", "max", "min", "argmax", "argmin"])
        row, column = rng.randrange(m), rng.randrange(n)
        return pick(
            [
                "two",
                f"{name()}.index({axis()})",
                f"{name()}.{op}()",
                f"{name()}.{op}({axis()}, keepdims=True)",
                f"{name()}.{op}(1)[:, None]",
                f"{name()}.{op}(0)",
                f"{name()}[{row} : {row + 1}, :]",
                f"{name()}[:, {column} : {column + 1}]",
                f"G.arange({n})",
                f"(G.arange({m}) * two)[:, None] + G.arange({n})[None]",
                f"G.load(C[:, {column}])[:, None]",
                f"G.load(C[{row}, :])",
            ]
        )

    def value():
        return pick(
            [
                f"({name()} * 3 - {small()}) % 11",
                f"({small()} + {name()}) % 7",
                f"T.max({name()}, {small()}) % 5",
                f"T.Select(({name()} > 2) | ({small()} == 1), {name()}, {small()} % 9)",
                f"{name()}.cumsum({axis()}) % 13",
                f"T.int32(T.rand(two, {name()} + {small()}) * 8)",
                f"Table[({name()} ^ {small()}) & 15]",
                f"G.load(C, mask={name()} > {small()} % 4, other={pick(['3', name()])})",
                f"G.load(C, src_rows=({name()}.max(1) + G.arange({m})) % {m})",
                f"G.full(({m}, {n}), two) - {name()}",
            ]
        )

    def statement(depth):
        simple = [
            f"{name()} = {value()}",
            f"x, y = {value()}, x",
            f"{name()} ^= {value()}",
            f"kept{depth} = ({name()},)\nx = {value()}\ny = kept{depth}[0]",
        ]
        if depth > 0 or rng.random() < 0.5:
            return pick(simple[: 3 + depth])
        head = pick(["for _ in range(two):", "for _ in T.unroll(2):", "if two > 1:", "if two < 1:"])
        return f"{head}\n{textwrap.indent(statement(1), '    ')}"

    stores = [
        f"G.store(B[{whole}], y, mask=x > 1)",
        f"G.store(B[{whole}], y, dst_rows={m - 1} - y.index(0))",
        f"G.store(B[{whole}], y, dst_rows=x.max(1) % {m}, reduce='add', mask=y != 3)",
        f"B[{whole}] = {small()} + y[0:1, :]",
    ]
    lines = [f"x, y = G.load(A[{whole}]).astype('int32'), G.load(C)"]
    lines += [statement(0), statement(0), pick(stores), "T.cuda.cta_sync()", "C[:, :] = x"]
    lines += ["G.print(y)"] * (rng.random() < 0.3)
    return "\n".join(lines)


def is_accepted(device, capfd, seed):
    rng = random.Random(seed)
    scope, threads = rng.choice(GROUPS)
    m, n = (2, 3) if threads == 1 else rng.choice(SHAPES)
    dtype, body = rng.choice(["int8", "float16", "float32", "int64"]), program(rng, m, n)
    text = KERNEL.format(dtype=dtype, m=m, n=n, threads=threads) + textwrap.indent(body, "    ")
    try:
        kernel = ws.from_source(text, {"G": getattr(ws.Tx, scope)})
        if seed % 4 == 0:
            kernel = pickle.loads(pickle.dumps(kernel))
        exe = ws.compile(kernel, "sm_90a")
    except ws.CompileError as error:
        assert error.help, error
        return False
    draw = np.random.default_rng(seed).integers
    shapes = [(m + 1, n + 3), (m + 1, n + 3), (m, n), 16]
    arrays = [draw(0, 9, s).astype(t) for s, t in zip(shapes, [dtype, *["int32"] * 3], strict=True)]
    names = {k: x.copy().view(Array) for k, x in zip(["A", "B", "C", "Table"], arrays, strict=True)}
    exec(body, {"G": (group := NumPyGroup()), "T": NUMPY_T, "two": 2, **names})
    device.run(exe, *arrays, 2)
    for array, expected in zip(arrays, names.values(), strict=True):
        assert_array_equal(array, expected, f"seed {seed}, {scope} of {threads}\n{body}")
    assert capfd.readouterr().out.splitlines()[1:] == group.printed, f"seed {seed}"
    return True


def test_programs_give_what_numpy_does_and_nine_in_ten_are_accepted(device, capfd):
    assert sum(is_accepted(device, capfd, seed) for seed in range(30)) >= 27
