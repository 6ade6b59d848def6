"""The library's GEMM and attention kernels, at sizes that wrap each pipeline more than once."""

import numpy as np

from warpsmith import T
from warpsmith.kernels import Matmul
from warpsmith.kernels.attention.sm90 import tiling as attention_tiling
from warpsmith.kernels.attention.sm90.kernel import Sm90Config
from warpsmith.kernels.attention.variant import Variant
from warpsmith.kernels.gemm import basic, sm80
from warpsmith.kernels.gemm.matmul import MatmulConfig
from warpsmith.kernels.gemm.sm90.split_k import reduce_split_k
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.sm100 import tiling as sm100
from warpsmith.kernels.gemm.spec import GemmSpec

BF16, E4M3 = "bfloat16", "float8_e4m3fn"
PLAIN = GemmSpec(BF16, BF16, BF16)


def noise(*shape, dtype=BF16):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def basic_gemm():
    return basic.gemm, "sm_90a", (noise(256, 320), noise(256, 320), np.zeros((256, 256), BF16), 1)


def gemm(arch, tiling, m, n, k, spec=PLAIN, num_sms=1):
    a, b = noise(m, k, dtype=spec.a_dtype), noise(n, k, dtype=spec.b_dtype).T
    kernel = Matmul().build(MatmulConfig(spec, tiling, num_sms))
    return kernel, arch, (a, b, 1.0, np.zeros((m, n), spec.c_dtype))


def grid_reduction():
    @T.prim_func
    def reduction(P: T.Buffer((9, 4, 36), "float32"), C: T.Buffer((4, 35), BF16)):
        reduce_split_k(P, C)

    return reduction, "sm_90a", (noise(9, 4, 36, dtype="float32"), np.zeros((4, 35), BF16))


def attention():
    q, k, v = noise(1, 6, 128, 64), noise(1, 6, 96, 64), noise(1, 6, 96, 64)
    k[:, :, 32:64] *= 64  # A later block outgrows the first, so that the output is rescaled.
    tiling = attention_tiling.Tiling(consumers=2, tile_n=32, k_stages=2, v_stages=2)
    kernel = Sm90Config(Variant(), BF16, 64, tiling, num_sms=1).build()
    return kernel, "sm_90a", (q, k, v, 0.14, np.zeros_like(q))


PROMOTED = GemmSpec(E4M3, E4M3, "float32", fast_accumulation=False)
# Each gives a kernel, its target and its arguments.
RUNS = {
    "basic": basic_gemm,
    "tma_epilogue": lambda: gemm(
        "sm_90a", Tiling(64, 192, 2, overlap_epilogue=True), 192, 192, 192
    ),
    "multicast": lambda: gemm("sm_90a", Tiling(64, 64, 2, cluster_m=2), 256, 64, 192, num_sms=2),
    "swap_ab": lambda: gemm("sm_90a", Tiling(64, 32, 2, swap_ab=True), 64, 64, 128),
    "cluster_split_k": lambda: gemm("sm_90a", Tiling(64, 32, 2, cluster_split_k=2), 64, 32, 384),
    "promoted": lambda: gemm("sm_90a", Tiling(64, 224, 2), 64, 224, 512, PROMOTED),
    "reduce_split_k": grid_reduction,
    "sm80": lambda: gemm("sm_80", sm80.Tiling(64), 64, 64, 384),
    "tcgen05": lambda: gemm(
        "sm_100a", sm100.Tiling(128), 768, 128, 256, PLAIN._replace(c_dtype="float32"), num_sms=2
    ),
    "attention": attention,
}
