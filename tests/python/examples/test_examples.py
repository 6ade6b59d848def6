import math
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("width", [8, 1000, 2560])
def test_layer_norm(device, width):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (3, width)).astype("bfloat16")
    weight, bias = rng.standard_normal((2, width)).astype("bfloat16")
    y = np.full_like(x, np.nan)
    exe = device.run(
        example("layer_norm")["layer_norm"].specialize(width=width), x, weight, bias, y, 1e-5
    )
    exact = x.astype("float64")
    exact = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(
        y.astype("float64"),
        exact * weight.astype("float64") + bias.astype("float64"),
        rtol=2**-8,
        atol=1e-5,
    )
    assert "ld.global.v4" in exe.ptx
    assert exe.resources.stack_bytes == 0


@pytest.mark.parametrize("blocks", [1, 17])
def test_quantize_fp8(device, blocks):
    x = np.random.default_rng(0).normal(0, 30, (3, blocks * 128)).astype("bfloat16")
    x[1] = 0
    q, scales = np.full(x.shape, np.nan, "float8_e4m3fn"), np.zeros((3, blocks), "float32")
    exe = device.run(example("quantize_fp8")["quantize"], x, q, scales)
    grouped = x.astype("float32").reshape(3, blocks, 128)
    expected = np.maximum(np.abs(grouped).max(2), np.float32(1e-10)) / np.float32(448)
    np.testing.assert_array_equal(scales, expected)
    np.testing.assert_array_equal(
        q, (grouped / expected[..., None]).astype(q.dtype).reshape(x.shape)
    )
    assert "ld.global.v4" in exe.ptx


@pytest.mark.parametrize("m, n, k", [(64, 128, 64), (70, 136, 456)])
def test_gemm_bias_gelu(device, m, n, k):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(0, 0.3, (rows, k)).astype("bfloat16") for rows in (m, n))
    bias = rng.standard_normal(n, dtype="float32")
    c = np.full((m, n), np.nan, "bfloat16")
    exe = device.run(example("gemm_bias_gelu")["gemm_bias_gelu"], a, b, bias, c, arch="sm_90a")
    x = a.astype("float64") @ b.astype("float64").T + bias
    np.testing.assert_allclose(
        c.astype("float64"), x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), rtol=2**-8, atol=1e-4
    )
    assert (exe.resources.spill_bytes, exe.resources.warnings) == (0, [])
