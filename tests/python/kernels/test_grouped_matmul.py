"""`grouped_matmul` against NumPy, in the emulator with its checks on and on a Hopper GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpsmith as ws
from warpsmith.kernels import grouped_matmul

BF16, F16, E4M3, E5M2 = "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"
INT32_MAX = 2**31 - 1

pytestmark = pytest.mark.usefixtures("few_sms", "needs_hopper")


def integers(*shape, dtype=BF16):
    """Small whole numbers, whose products every path sums exactly."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def weights(groups, k, n, dtype=BF16):
    return integers(groups, n, k, dtype=dtype).swapaxes(1, 2)


def spans(offsets, extent):
    start = 0
    for offset in offsets.tolist():
        end = min(max(offset, start), extent)
        yield slice(start, end)
        start = end


def by_rows(a, b, offsets, a_rows=None):
    a, b = a.astype("float64"), b.astype("float64")
    if a_rows is not None:
        a = np.array([a[i] if 0 <= i < len(a) else np.zeros(a.shape[1]) for i in a_rows.tolist()])
    c = np.zeros((len(a), b.shape[2]))
    for matrix, rows in zip(b, spans(offsets, len(a)), strict=True):
        c[rows] = a[rows] @ matrix
    return c


def along_k(a, b, offsets):
    a, b = a.astype("float64"), b.astype("float64")
    return np.stack([a[:, each] @ b[each] for each in spans(offsets, len(b))])


def assert_rounded(actual, exact):
    assert_array_equal(actual.astype("float64"), exact.astype(actual.dtype).astype("float64"))


def test_groups_of_every_width_of_mma(call):
    sizes = [0, *range(1, 257, 16), 0, 0, 257, 600]
    offsets = np.cumsum(sizes, dtype="int32")
    a, b = integers(offsets[-1] + 70, 72), weights(len(sizes), 72, 136)
    assert_rounded(call(grouped_matmul, a, b, offsets), by_rows(a, b, offsets))


@pytest.mark.parametrize("k", [8, 520])
def test_a_tall_group_and_any_depth(call, k):
    offsets = np.int32([2100 if k == 8 else 300])
    a, b = integers(offsets[0], k), weights(1, k, 264)
    assert_rounded(call(grouped_matmul, a, b, offsets), by_rows(a, b, offsets))


@pytest.mark.parametrize("groups", [31, 32, 33, 100])
def test_many_small_groups(call, groups):
    offsets = np.sort(np.random.default_rng(groups).integers(0, 90, groups, "int32"))
    offsets[groups // 3 : -2] = offsets[groups // 3]
    a, b = integers(100, 72), weights(groups, 72, 136)
    assert_rounded(call(grouped_matmul, a, b, offsets), by_rows(a, b, offsets))


BAD_OFFSETS = [[30, 10, 50, 20], [-5, 70, 1000, 3], [INT32_MAX, -INT32_MAX - 1, 0, 9], [0, 0, 0, 0]]


@pytest.mark.parametrize("offsets", BAD_OFFSETS)
def test_an_offset_is_raised_to_those_before_it_and_lowered_to_the_end(call, offsets):
    a, b, offsets = integers(80, 72), weights(4, 72, 136), np.int32(offsets)
    assert_rounded(call(grouped_matmul, a, b, offsets), by_rows(a, b, offsets))
    a, b = integers(80, 40).T, integers(80, 136)
    assert_rounded(call(grouped_matmul, a, b, offsets), along_k(a, b, offsets))


def test_a_nan_stays_in_its_group(call):
    a, b, offsets = integers(60, 72), weights(4, 72, 136), np.int32([5, 5, 21, 50])
    a[5:21], a[50:], b[1] = np.nan, np.nan, np.nan
    assert_rounded(call(grouped_matmul, a, b, offsets), by_rows(a, b, offsets))


@pytest.mark.parametrize("dtype, big", [("int32", INT32_MAX), ("int64", 2**32 + 1)])
@pytest.mark.parametrize("rows", [110, 170], ids=["in the kernel", "ahead of it"])
def test_gathered_rows_outside_a_are_zeros(call, dtype, big, rows):
    a_rows = np.random.default_rng(0).integers(0, 33, rows, dtype)
    a_rows[[0, 40, 41, 99]] = -1, 33, big, -big
    a, b = integers(33, 200, dtype=F16), integers(5, 200, 136, dtype=F16)
    offsets = np.array([3, 3, 90, 91, 105], dtype)
    c = call(grouped_matmul, a, b, offsets, a_rows=a_rows)
    assert c.dtype == F16
    assert_rounded(c, by_rows(a, b, offsets, a_rows))


@pytest.mark.parametrize("rows, gathers", [(400, False), (400, True), (70, True)])
def test_fp8_with_block_scales(call, rows, gathers):
    a, b = integers(rows, 272, dtype=E4M3), weights(3, 272, 264, E5M2)
    scale_a, scale_b = 2 ** integers(3, rows, dtype="f").T, 2 ** integers(3, 3, 3, dtype="f")
    offsets = np.int32([rows // 9, rows // 9, rows - 2])
    a_rows = np.arange(rows, 0, -1, "int32") if gathers else None
    c = call(grouped_matmul, a, b, offsets, a_rows=a_rows, scale_a=scale_a, scale_b=scale_b)
    a = a.astype("float64") * scale_a.repeat(128, 1)[:, :272]
    b = b.astype("float64") * scale_b.repeat(128, 1).repeat(128, 2)[:, :272, :264]
    assert_rounded(c, by_rows(a, b, offsets, a_rows))


@pytest.mark.parametrize("dtype", [BF16, "float32"])
def test_groups_along_k_ignore_their_neighbours(call, dtype):
    a, b, offsets = integers(300, 264).T, integers(300, 136), np.int32([3, 3, 70, 134, 290])
    a[:, 3:70], b[3:70], a[:, 290:], b[290:] = np.nan, np.nan, np.inf, np.nan
    out = call(grouped_matmul, a, b, offsets, np.full((5, 264, 136), 7, dtype))
    assert_rounded(out, along_k(a, b, offsets))


def test_odd_sizes_and_any_strides():
    offsets = np.int32([9, -1, 9, -1, 30, -1])[::2]
    a, b = integers(67, 33).T, integers(3, 67, 90)[::-1, :, ::2]
    frame = np.full((35, 50), 77, BF16)
    expected = frame.astype("float64")
    expected[1:34, 2:47] = by_rows(a, b, offsets)
    grouped_matmul(a, b, offsets, frame[1:34, 2:47], "sm_90a")
    assert_rounded(frame, expected)
    b = integers(45, 67).T
    assert_rounded(grouped_matmul(a.copy(), b, offsets, emulate="sm_90a"), along_k(a, b, offsets))


def test_out_may_be_a():
    a, b, offsets = integers(60, 136), weights(3, 136, 136), np.int32([5, 21, 60])
    expected = by_rows(a, b, offsets)
    assert_rounded(grouped_matmul(a, b, offsets, a, "sm_90a"), expected)


@pytest.mark.parametrize(
    "a, b, groups, shape",
    [
        ((5, 0), (2, 0, 8), 2, (5, 8)),
        ((5, 8), (0, 8, 8), 0, (5, 8)),
        ((0, 8), (2, 8, 8), 2, (0, 8)),
        ((8, 0), (0, 8), 2, (2, 8, 8)),
    ],
)
def test_empty_operands_give_zeros(a, b, groups, shape):
    out = np.ones(shape, BF16)
    grouped_matmul(integers(*a), integers(*b), np.ones(groups, "int32"), out, "sm_90a")
    assert_rounded(out, np.zeros(shape))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(6))
def test_random_groups_on_all_the_sms(monkeypatch, seed):
    monkeypatch.undo()
    rng = np.random.default_rng(seed)
    groups, rows, k, n = (
        rng.integers(1, 70),
        rng.integers(2000, 6000),
        8 * rng.integers(1, 90),
        1000,
    )
    offsets = np.sort(rng.integers(0, rows, groups, "int32"))
    a, b, grad = integers(rows, k), integers(groups, k, n), integers(rows, n)
    a_rows = rng.integers(0, rows, rows, "int32") if seed % 2 else None
    A, B, ends = ws.tensor(a), ws.tensor(b), ws.tensor(offsets)
    c = grouped_matmul(A, B, ends, a_rows=None if a_rows is None else ws.tensor(a_rows))
    assert_rounded(c.numpy(), by_rows(a, b, offsets, a_rows))
    assert_rounded(grouped_matmul(A.T, ws.tensor(grad), ends).numpy(), along_k(a.T, grad, offsets))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"b": integers(2, 9, 8)}, r"they are \(4, 16\) and \(2, 9, 8\)"),
        ({"b": integers(2, 16, 8, dtype=F16)}, "but hold bfloat16 and float16"),
        ({"offsets": np.int32([0, 2, 4])}, "end of each of the 2 groups of 'b', but has 3"),
        ({"offsets": np.float32([2, 4])}, "'offsets' must be a vector of int32 or int64"),
        ({"a_rows": np.zeros((4, 1), "int32")}, "'a_rows' must be a vector"),
        ({"b": integers(16, 8), "a_rows": np.int32([0])}, "neither 'a_rows' nor fp8"),
        ({"scale_a": np.ones((4, 1), "float32")}, "block scales are for fp8"),
        ({"emulate": "sm_80"}, "needs sm_90a"),
    ],
)
def test_wrong_arguments_are_refused(change, message):
    given = {"a": integers(4, 16), "b": integers(2, 16, 8), "offsets": np.int32([2, 4])}
    with pytest.raises(ws.ArgumentError, match=message):
        grouped_matmul(**{**given, "emulate": "sm_90a", **change})
