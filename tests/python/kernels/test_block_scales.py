"""`matmul` of fp8 with a scale for each block, in the emulator and on a Hopper GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpsmith as ws
from warpsmith.kernels import Matmul, matmul
from warpsmith.ops import DeviceInfo, dense

BF16, E4M3 = "bfloat16", "float8_e4m3fn"

pytestmark = pytest.mark.usefixtures("needs_hopper")


def operands(m, n, k, orders="CF"):
    """Whole numbers and powers of two, whose products float32 sums exactly; and their product."""
    rng = np.random.default_rng([m, n, k])
    a, b = rng.integers(-2, 3, (m, k)), rng.integers(-2, 3, (k, n))
    scale_a = 2.0 ** rng.integers(-2, 3, (m, -(-k // 128)))
    scale_b = 2.0 ** rng.integers(-2, 3, (-(-k // 128), -(-n // 128)))
    exact = (a * scale_a.repeat(128, 1)[:, :k]) @ (
        b * scale_b.repeat(128, 0).repeat(128, 1)[:k, :n]
    )
    scales = {
        "scale_a": scale_a.astype("float32", order=orders[0]),
        "scale_b": scale_b.astype("float32", order=orders[1]),
    }
    return a.astype(E4M3), b.astype(E4M3, order="F"), scales, exact


def assert_rounded(actual, exact):
    assert_array_equal(actual.astype("float64"), exact.astype(actual.dtype).astype("float64"))


@pytest.mark.parametrize(
    "m, n, k, orders",
    [(70, 300, 400, "FF"), (3, 264, 1500, "CC"), (70, 300, 112, "CC"), (5, 8, 0, "CC")],
)
def test_ragged_shapes_with_scales_in_either_order(call, m, n, k, orders):
    a, b, scales, exact = operands(m, n, k, orders)
    assert_rounded(call(matmul, a, b, **scales), exact)


def test_wide_tiles_and_several_for_each_cta(call, few_sms):
    a, b, scales, exact = operands(500, 1000, 272)
    assert_rounded(call(matmul, a, b, **scales), exact)


def test_bias_and_an_epilogue_follow_the_scales(call):
    a, b, scales, exact = operands(70, 300, 400)
    bias = np.arange(300, dtype="float32")
    c = call(matmul, a, b, bias=bias, epilogue=lambda x, i, j: 2 * x - i, **scales)
    assert_rounded(c, 2 * (exact + bias) - np.arange(70)[:, None])


def test_a_row_does_not_depend_on_the_others_if_asked(call):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((200, 1536)).astype(E4M3), rng.standard_normal((136, 1536))
    scale_a, scale_b = rng.random((200, 12), "float32"), rng.random((12, 2), "float32")
    options = {"scale_b": scale_b, "batch_invariant": True}
    few, many = (
        call(
            matmul, a[:m], b.astype(E4M3).T, np.zeros((m, 136), "f"), scale_a=scale_a[:m], **options
        )
        for m in (3, 200)
    )
    assert_array_equal(few, many[:3])


@pytest.mark.parametrize("n, k", [(300, 400), (96, 112)])
def test_scales_of_any_strides(n, k):
    a, b, scales, exact = operands(70, n, k)
    scales["scale_a"] = scales["scale_a"].repeat(3, 0)[::3]
    scales["scale_b"] = scales["scale_b"][::-1].copy()[::-1]
    assert_rounded(matmul(a, b, emulate="sm_90a", **scales), exact)


@pytest.mark.gpu
def test_the_configurations_after_the_best_are_right_too():
    a, b, scales, exact = operands(330, 600, 2096)
    arrays = dense(a.shape, E4M3), dense(b.shape, E4M3, "F"), dense(exact.shape, BF16)
    infos = [dense(x.shape, "float32") for x in scales.values()]
    ranked = Matmul().configs(DeviceInfo.of_gpu(0), *arrays[:2], 1.0, *infos, None, arrays[2])
    inputs = ws.tensor(a), ws.tensor(b.T).T, 1.0, *(ws.tensor(x.copy()) for x in scales.values())
    for config in list(ranked)[::6]:
        out = ws.tensor(np.full(exact.shape, np.nan, BF16))
        ws.compile(Matmul().build(config))(*inputs, out)
        assert_rounded(out.numpy(), exact)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"scale_b": 2.0}, r"'scale_b' must be float32 of shape \(4, 3\), but is not an array"),
        ({"scale_a": np.ones((70, 1), "float32")}, r"'scale_a' must be float32 of shape \(70, 4\)"),
        ({"scale_a": np.ones((70, 4), "float16")}, "but is float16"),
        ({"a": np.ones((2, 70, 400), E4M3)}, "for two fp8 matrices with one for each block"),
        ({"emulate": "sm_89"}, "block scales need sm_90a"),
        ({"a": np.ones((70, 400), BF16), "b": np.ones((400, 300), BF16)}, "are for fp8"),
    ],
)
def test_wrong_scales_are_refused(change, message):
    a, b, scales, _ = operands(70, 300, 400)
    with pytest.raises(ws.ArgumentError, match=message):
        matmul(**{"a": a, "b": b, "emulate": "sm_90a", **scales, **change})
