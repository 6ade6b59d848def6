import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpsmith as ws
from warpsmith.kernels.gemm import basic

EXAMPLE = Path(__file__).parents[3] / "examples" / "hopper_gemm.py"


@pytest.fixture(scope="module")
def gemm():
    return ws.compile(runpy.run_path(str(EXAMPLE))["gemm"], "sm_90a")


@pytest.mark.parametrize("m, n, k, ctas", [(1, 8, 8, 4), (130, 264, 328, 3)])
def test_the_example_multiplies_any_shape(device, gemm, m, n, k, ctas):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (rows, k)).astype("bfloat16") for rows in (m, n))
    c = np.full((m, n), np.nan, "bfloat16")
    device.run(gemm, a, b, c, ctas)
    assert_array_equal(c, (a.astype("float32") @ b.astype("float32").T).astype("bfloat16"))


def test_the_example_has_the_instructions_of_the_handwritten_kernel(gemm):
    handwritten = ws.compile(basic.gemm, "sm_90a")
    for opcode in ("wgmma.mma_async", "cp.async.bulk.tensor.2d", "stmatrix", "cvt.rn.bf16x2.f32"):
        assert gemm.ptx.count(opcode) == handwritten.ptx.count(opcode) > 0
    assert (gemm.resources.stack_bytes, gemm.resources.warnings) == (0, [])
