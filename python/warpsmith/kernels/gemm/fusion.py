"""The operands of `matmul` that act on its accumulators: the scales, the bias and the epilogue."""

from __future__ import annotations

import math
from typing import NamedTuple

from warpsmith import T
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm.operands import OUT_DTYPES
from warpsmith.kernels.parts.approximations import FOR_16_BITS
from warpsmith.kernels.parts.epilogue import Fusion
from warpsmith.lang import FastDivisor
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Buffer, Expr
from warpsmith.ops import ArrayInfo, Shaped, Traced, bind


def check_scale(name: str, scale: Shaped, batch: tuple[int, ...], shape: tuple[int, int]) -> None:
    """Refuses all but one value, and those of one matrix or of each of the `batch`."""
    each = (shape, (shape[0] * shape[1],), (*batch, *shape))
    if scale.dtype != "float32" or not (math.prod(scale.shape) == 1 or scale.shape in each):
        shapes = f"{shape} or {each[2]}" if batch else shape
        raise ArgumentError(
            f"matmul: '{name}' must be a number, or float32 with one value or of shape {shapes}, "
            f"or for two fp8 matrices with one for each block, "
            f"but is {scale.dtype} of shape {scale.shape}"
        )


def check_bias(bias: Shaped, n: int) -> None:
    """Refuses all but a value for each column."""
    if bias.dtype not in OUT_DTYPES or bias.shape not in ((n,), (1, n)):
        raise ArgumentError(
            f"matmul: 'bias' must be {' or '.join(OUT_DTYPES)} of shape ({n},), "
            f"but is {bias.dtype} of shape {bias.shape}"
        )


class BiasSpec(NamedTuple):
    """The kind of array that holds the bias."""

    dtype: str
    rank: int = 1
    is_contiguous: bool = True


class FusionSpec(NamedTuple):
    """Which of these operands a kernel takes, and of what kind. None means that it is absent."""

    scale_a: int | None = None  # the array's rank
    scale_b: int | None = None
    bias: BiasSpec | None = None
    epilogue: Traced | None = None

    @staticmethod
    def of(
        scale_a: Shaped | None,
        scale_b: Shaped | None,
        bias: ArrayInfo | None,
        epilogue: Traced | None,
    ) -> FusionSpec:
        """The spec of a call."""
        return FusionSpec(
            None if scale_a is None else len(scale_a.shape),
            None if scale_b is None else len(scale_b.shape),
            None if bias is None else BiasSpec(bias.dtype, len(bias.shape), bias.strides[-1] == 1),
            epilogue,
        )

    @property
    def absent(self) -> list[str]:
        """The names of the arrays that the function does not take."""
        return [name for name in ("scale_a", "scale_b", "bias") if getattr(self, name) is None]


def declare_fusion(
    spec: FusionSpec,
    C: Buffer,
    period: Expr | None,
    alpha: Expr | None,
    scale_a: Expr | None,
    scale_b: Expr | None,
    bias: Expr | None,
) -> Fusion:
    """Declares these parameters, and the epilogue's tensors.

    If C has folded several matrices, `period` is the number of rows in each.
    """
    *batch, m, n = C.shape
    count = math.prod(batch, start=T.int64(1))
    (epilogue,) = bind(spec.epilogue, using=None if C.dtype == "float32" else FOR_16_BITS)
    fusion = Fusion(
        alpha,
        _declare_scales(scale_a, spec.scale_a, m, count),
        _declare_scales(scale_b, spec.scale_b, n, count),
        _declare_bias(bias, spec.bias, n),
        epilogue,
    )
    if epilogue is None or period is None or not epilogue.traced.uses(1):
        return fusion
    rows = FastDivisor(period)
    return fusion._replace(function=lambda x, i, j: epilogue(x, rows.divmod(i)[1], j))


def _declare_scales(
    handle: Expr | None, rank: int | None, extent: Expr, matrices: Expr
) -> Buffer | None:
    """An array of scales of any rank, as a vector."""
    if handle is None or rank is None:
        return None
    scales = T.match_buffer(handle, [T.int32() for _ in range(rank)], "float32")
    count = materialize(math.prod(scales.shape, start=T.int32(1)))
    _require_scale_count(count, extent, matrices)
    return T.decl_buffer((count,), "float32", scales.data)


@T.inline
def _require_scale_count(count: Expr, extent: Expr, matrices: Expr) -> None:
    assert count in (1, extent, matrices * extent), (
        "a scale has one value, or one for each row or column"
    )


def _declare_bias(handle: Expr | None, spec: BiasSpec | None, n: Expr) -> Buffer | None:
    if handle is None or spec is None:
        return None
    stride = 1 if spec.is_contiguous else T.int64()
    shape, strides = (1, n)[-spec.rank :], (T.int64(), stride)[-spec.rank :]
    bias = T.match_buffer(handle, shape, spec.dtype, strides=strides)
    return T.decl_buffer((n,), spec.dtype, bias.data, (stride,), layout=None)
