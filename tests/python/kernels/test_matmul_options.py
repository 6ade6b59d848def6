"""Batches, bias and epilogues, on each target's kernel. NumPy's matmul gives the expected values."""

import math

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.kernels import Matmul, matmul
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.parts.approximations import FOR_16_BITS
from warpsmith.ops import DeviceInfo, dense, runner, trace

BF16, F16, E4M3 = "bfloat16", "float16", "float8_e4m3fn"


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype("float32"), expected.astype("float32"), strict=True)


def integers(*shape, dtype=BF16):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def exact(a, b):
    return np.matmul(a.astype("float64"), b.astype("float64"))


@pytest.fixture(params=["sm_80", "sm_90a", "sm_100a"])
def arch(request):
    return request.param


def test_batches_broadcast_under_scales_bias_and_an_epilogue(arch, few_sms):
    a, b = integers(2, 1, 70, 80, dtype=E4M3), integers(3, 40, 80, dtype=E4M3).swapaxes(1, 2)
    rows, columns = 2 ** integers(2, 3, 70, 1, dtype="float32"), 2 ** integers(40, dtype="float32")
    bias, residual = integers(40), integers(70, 40)
    c = matmul(
        a,
        b,
        emulate=arch,
        scale_a=rows,
        scale_b=columns,
        bias=bias,
        epilogue=lambda x, i, j: T.max(x, 0.0) + residual[i, j],
    )
    expected = np.maximum(exact(a, b) * rows * columns + bias, 0) + residual
    assert_same(c, expected.astype(BF16))


@pytest.mark.parametrize(
    "a, b",
    [
        ((3, 20, 24), (3, 24, 16)),
        ((1, 20, 24), (3, 24, 16)),
        ((20, 24), (2, 24, 16)),
        ((24,), (2, 24, 16)),
        ((2, 20, 24), (24,)),
        ((24,), (24,)),
        ((2, 1, 2, 1, 5, 7), (3, 1, 2, 7, 3)),
        ((2, 5, 0), (2, 0, 8)),
        ((0, 5, 8), (1, 8, 8)),
    ],
)
def test_ranks_and_shapes_are_those_of_numpy(call, a, b):
    a, b = integers(*a), integers(*b)
    assert_same(call(matmul, a, b), np.asarray(exact(a, b)).astype(BF16))


def test_batches_may_have_any_strides():
    a = np.broadcast_to(integers(20, 3, 24).swapaxes(0, 1), (2, 3, 20, 24))
    b, out = integers(3, 24, 16)[::-1], np.full((2, 3, 20, 16), np.nan, "float32")[::-1]
    assert_same(matmul(a, b, out, "sm_90a"), exact(a, b).astype("float32"))


def best(op, a, b, *fused):
    operands = a, b, 1.0, None, None, *(fused or [None])
    return next(
        op.configs(DeviceInfo.of_target("sm_90a"), *operands, dense(*op.infer(*operands)[0]))
    )


def test_a_batch_that_shares_its_weight_is_one_gemm_with_the_same_row_numbers(call):
    a, b, bias = integers(3, 1, 7, 24), integers(24, 16), integers(1, 32, dtype="float32")[:, ::2]
    assert best(Matmul(), dense(a.shape, BF16), dense(b.shape, BF16)).ranks.folds
    c = call(matmul, a, b, bias=bias, epilogue=lambda x, i, j: x + 4 * i - j)
    assert_same(c, (exact(a, b) + bias + 4 * np.arange(7)[:, None] - np.arange(16)).astype(BF16))


@pytest.mark.parametrize(
    "tiling, k",
    [
        (Tiling(128, 256, cluster_m=2, overlap_epilogue=True), 136),
        (Tiling(256, 136, swap_ab=True, overlap_epilogue=True), 520),
        (Tiling(64, 40, swap_ab=True, cluster_split_k=3), 520),
        (Tiling(64, 64, grid_split_k=True), 520),
    ],
)
def test_each_hopper_epilogue_applies_the_function_once(on_hopper, tiling, k):
    a, b, bias = integers(152, k), integers(k, 296), integers(296, dtype=F16)
    op = Matmul(epilogue=trace(lambda x, i, j: 2 * x + i - j, "epilogue", "x, i, j"))
    config = best(op, dense(a.shape, BF16), dense(b.shape, BF16), dense(bias.shape, F16))
    num_sms = 32 if tiling.grid_split_k else tiling.cluster_size + 1
    kernel = op.build(config._replace(tiling=tiling.fitted(config.spec), num_sms=num_sms))
    c = on_hopper(kernel, a, b, 1.0, bias, np.full((152, 296), np.nan, BF16))
    expected = 2 * (exact(a, b) + bias) + np.arange(152)[:, None] - np.arange(296)
    assert_same(c, expected.astype(BF16))


@pytest.mark.parametrize(
    "name, function",
    [("erf", math.erf), ("tanh", math.tanh), ("sigmoid", lambda x: 1 / (1 + math.exp(-x)))],
)
def test_the_cheaper_activations_keep_their_bounds(device, name, function):
    @T.prim_func
    def kernel(X: T.Buffer((1024,), "float32")):
        T.device_entry()
        i = T.thread_id([1024])
        X[i] = FOR_16_BITS[name](X[i])

    sizes = np.geomspace(1e-8, 80, 510)
    x = np.float32([*sizes, *-sizes, 0, np.inf, -np.inf, np.nan])
    expected = [function(float(each)) for each in x]
    device.run(kernel, x)
    np.testing.assert_allclose(x, expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(x, expected, rtol=1e-4)


def test_batch_invariant_rows_keep_their_bits(call):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, 4096)).astype(BF16) for rows in (80, 32))
    assert best(Matmul(), dense((1, 4096), BF16), dense((4096, 32), BF16, "F")).tiling[5:7] != (
        1,
        0,
    )

    def rows(count):
        out = np.empty((count, 32), "float32")
        return call(matmul, a[:count], b.T, out, batch_invariant=True)

    assert_same(rows(1), rows(80)[:1])


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a"])
def test_no_call_compiles_after_precompile(arch, monkeypatch):
    built = []
    monkeypatch.setattr(runner, "_runners", {})
    monkeypatch.setattr(Matmul, "build", lambda self, config: config)
    monkeypatch.setattr(runner, "_compile", lambda config, arch: built.append(config))
    b, scales = dense((2048, 1000), E4M3, "F"), dense((2, 3, 1), "float32")
    count = ws.kernels.precompile(b, dense((2, 3, 2048), E4M3), emulate=arch, scale_a=scales)
    assert count == len(set(built)) > 1
    for m in [*range(1, 40), *np.geomspace(40, 10**7, 300, dtype=int).tolist()]:
        a, scales = dense((1, m, 2048), E4M3), dense((1, m, 1), "float32")
        operands = a, b, 1.0, scales, None, None, dense((1, m, 1000), BF16)
        assert next(Matmul().configs(DeviceInfo.of_target(arch), *operands)) in built


def test_precompile_builds_the_kernel_that_a_call_then_runs(monkeypatch):
    a, b = integers(5, 24), integers(24, 16)
    assert ws.kernels.precompile(b, emulate="sm_90a", max_rows=8, scale_a=2) == 1
    monkeypatch.delattr(runner, "_compile")
    assert_same(matmul(a, b, emulate="sm_90a", scale_a=3), (3 * exact(a, b)).astype(BF16))


@pytest.mark.parametrize(
    "a, b, options, message",
    [
        ((2, 4, 8), (3, 8, 4), {}, "do not broadcast"),
        ((), (8, 4), {}, r"'a' must be \(..., m, k\)"),
        ((4, 8), (8, 4), {"bias": np.ones(5, BF16)}, r"'bias' must be .* of shape \(4,\)"),
        ((4, 8), (8, 4), {"bias": np.ones(4, "int32")}, "but is int32"),
        ((2, 4, 8), (8, 4), {"scale_a": np.ones((2, 1, 1), "float32")}, r"or \(2, 4, 1\)"),
    ],
)
def test_wrong_arguments_are_refused(a, b, options, message):
    with pytest.raises(ws.ArgumentError, match=message):
        matmul(np.ones(a, BF16), np.ones(b, BF16), emulate="sm_90a", **options)
