"""rms_norm and softmax against their definitions in float64, and transpose against NumPy."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels import rms_norm, rms_norm_backward, softmax, softmax_backward, transpose

BF16, F16, F32 = "bfloat16", "float16", "float32"
TOLERANCE = {BF16: 1.01 * 2**-8, F16: 1.01 * 2**-11, F32: 4e-6}
# From several rows in a warp to a row that outgrows a cluster, with and without vectors.
CASES = [
    ((5, 1), F32),
    ((131, 24), BF16),
    ((7, 1000), BF16),
    ((9, 1001), F16),
    ((3, 333), BF16),
    ((5, 513), BF16),
    ((2, 3, 4099), BF16),
    ((3, 140001), F32),
    ((2, 3, 1500), F32),
    ((6, 20000), BF16),
    ((2, 70000), F16),
    ((17001,), F32),
    ((140000,), F32),
]


def normal(shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 3, shape).astype(dtype)


def exact_softmax(x):
    wide = x.astype("float64")
    weights = np.exp(wide - wide.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def exact_rms_norm(x, weight, eps=1e-6):
    wide = x.astype("float64")
    return (
        wide / np.sqrt((wide * wide).mean(axis=-1, keepdims=True) + eps) * weight.astype("float64")
    )


def assert_rounds_to(actual, exact, dtype):
    assert (actual.dtype, actual.shape) == (np.dtype(dtype), exact.shape)
    smallest = 2**-24 if dtype == F16 else 1e-37
    np.testing.assert_allclose(
        actual.astype("float64"), exact, rtol=TOLERANCE[dtype], atol=smallest
    )


@pytest.mark.parametrize("shape, dtype", CASES)
def test_softmax_of_any_row_length(call, shape, dtype):
    x = normal(shape, dtype)
    assert_rounds_to(call(softmax, x, out=np.full_like(x, np.nan)), exact_softmax(x), dtype)


@pytest.mark.usefixtures("few_sms")  # Then there are later rows to prefetch.
@pytest.mark.parametrize("shape, dtype", CASES)
def test_rms_norm_of_any_row_length(call, shape, dtype):
    x, weight = normal(shape, dtype), normal(shape[-1:], dtype, seed=1)
    result = call(rms_norm, x, weight, out=np.full_like(x, np.nan))
    assert_rounds_to(result, exact_rms_norm(x, weight), dtype)


@pytest.mark.parametrize("dtype, weight_dtype", [(BF16, F32), (F32, F16)])
def test_rms_norm_takes_eps_and_weights_of_another_type(call, dtype, weight_dtype):
    x, weight = normal((3, 64), dtype), normal((64,), weight_dtype)
    x[1] = 0
    assert_rounds_to(call(rms_norm, x, weight, 0.5), exact_rms_norm(x, weight, 0.5), dtype)


def test_softmax_of_huge_masked_and_undefined_values(call):
    x = normal((6, 1000), BF16)
    x[0, 500] = 3e38
    x[1] = -3e38
    x[2, :990] = -np.inf
    x[3] = -np.inf
    x[4, 3] = np.nan
    x[5, 3] = np.inf
    with np.errstate(invalid="ignore"):
        assert_rounds_to(call(softmax, x), exact_softmax(x), BF16)


@pytest.mark.parametrize("shape, dtype", [((131, 24), BF16), ((9, 1001), BF16), ((2, 70000), F16)])
def test_rows_may_be_rewritten_in_place(call, shape, dtype):
    x = normal(shape, dtype)
    expected = exact_softmax(x)
    assert_rounds_to(call(softmax, x, out=x), expected, dtype)


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::2, :24]], ids=["transposed", "window"]
)
def test_views_are_read_by_their_strides(call, view):
    x = view(normal((50, 40), BF16))
    assert_rounds_to(call(softmax, x), exact_softmax(x), BF16)
    np.testing.assert_array_equal(call(transpose, x), x.T)


@pytest.mark.parametrize(
    "view", [np.s_[:, 1:33], np.s_[::-1, ::-1]], ids=["misaligned", "reversed"]
)
@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])
def test_views_that_start_anywhere_on_other_targets(view, arch):
    x = normal((8, 40), BF16)[view]
    assert_rounds_to(rms_norm(x, x[0], emulate=arch), exact_rms_norm(x, x[0]), BF16)
    np.testing.assert_array_equal(transpose(x, emulate=arch), x.T)


@pytest.mark.parametrize("shape", [(1024,), (2, 1024), (2, 1021)])
def test_weights_may_start_anywhere(shape):
    x, weight = normal(shape, BF16), normal((shape[-1] + 1,), BF16)[1:]
    assert_rounds_to(rms_norm(x, weight, emulate="sm_90a"), exact_rms_norm(x, weight), BF16)


def test_a_long_row_is_read_twice_where_there_are_no_clusters():
    x = normal((2, 70000), F16)
    assert_rounds_to(softmax(x, emulate="sm_80"), exact_softmax(x), F16)


def test_an_overlap_is_refused_after_the_same_call_without_one():
    """The arrays of the two calls agree in shape, strides and alignment."""
    memory = normal((16, 32), F32)
    softmax(memory[:8], memory[8:], "sm_90a")
    with pytest.raises(ws.ArgumentError, match="'out' overlaps 'x'"):
        softmax(memory[:8], memory[4:12], "sm_90a")


@pytest.mark.parametrize("shape", [(1, 1), (144, 272), (67, 131)])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", BF16, F32, "int64"])
def test_transpose_moves_every_bit(call, shape, dtype):
    bits = f"uint{8 * np.dtype(dtype).itemsize}"
    x = np.random.default_rng(0).integers(0, np.iinfo(bits).max, shape, bits, endpoint=True)
    np.testing.assert_array_equal(call(transpose, x.view(dtype)).view(bits), x.T)


@pytest.mark.parametrize("shape", [(0, 8), (8, 0)])
def test_empty_arrays_give_empty_results(call, shape):
    x = np.empty(shape, BF16)
    assert call(softmax, x).shape == call(rms_norm, x, np.ones(shape[1], BF16)).shape == shape
    assert call(transpose, x).shape == shape[::-1]


def slopes(function, x, grad, step=1e-6):
    """The derivative of sum(function(x) * grad) by each element of x, from central differences."""
    wide, result = x.astype("float64"), np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        result[index] = ((function(wide + nudge) - function(wide - nudge)) * grad).sum() / 2 / step
    return result


def assert_near(actual, exact, dtype):
    """A gradient is a difference, so its error goes with the largest element."""
    assert (actual.dtype, actual.shape) == (np.dtype(dtype), exact.shape)
    tolerance = TOLERANCE[dtype] * np.abs(exact).max()
    np.testing.assert_allclose(actual.astype("float64"), exact, rtol=0, atol=tolerance)


def test_gradients_are_the_slopes_of_the_functions(call):
    x, grad, weight = normal((3, 5), F32), normal((3, 5), F32, 1), normal((5,), F32)
    dx, dweight = call(rms_norm_backward, grad, x, weight, 0.5)
    assert_near(dx, slopes(lambda x: exact_rms_norm(x, weight, 0.5), x, grad), F32)
    assert_near(dweight, slopes(lambda w: exact_rms_norm(x, w, 0.5), weight, grad), F32)
    dx = call(softmax_backward, grad, exact_softmax(x).astype(F32))
    assert_near(dx, slopes(exact_softmax, x, grad), F32)


@pytest.mark.parametrize(
    "shape, dtype", [((131, 24), BF16), ((2, 3, 4099), BF16), ((2, 70000), F16), ((17001,), F32)]
)
def test_softmax_backward_of_any_row_length(call, shape, dtype):
    y, grad = exact_softmax(normal(shape, dtype)).astype(dtype), normal(shape, dtype, 1)
    products = y.astype("float64") * grad.astype("float64")
    exact = products - y.astype("float64") * products.sum(axis=-1, keepdims=True)
    assert_near(call(softmax_backward, grad, y, out=grad), exact, dtype)


@pytest.mark.usefixtures("few_sms")  # Then a group takes several rows, and some groups one less.
@pytest.mark.parametrize(
    "shape, dtype, weight_dtype",
    [
        ((1100, 24), BF16, BF16),
        ((3, 7, 1001), F16, F32),
        ((21, 4096), BF16, F32),
        ((9, 8200), F32, F32),
    ],
)
def test_rms_norm_backward_of_any_row_length(call, shape, dtype, weight_dtype):
    x, grad = normal(shape, dtype), normal(shape, dtype, 1)
    weight = normal(shape[-1:], weight_dtype, 2)
    dx, dweight = call(rms_norm_backward, grad, x, weight, 0.0)
    x, grad, weight = (each.astype("float64") for each in (x, grad, weight))
    rms = np.sqrt((x * x).mean(axis=-1, keepdims=True))
    along_x = (grad * weight * x).mean(axis=-1, keepdims=True)
    assert_near(dx, grad * weight / rms - x * along_x / rms**3, dtype)
    assert_near(dweight, (grad * x / rms).reshape(-1, shape[-1]).sum(axis=0), weight_dtype)


def test_the_weights_gradient_is_zero_without_rows(call):
    x = np.empty((0, 8), BF16)
    dx, dweight = call(rms_norm_backward, x, x, np.ones(8, BF16))
    assert dx.shape == (0, 8) and dweight.tolist() == [0] * 8


X = normal((8, 8), F32)


@pytest.mark.parametrize(
    "function, arguments, message",
    [
        (softmax, {"x": X.astype("int32")}, "but is int32"),
        (softmax, {"x": np.array(1, F32)}, r"of shape \(\)"),
        (softmax, {"x": X, "out": X.astype(F16)}, "'out' must be float32"),
        (softmax, {"x": X[:7], "out": X[1:]}, "'out' overlaps 'x'"),
        (
            rms_norm,
            {"x": X, "weight": X[0, :7]},
            r"'weight' must have shape \(8,\), but has \(7,\)",
        ),
        (rms_norm, {"x": X, "weight": X[0], "out": X}, "'out' overlaps 'weight'"),
        (softmax_backward, {"grad": X[:7], "y": X}, r"'grad' must be float32 of shape \(8, 8\)"),
        (rms_norm_backward, {"grad": X.astype(F16), "x": X, "weight": X[0]}, "but is float16"),
        (transpose, {"x": X[0]}, "must be a matrix"),
        (transpose, {"x": X, "out": X}, "'out' overlaps 'x'"),
    ],
)
def test_a_refusal_says_what_is_wrong(function, arguments, message):
    with pytest.raises(ws.ArgumentError, match=message):
        function(**arguments, emulate="sm_90a")
