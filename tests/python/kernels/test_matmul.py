"""Each case runs in the emulator with its checks on, and on the GPU if there is one that can."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels import Matmul, matmul
from warpsmith.kernels.gemm import basic
from warpsmith.kernels.gemm.matmul import MatmulConfig
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.ops import DeviceInfo, dense, runner

BF16, F16, E4M3, E5M2 = "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"


def integers(rows, columns, dtype, order="C", seed=0):
    """Small whole numbers, whose products every path sums exactly."""
    return (
        np.random.default_rng([seed, rows, columns])
        .integers(-2, 3, (rows, columns))
        .astype(dtype, order=order)
    )


def product(a, b, dtype, scale=1.0):
    return (a.astype("float64") @ b.astype("float64") * scale).astype(dtype)


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype("float32"), expected.astype("float32"))


def upload(x):
    if not isinstance(x, np.ndarray):
        return x
    return ws.tensor(x) if x.flags.c_contiguous else ws.tensor(x.T).T


@pytest.fixture(
    params=[
        "sm_90a",
        "sm_80",
        *(pytest.param(path, marks=pytest.mark.gpu) for path in ("gpu", "gpu-mma")),
    ]
)
def multiply(request, monkeypatch):
    """`matmul` on NumPy arrays, by each path that this machine can take."""
    if request.param.startswith("sm_"):
        return lambda *args, **options: matmul(*args, emulate=request.param, **options)
    if request.param == "gpu-mma":
        portable = DeviceInfo(ws.gpu.current().arch.rstrip("a"), 4)
        monkeypatch.setattr(runner, "find_device", lambda ordinal, emulate: portable)
    return lambda *args, **options: matmul(
        *map(upload, args), **{name: upload(x) for name, x in options.items()}
    ).numpy()


def test_the_basic_gemm_agrees_with_float64_on_random_data(on_hopper):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, 328)).astype(BF16) for rows in (200, 520))
    c = on_hopper(basic.gemm, a, b, np.full((200, 520), np.nan, BF16), 2)
    np.testing.assert_allclose(
        c.astype("float64"), product(a, b.T, "float64"), rtol=2**-8, atol=1e-3
    )


@pytest.mark.parametrize(
    "spec, tile, choices",
    [
        (GemmSpec(BF16, BF16, BF16), (128, 256), {"cluster_m": 2, "overlap_epilogue": True}),
        (
            GemmSpec(F16, F16, F16, False, False),
            (128, 208),
            {"cluster_n": 2, "overlap_epilogue": True},
        ),
        (GemmSpec(BF16, BF16, BF16, True, False), (64, 96), {"cluster_m": 2, "cluster_n": 2}),
        (GemmSpec(BF16, BF16, "float32", False, True), (64, 32), {}),
        (
            GemmSpec(BF16, BF16, BF16),
            (128, 64),
            {"cluster_split_k": 4},
        ),
        (GemmSpec(E4M3, E5M2, BF16, fast_accumulation=False), (128, 256), {"cluster_m": 2}),
        (GemmSpec(BF16, BF16, BF16), (192, 192), {}),
        (
            GemmSpec(F16, F16, F16, True, False),
            (128, 208),
            {"swap_ab": True, "overlap_epilogue": True},
        ),
        (
            GemmSpec(E4M3, E5M2, BF16, fast_accumulation=False),
            (64, 16),
            {"swap_ab": True, "cluster_split_k": 3},
        ),
    ],
)
def test_each_kind_of_hopper_tiling_is_exact_on_a_ragged_shape(on_hopper, spec, tile, choices):
    m, n, k = 152, 296, 336
    tiling = Tiling(*tile, **choices).fitted(spec)
    a = integers(m, k, spec.a_dtype, "C" if spec.a_k_major else "F")
    b = integers(k, n, spec.b_dtype, "F" if spec.b_k_major else "C")
    # With room for only one cluster, that takes every tile.
    num_sms = next(count for count in range(1, 10) if tiling.resident_clusters(count))
    kernel = Matmul().build(MatmulConfig(spec, tiling, num_sms))
    c = on_hopper(kernel, a, b, 1.0, np.full((m, n), np.nan, spec.c_dtype))
    assert_same(c, product(a, b, spec.c_dtype))


@pytest.mark.parametrize("a_order, b_order", ["CC", "CF", "FC", "FF"])
def test_either_order_of_each_operand(multiply, a_order, b_order):
    a, b = integers(72, 136, BF16, a_order), integers(136, 88, BF16, b_order)
    assert_same(multiply(a, b), product(a, b, BF16))


@pytest.mark.parametrize("m, n, k", [(67, 45, 131), (1, 1, 1), (3, 9, 2000), (5, 7, 0), (0, 7, 5)])
def test_shapes_that_tma_cannot_describe(multiply, m, n, k):
    a, b = integers(m, k, F16), integers(k, n, F16)
    assert_same(multiply(a, b), product(a, b, F16))


def test_a_float32_column_major_output(multiply):
    a, b = integers(40, 64, BF16), integers(64, 24, BF16)
    assert_same(multiply(a, b, np.full((40, 24), np.nan, "float32", "F")), product(a, b, "float32"))


@pytest.mark.parametrize("fast", [False, True])
def test_fp8_with_a_scale_for_each_row_and_column(multiply, fast):
    a, b = integers(70, 272, E4M3), integers(272, 40, E5M2)
    rows, columns = 2 ** integers(70, 1, "float32"), 2 ** integers(1, 40, "float32")
    c = multiply(a, b, scale_a=rows, scale_b=columns, fast_accumulation=fast)
    assert_same(c, product(a, b, BF16, rows * columns))


def test_a_scale_may_be_a_number_or_one_value(multiply):
    a, b = integers(16, 32, E4M3), integers(32, 16, E4M3, "F")
    assert_same(
        multiply(a, b, scale_a=0.25, scale_b=np.array(3, "float32")), product(a, b, BF16, 0.75)
    )


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_fp8_value_survives_on_a_gpu_without_fp8(dtype):
    a, one = np.arange(256, dtype="uint8").view(dtype).reshape(256, 1), np.ones((1, 1), dtype)
    assert_same(matmul(a, one, emulate="sm_80"), a.astype(BF16))


def test_fp8_tensor_cores_of_the_mma_path():
    a, b = integers(260, 144, E4M3), integers(144, 264, E4M3, "F")
    assert_same(matmul(a, b, emulate="sm_120", fast_accumulation=True), product(a, b, BF16))


def test_views_are_read_as_they_are_and_nothing_beside_out_is_written():
    a, b = integers(60, 99, BF16)[::2, 1::3], np.broadcast_to(integers(1, 24, BF16), (33, 24))
    frame = np.full((32, 40), 77, BF16)
    expected = frame.copy()
    expected[1:31, 8:32] = product(a, b, BF16)
    matmul(a, b, frame[1:31, 8:32], "sm_90a")
    assert_same(frame, expected)


def test_out_may_not_overlap_a_scale():
    a, out = integers(8, 8, BF16), np.ones((8, 8), "float32")
    with pytest.raises(ws.ArgumentError, match="'out' overlaps 'scale_b'"):
        matmul(a, a, out, "sm_80", scale_b=out[0])


def test_out_may_be_an_operand():
    a, b = integers(136, 136, BF16), integers(136, 136, BF16, seed=1)
    expected = product(a, b, BF16)
    assert_same(matmul(a, b, a, "sm_80"), expected)


def configs(m, n, k, arch="sm_90a"):
    a, b, out = dense((m, k), BF16), dense((k, n), BF16, "F"), dense((m, n), BF16)
    return Matmul().configs(DeviceInfo.of_target(arch), a, b, 1.0, None, None, None, out)


def test_many_sizes_share_few_configurations():
    assert len({next(configs(m, 4096, 4096)) for m in range(1, 8192, 13)}) <= 48


@pytest.mark.parametrize("arch, step", [("sm_80", 1), ("sm_90a", 36), ("sm_100a", 1)])
def test_the_configurations_after_the_best_are_right_too(arch, step):
    m, n, k = 72, 136, 520
    a, b = integers(m, k, BF16), integers(k, n, BF16, "F")
    ranked = list(configs(m, n, k, arch))
    assert len(set(ranked)) == len(ranked) > 1
    for config in ranked[1::step]:
        c = np.full((m, n), np.nan, BF16)
        ws.compile(Matmul().build(config), arch).emulate(a, b, 1.0, c)
        assert_same(c, product(a, b, BF16))


@pytest.mark.parametrize(
    "m, k, alpha, message",
    [
        (16, 4096, 2.0, "alpha == "),
        (16, 64, 1.0, "k_tiles is 1"),
        (16, 4092, 1.0, "row_elements is 4092"),
    ],
)
def test_a_built_function_refuses_what_its_configuration_cannot_do(m, k, alpha, message):
    config = next(each for each in configs(16, 64, 4096) if each.tiling.cluster_split_k == 4)
    a, b = integers(m, k, BF16), integers(k, 64, BF16, "F")
    with pytest.raises(ws.ArgumentError, match=message):
        ws.compile(Matmul().build(config), "sm_90a").emulate(a, b, alpha, np.empty((m, 64), BF16))


def test_a_persistent_cta_takes_several_tiles(call, few_sms):
    a, b = integers(520, 72, BF16), integers(72, 776, BF16)
    assert_same(call(matmul, a, b), product(a, b, BF16))


@pytest.mark.parametrize("k", [40008, 40001], ids=["aligned", "repacked"])
def test_a_small_gemm_splits_a_long_k_over_the_grid(call, k):
    m, n = 70, 45
    assert next(configs(m, n, k)).tiling.grid_split_k
    a, b = integers(m, k, BF16), integers(k, n, BF16, "F")
    rows = 2 ** integers(m, 1, "float32")
    assert_same(call(matmul, a, b, scale_a=rows), product(a, b, BF16, rows))


def test_a_second_call_is_not_taken_for_one_with_other_numbers_or_places():
    a, b = integers(24, 24, BF16), integers(24, 24, BF16, seed=1)
    for scale in 1.0, 2.0:
        assert_same(matmul(a, b, emulate="sm_80", scale_a=scale), product(a, b, BF16, scale))
    flat = integers(1, 24 * 24 + 1, BF16)[0]
    for start in 0, 1:
        a = flat[start : start + 24 * 24].reshape(24, 24)
        assert_same(matmul(a, b, emulate="sm_80"), product(a, b, BF16))


@pytest.mark.parametrize(
    "a, b, options, message",
    [
        ((4, 8, BF16), (16, 4, BF16), {}, r"they are \(4, 8\) and \(16, 4\)"),
        ((4, 8, BF16), (8, 4, F16), {}, "but hold bfloat16 and float16"),
        ((4, 8, "float32"), (8, 4, "float32"), {}, "but hold float32 and float32"),
        (
            (4, 8, F16),
            (8, 4, F16),
            {"out": np.zeros((4, 5), F16)},
            r"'out' must be float16 of shape \(4, 4\)",
        ),
        (
            (4, 8, F16),
            (8, 4, F16),
            {"scale_a": np.ones(3, "float32")},
            "'scale_a' must be a number",
        ),
        ((4, 8, F16), (8, 4, F16), {"emulate": None}, r"'a' is in host memory.*emulate"),
    ],
)
def test_wrong_arguments_are_refused(a, b, options, message):
    with pytest.raises(ws.ArgumentError, match=message):
        matmul(integers(*a), integers(*b), **{"emulate": "sm_90a", **options})


@pytest.mark.gpu
def test_the_result_is_of_the_inputs_framework():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    a = integers(33, 33, F16)
    from_torch = matmul(torch.tensor(a, device="cuda"), torch.tensor(a, device="cuda"))
    from_cupy = matmul(cupy.asarray(a), cupy.asarray(a))
    assert_same(from_torch.cpu().numpy(), product(a, a, F16))
    assert_same(from_cupy.get(), product(a, a, F16))
