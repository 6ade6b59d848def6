"""`ws.kernels.matmul`: the operator, and the function that runs it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from warpsmith import PrimFunc, T
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm import sm80
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.gemm.operands import (
    OUT_DTYPES,
    Repack,
    choose_layout,
    declare_matrices,
    is_aligned_output,
)
from warpsmith.kernels.gemm.sm90 import heuristic as sm90_heuristic, tiling as sm90
from warpsmith.kernels.gemm.sm90.block_scales import (
    block_shapes,
    check_block_scales,
    declare_block_scales,
)
from warpsmith.kernels.gemm.sm90.kernel import sm90_gemm
from warpsmith.kernels.gemm.sm100 import tiling as sm100
from warpsmith.kernels.gemm.sm100.kernel import sm100_gemm
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.fragments import PTX_TYPES
from warpsmith.kernels.parts.scalars import materialize
from warpsmith.lang.types import Buffer, Expr
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Runner, Shaped

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
Tiling = sm80.Tiling | sm90.Tiling | sm100.Tiling


class MatmulConfig(NamedTuple):
    """Everything that one of `Matmul`'s functions is specialised on."""

    spec: GemmSpec
    tiling: Tiling  # Its type says which kernel runs.
    num_sms: int
    repack_a: Repack | None = None
    repack_b: Repack | None = None
    scale_a_rank: int | None = None  # None if there is no such array
    scale_b_rank: int | None = None


class Matmul(Op[MatmulConfig]):
    """The operator of `matmul`. Its operands are `a`, `b`, `alpha`, `scale_a` and `scale_b`.

    `alpha` is a number that multiplies the result, and each scale is an array or None.
    """

    name = "matmul"
    operands = (
        Operand("a", overlap="any"),
        Operand("b", overlap="any"),
        Operand("alpha", number=True),
        Operand("scale_a", optional=True),
        Operand("scale_b", optional=True),
    )
    out_dtypes = OUT_DTYPES

    def __init__(self, fast_accumulation: bool = False) -> None:
        self.fast_accumulation = fast_accumulation

    def infer(
        self, a: Shaped, b: Shaped, alpha: float, scale_a: Shaped | None, scale_b: Shaped | None
    ) -> tuple[ArraySpec]:
        if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
            raise ArgumentError(
                f"matmul: 'a' must be (m, k) and 'b' (k, n), but they are {a.shape} and {b.shape}"
            )
        is_float8 = a.dtype in _FLOAT8 and b.dtype in _FLOAT8
        if not (is_float8 or (a.dtype == b.dtype and a.dtype in PTX_TYPES)):
            raise ArgumentError(
                "matmul: 'a' and 'b' must both hold bfloat16, float16 or an 8-bit float, "
                f"but hold {a.dtype} and {b.dtype}"
            )
        m, n = a.shape[0], b.shape[1]
        if _is_block_scaled(a, b, scale_a, scale_b):
            check_block_scales(self.name, a, b, scale_a, scale_b)
        else:
            for name, scale, shape in ("scale_a", scale_a, (m, 1)), ("scale_b", scale_b, (1, n)):
                if scale is not None:
                    _check_scale(name, scale, shape)
        return (ArraySpec((m, n), "bfloat16" if is_float8 else a.dtype),)

    def configs(
        self,
        device: DeviceInfo,
        a: ArrayInfo,
        b: ArrayInfo,
        alpha: float,
        scale_a: ArrayInfo | None,
        scale_b: ArrayInfo | None,
        out: ArrayInfo,
    ) -> Iterator[MatmulConfig]:
        (m, k), n, (arch, num_sms) = a.shape, b.shape[1], device
        # Only the mma.sync kernel can write the zeros of an empty K.
        uses_mma_sync = k == 0 or (arch != "sm_90a" and arch not in sm100.TARGETS)
        is_float8, fast = a.dtype in _FLOAT8, self.fast_accumulation
        block_scaled = _is_block_scaled(a, b, scale_a, scale_b)
        if block_scaled:
            if arch != "sm_90a":
                raise ArgumentError(f"matmul: block scales need sm_90a, not {arch}")
            fast, scale_a, scale_b = False, None, None  # They are not the epilogue's to apply.
        # float16 holds every fp8 value. Widening gives mma.sync its float32 accumulation, and is
        # the only way on GPUs before sm_89.
        widen = is_float8 and uses_mma_sync and not (fast and device.capability >= 89)
        a_k_major, repack_a = choose_layout(a, 1, out, widen)
        b_k_major, repack_b = choose_layout(b, 0, out, widen)
        spec = GemmSpec(
            "float16" if widen else a.dtype,
            "float16" if widen else b.dtype,
            out.dtype,
            a_k_major,
            b_k_major,
            c_aligned=is_aligned_output(out),
            scaled=bool(alpha != 1) or scale_a is not None or scale_b is not None,
            fast_accumulation=fast or widen or not is_float8,
            block_scaled=block_scaled,
        )
        tilings: Iterable[Tiling]
        if uses_mma_sync:
            tilings = sm80.ranked_tilings(m, n, num_sms)
        elif arch == "sm_90a":
            tilings = sm90_heuristic.ranked_tilings(spec, m, n, k, num_sms)
        else:
            tilings = sm100.ranked_tilings(m, n, num_sms)
        rank_a = None if scale_a is None else len(scale_a.shape)
        rank_b = None if scale_b is None else len(scale_b.shape)
        for tiling in tilings:
            yield MatmulConfig(spec, tiling, num_sms, repack_a, repack_b, rank_a, rank_b)

    def build(self, config: MatmulConfig) -> PrimFunc:
        ranks = {"scale_a": config.scale_a_rank, "scale_b": config.scale_b_rank}
        absent = {name: None for name, rank in ranks.items() if rank is None}
        return gemm.specialize(config=config, **({} if config.spec.block_scaled else absent))


def _is_block_scaled(a: Shaped, b: Shaped, scale_a: Shaped | None, scale_b: Shaped | None) -> bool:
    """Whether a scale has the shape of block scales, and not one that says the same more simply."""
    m, n = a.shape[-2], b.shape[-1]
    of_a, of_b = block_shapes(m, a.shape[-1], n)
    return any(
        scale is not None and scale.shape == blocks and blocks not in ((1, 1), vector)
        for scale, blocks, vector in ((scale_a, of_a, (m, 1)), (scale_b, of_b, (1, n)))
    )


def _check_scale(name: str, scale: Shaped, shape: tuple[int, int]) -> None:
    fits = math.prod(scale.shape) == 1 or scale.shape in (shape, (math.prod(shape),))
    if scale.dtype != "float32" or not fits:
        raise ArgumentError(
            f"matmul: '{name}' must be a number, or float32 with one value or of shape {shape}, "
            f"or for fp8 with one for each block, but is {scale.dtype} of shape {scale.shape}"
        )


@T.jit
def gemm(
    a: T.handle,
    b: T.handle,
    alpha: T.float32,
    scale_a: T.Optional(T.handle),
    scale_b: T.Optional(T.handle),
    out: T.handle,
    *,
    config: T.constexpr,
) -> None:
    """Launches the copies that the operands need, and then the kernel of the tiling."""
    spec, tiling = config.spec, config.tiling
    assert spec.scaled or alpha == 1, "this configuration does not scale"
    A, B, C = declare_matrices(a, b, out, spec, config.repack_a, config.repack_b)
    row_scales = _declare_scales(scale_a, config.scale_a_rank, C.shape[0])
    column_scales = _declare_scales(scale_b, config.scale_b_rank, C.shape[1])
    blocks = declare_block_scales(scale_a, scale_b, C.shape[0], B) if spec.block_scaled else ()
    args = GemmArgs(spec, A, B, C, alpha, row_scales, column_scales, blocks)
    if isinstance(tiling, sm90.Tiling):
        sm90_gemm(args, tiling, config.num_sms)
    elif isinstance(tiling, sm100.Tiling):
        sm100_gemm(args, tiling, config.num_sms)
    else:
        sm80.sm80_gemm(args, tiling)


def _declare_scales(handle: Expr | None, rank: int | None, extent: Expr) -> Buffer | None:
    """An array of scales of any rank, as a vector of one value or of `extent`."""
    if handle is None or rank is None:
        return None
    scales = T.match_buffer(handle, [T.int32() for _ in range(rank)], "float32")
    count = materialize(math.prod(scales.shape, start=T.int32(1)))
    _require_scale_count(count, extent)
    return T.decl_buffer((count,), "float32", scales.data)


@T.inline
def _require_scale_count(count: Expr, extent: Expr) -> None:
    assert count == 1 or count == extent, "a scale has one value, or one for each row or column"


_RUNNERS = {fast: Runner(Matmul(fast)) for fast in (False, True)}


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    emulate: str | None = None,
    *,
    scale_a: Any = 1.0,
    scale_b: Any = 1.0,
    fast_accumulation: bool = False,
) -> Any:
    """`(scale_a * a) @ (scale_b * b)`, accumulated in float32, for any shapes and strides.

    `a` and `b` are both bfloat16, both float16, or each float8_e4m3fn or float8_e5m2. The result
    goes to `out`, of bfloat16, float16 or float32, or to a new array of `a`'s framework and type
    (bfloat16 for fp8). A scale is a number, or a float32 array with one value, or one for each row
    of `a` or column of `b`. On Hopper, fp8 also takes block scales, of shapes (m, k / 128) and
    (k / 128, n / 128).
    `fast_accumulation` leaves fp8 accumulators in the tensor cores, which
    keep fewer bits. With `emulate`, such as "sm_90a", NumPy arrays go through the emulator.
    """
    alpha = 1.0
    # Naming float first spares the usual call the slow check of an abstract class.
    if isinstance(scale_a, (float, numbers.Real)):
        alpha, scale_a = float(scale_a), None
    if isinstance(scale_b, (float, numbers.Real)):
        alpha, scale_b = alpha * float(scale_b), None
    run = _RUNNERS[bool(fast_accumulation)]
    return run(a, b, alpha, scale_a, scale_b, out=out, emulate=emulate)
