"""Users' functions, compiled into an operator's kernel, against NumPy's run of the same function."""

import collections
import functools
import gc
import math
import random
import types
import weakref

import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.ops import trace

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 11)).astype("float32")
I, J = np.indices(X.shape)
TABLE = RANDOM.normal(size=X.shape).astype("float32")


def traced(function):
    return trace(function, "epilogue", "x, i, j")


def assert_all_close(results, expected):
    for k, (result, each) in enumerate(zip(results, expected, strict=True)):
        each = np.broadcast_to(each, X.shape).astype("float64")
        np.testing.assert_allclose(result, each, rtol=1e-5, atol=1e-6, err_msg=f"function {k}")


def test_operators_and_numpys_functions(apply_all):
    ids = RANDOM.integers(0, 3, 11)
    flags, small = RANDOM.random(11) < 0.5, RANDOM.integers(0, 256, 11).astype("uint8")
    halves, times = TABLE.astype(ml_dtypes.bfloat16), 1.7e9 + RANDOM.random(11)
    functions = [
        lambda x, i, j: x - (i - j) * (i + 1) / 256,
        lambda x, i, j: (j <= i) & (i // 2 == j // 2) | ~(j < 9) ^ (i == 1),
        lambda x, i, j: (i - j) // 3 + (i - j) % 4 + (1 << i) + (j >> 1) + i / (j + 1),
        lambda x, i, j: 30 * np.tanh(x / 30) + np.float32(2) * abs(x) ** 1.5 + 2**-x + x**3,
        lambda x, i, j: np.where(ids[i] == ids[j], np.clip(x, -0.5, 1), -np.inf),
        lambda x, i, j: np.maximum(np.sqrt(x), 0.5) + np.minimum(1, np.sign(x)),
        lambda x, i, j: np.logical_and(flags[j], np.logical_not(i)) + (flags[i] + flags[j]) * 2,
        lambda x, i, j: np.expm1(x * 1e-3) * 1e3 + np.floor(x) + np.fmod(i - j, 3) + x // 0.3,
        lambda x, i, j: x.astype(np.float16).astype("float32") + small[j] + halves[i, j],
        lambda x, i, j: times[i] - times[j] + TABLE[i, i - j] + TABLE.T[j, -1] + TABLE[:, 2][i],
        lambda x, i, j: (np.int64(3) < j) * len(TABLE) + TABLE.shape[1] + TABLE[ids[j], ids[i]],
        lambda x, i, j: np.floor(41 * j / 41) + (47 * j / 47 < j),
        lambda x, i, j: 1.5,
    ]
    with np.errstate(invalid="ignore"):
        assert_all_close(apply_all(X, functions), [f(X, I, J) for f in functions])


def test_pythons_conditions_and_the_functions_of_t(apply_all):
    @T.func
    def banded(x, i, j):
        if 0 <= j - i < 3 or not j:
            return x
        return T.max(x, 0.0) if i > 2 else -T.infinity("float32")

    exp = T.exp
    functions = [
        banded,
        lambda x, i, j: max(x, 0.25) + min(i, j) + TABLE[i][j],
        lambda x, i, j: T.if_then_else(T.And(i > 1, j > 1), exp(x), T.float32(i)) + math.erf(x),
        lambda x, i, j: ws.T.cast(x * 4, "int32") + T.Select(T.Not(i == j), T.abs(x), 2),
    ]
    outside = np.where(I > 2, np.maximum(X, 0), -np.inf)
    expected = [
        np.where((0 <= J - I) & (J - I < 3) | (J == 0), X, outside),
        np.maximum(X, 0.25) + np.minimum(I, J) + TABLE,
        np.where((I > 1) & (J > 1), np.exp(X), I) + np.vectorize(math.erf)(X),
        np.trunc(X * 4) + np.where(I != J, abs(X), 2),
    ]
    assert_all_close(apply_all(X, functions), expected)


def add_from(table, x, i, j):
    return x + table[i, j]


class Holder:
    shared = TABLE

    def __init__(self, table):
        self.tables = {"bias": [table]}

    @property
    def table(self):
        return self.tables["bias"][0]

    def method(self, x, i, j):
        assert isinstance(self, Holder)
        return add_from(self.table, x, i, j)

    __call__ = method

    def __getitem__(self, key):
        return self.table[key]


class Derived(Holder):
    def method(self, x, i, j):
        return super().method(x, i, j)


def test_an_array_is_found_however_it_is_reached():
    table, holder = TABLE, Holder(TABLE)
    pair = collections.namedtuple("Pair", "first second")(1, table)
    space, cached = types.SimpleNamespace(table=table), functools.cache(lambda: table)
    functions = [
        lambda x, i, j: x + table[i, j],
        lambda x, i, j: x + TABLE[i][j],
        lambda x, i, j, t=table: x + t[i, j],
        lambda x, i, j, *, t=table: x + t[i, j],
        functools.partial(add_from, table),
        lambda x, i, j: add_from(space.table, x, i, j),
        lambda x, i, j: x + pair.second[i, j],
        lambda x, i, j: x + cached()[i, j],
        lambda x, i, j: x + Holder.shared[i, j],
        lambda x, i, j: x + holder[i, j],
        lambda x, i, j: x + next(t[0] for t in holder.tables.values())[i, j],
        holder,
        holder.method,
        Derived(table).method,
    ]
    first, *others = map(traced, functions)
    assert [op for op, *_ in first.steps][-2:] == ["load", "add"]
    for each in others:
        assert each == first and each.tensors[0] is table


def test_only_new_code_is_compiled(apply, monkeypatch):
    def call(table, gain, scale):
        result = apply(X, lambda x, i, j: x * gain[0] * scale + table[i, j])
        np.testing.assert_allclose(result, X * gain[0] * scale + table[:5, :11], 1e-5, 1e-6)

    table, gain = TABLE.copy(), np.float32([2])
    call(table, gain, 3.0)
    with monkeypatch.context() as patch:
        patch.setattr(ws.executable, "compile", None)
        table += 1
        gain[0] = 5
        call(table, gain, 3.0)
        call(RANDOM.random((20, 9), "float32").T[::-1], np.float32([7, 8]), 3.0)
    call(table, gain, 4.0)
    kept = weakref.ref(table)
    del table
    gc.collect()
    assert kept() is None


def test_whatever_the_function_reads_is_read_again(monkeypatch):
    settings = types.SimpleNamespace(window=3)
    function = lambda x, i, j: x * (i - j < settings.window) + math.tau  # noqa: E731
    before = traced(function)
    settings.window = 4
    widened = traced(function)
    monkeypatch.setattr(math, "tau", 6)
    assert len({before, widened, traced(function)}) == 3
    assert traced(lambda x, i, j: x * 0.0) != traced(lambda x, i, j: x * -0.0)


def test_no_index_reads_outside_its_tensor(apply_all):
    row, empty, zeros = np.float32([1, 2, 3]), np.zeros((0, 4), "float32"), np.zeros(2, "int32")
    huge = np.int64([2**40 + 1, -(2**40)])
    functions = [
        lambda x, i, j: row[j],
        lambda x, i, j: row[-100 * j - 4],
        lambda x, i, j: row[huge[j]],
        lambda x, i, j: empty[i, j],
        lambda x, i, j: row[j // zeros[i]] > 0,
    ]
    assert_all_close(apply_all(X, functions), [row[np.minimum(J, 2)], 3, 3, 0, 1])


def test_out_may_not_overlap_a_tensor_that_is_read(apply):
    out = np.zeros((1, *X.shape), "float32")
    with pytest.raises(ws.ArgumentError, match="'out' overlaps a tensor of epilogue"):
        apply(X, lambda x, i, j: out[0, j, i], out)


def endless(x, i, j):
    while i > 0:
        i = i - 1
    return x


def swallows(x, i, j):
    try:
        return float(x)
    except Exception:
        return 0


@pytest.mark.parametrize(
    "function, message",
    [
        (3, "must be a function of .x, i, j., not int"),
        (lambda x: x, "cannot be called as a function of .x, i, j."),
        (lambda x, i, j: None, "must return one value"),
        (lambda x, i, j: [1, 2][i], "Only a tensor can be indexed"),
        (lambda x, i, j: np.arange(4)[i], "must be reached from the function's closure"),
        (lambda x, i, j: x + TABLE[i], r"tensor of shape \(11,\)"),
        (lambda x, i, j: TABLE[i, j, 0], "3 indices to a tensor of 2"),
        (lambda x, i, j: TABLE[i, x], "with a float32, not an integer"),
        (lambda x, i, j: TABLE[i, 11], "element 11 of a dimension of 11"),
        (lambda x, i, j: np.cumsum(x), "calls cumsum"),
        (lambda x, i, j: x & 1, "parentheses"),
        (lambda x, i, j: x * (random.random() > 0.5), "a random draw"),
        (lambda x, i, j: x * (np.random.rand() > 0.5), "a random draw"),
        (lambda x, i, j: add_from(TABLE, x, i, j) + RANDOM.normal(), "a random draw"),
        (lambda x, i, j: x + np.random.default_rng().random(), "a random draw"),
        (swallows, "as a Python number"),
        (endless, "over 64"),
    ],
)
def test_what_cannot_be_compiled_is_refused(function, message):
    with pytest.raises(ws.ArgumentError, match=f"'epilogue' .*{message}"):
        traced(function)


def test_a_mask_is_no_score():
    def causal(score, b, h, i, j):
        return j <= i

    parameters = "score, b, h, i, j"
    for function in causal, trace(causal, "mask_mod", parameters, mask=True):
        with pytest.raises(ws.ArgumentError, match=r"'score_mod' must .*mask"):
            trace(function, "score_mod", parameters)
