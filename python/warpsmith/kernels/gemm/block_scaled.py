"""`ws.kernels.block_scaled_matmul`, for mxfp8 and nvfp4: the operator, and the function."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from warpsmith import PrimFunc, T
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.gemm.operands import (
    OUT_DTYPES,
    Repack,
    choose_layout,
    declare_matrices,
    is_aligned_output,
)
from warpsmith.kernels.gemm.sm100.kernel import sm100_gemm
from warpsmith.kernels.gemm.sm100.scale_factors import FORMATS, ScaleFactors, packed_scales
from warpsmith.kernels.gemm.sm100.tiling import TARGETS, Tiling, ranked_tilings
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.epilogue import Fusion
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, run


class BlockScaledConfig(NamedTuple):
    """Everything that one of `BlockScaledMatmul`'s functions is specialised on."""

    spec: GemmSpec
    tiling: Tiling
    num_sms: int
    repack_a: Repack | None = None
    repack_b: Repack | None = None


class BlockScaledMatmul(Op[BlockScaledConfig]):
    """The operator of `block_scaled_matmul`, with the operands that function has before `out`.

    The last operand is the number `alpha`.
    """

    name = "block_scaled_matmul"
    operands = (
        *(Operand(array, overlap="any") for array in ("a", "b", "scales_a", "scales_b")),
        Operand("alpha", number=True),
    )
    targets = TARGETS
    out_dtypes = OUT_DTYPES

    def infer(
        self, a: Shaped, b: Shaped, scales_a: Shaped, scales_b: Shaped, alpha: float
    ) -> tuple[ArraySpec]:
        format = FORMATS.get(_kernel_dtype(a))
        if format is None or format != FORMATS.get(_kernel_dtype(b)):
            raise ArgumentError(
                "block_scaled_matmul: 'a' and 'b' must both hold an 8-bit float, or both uint8 for "
                f"nvfp4, but hold {a.dtype} and {b.dtype}"
            )
        agree = len(a.shape) == len(b.shape) == 2 and a.shape[1] == b.shape[0]
        if not agree or a.shape[1] == 0 or a.shape[1] % format.block_bytes:
            raise ArgumentError(
                "block_scaled_matmul: 'a' must be (m, k) and 'b' (k, n), with k a positive "
                f"multiple of {format.block_bytes}, but they are {a.shape} and {b.shape}"
            )
        m, n, blocks = a.shape[0], b.shape[1], a.shape[1] // format.block_bytes
        for name, scales, shape in (
            ("scales_a", scales_a, (m, blocks)),
            ("scales_b", scales_b, (blocks, n)),
        ):
            if (scales.dtype, scales.shape) != (format.dtype, shape):
                raise ArgumentError(
                    f"block_scaled_matmul: '{name}' must be {format.dtype} of shape {shape}, "
                    f"but is {scales.dtype} of shape {scales.shape}"
                )
        return (ArraySpec((m, n), "bfloat16"),)

    def configs(
        self,
        device: DeviceInfo,
        a: ArrayInfo,
        b: ArrayInfo,
        scales_a: ArrayInfo,
        scales_b: ArrayInfo,
        alpha: float,
        out: ArrayInfo,
    ) -> Iterator[BlockScaledConfig]:
        a, b = (x._replace(dtype=_kernel_dtype(x)) for x in (a, b))
        spec = GemmSpec(
            a.dtype, b.dtype, out.dtype, c_aligned=is_aligned_output(out), scaled=bool(alpha != 1)
        )
        repack_a, repack_b = choose_layout(a, 1, out)[1], choose_layout(b, 0, out)[1]
        for tiling in ranked_tilings(a.shape[0], b.shape[1], device.num_sms):
            yield BlockScaledConfig(spec, tiling, device.num_sms, repack_a, repack_b)

    def build(self, config: BlockScaledConfig) -> PrimFunc:
        return block_scaled_gemm.specialize(config=config)


def _kernel_dtype(x: Shaped) -> str:
    """A uint8 parameter also takes torch's pairs of 4-bit floats."""
    return "uint8" if x.dtype == "float4_e2m1fnx2" else x.dtype


@T.jit
def block_scaled_gemm(
    a: T.handle,
    b: T.handle,
    scales_a: T.handle,
    scales_b: T.handle,
    alpha: T.float32,
    out: T.handle,
    *,
    config: T.constexpr,
) -> None:
    """Launches the copies that the operands need, the packing of both scales, and the GEMM."""
    spec, format = config.spec, FORMATS[config.spec.a_dtype]
    assert spec.scaled or alpha == 1, "this configuration does not scale"
    A, B, C, *_ = declare_matrices(a, b, out, spec, config.repack_a, config.repack_b)
    args = GemmArgs(spec, A, B, C, Fusion(alpha if spec.scaled else None))
    blocks = T.int32()
    SA = T.match_buffer(scales_a, (args.m, blocks), format.dtype, strides=(T.int64(), T.int64()))
    SB = T.match_buffer(scales_b, (blocks, args.n), format.dtype, strides=(T.int64(), T.int64()))
    assert args.k == T.int64(blocks) * format.block_bytes, "there is a scale for each block of k"
    SFA, SFB = packed_scales(SA), packed_scales(SB.permute(1, 0))
    scales = ScaleFactors(format, SFA, SFB, config.tiling.n)
    sm100_gemm(args, config.tiling, config.num_sms, scales)


def block_scaled_matmul(
    a: Any,
    b: Any,
    scales_a: Any,
    scales_b: Any,
    out: Any = None,
    emulate: str | None = None,
    *,
    alpha: float = 1.0,
) -> Any:
    """`alpha * (a @ b)` on sm_100a, where each block of elements along k has its own scale.

    For mxfp8, `a` (m, k) and `b` (k, n) hold an 8-bit float, and `scales_a` (m, k / 32) and
    `scales_b` (k / 32, n) hold float8_e8m0fnu. For nvfp4, `a` (m, k / 2) and `b` (k / 2, n) are
    uint8 or torch's float4_e2m1fn_x2, with the first of two elements in the low bits, and there is
    a float8_e4m3fn scale, not negative, for each 16 elements. `out` and `emulate` are as for
    `matmul`.
    """
    return run(BlockScaledMatmul, (), a, b, scales_a, scales_b, alpha, out=out, emulate=emulate)
