"""The arrays of the kernels that reduce rows: their checks, and their declarations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warpsmith import T
from warpsmith.errors import ArgumentError
from warpsmith.kernels.rows.tiling import MIN_PEELED_LENGTH, RowTiling
from warpsmith.kernels.rows.vectors import match_rows, require_whole_vectors
from warpsmith.lang.types import Buffer, Expr
from warpsmith.ops import Shaped


class RowsConfig(NamedTuple):
    """Everything that such a kernel is specialised on."""

    rank: int
    dtype: str
    tiling: RowTiling
    weight_dtype: str = ""
    programmatic: bool = False  # The launch may overlap those before and after it.


def check_float_rows(op: str, name: str, x: Shaped) -> None:
    """Refuses an operand that `RowPartition` cannot load."""
    if x.dtype not in ("bfloat16", "float16", "float32") or not x.shape:
        raise ArgumentError(
            f"{op}: '{name}' must hold rows of bfloat16, float16 or float32, "
            f"but is {x.dtype} of shape {x.shape}"
        )


def check_alike(op: str, name: str, x: Shaped, other_name: str, other: Shaped) -> None:
    """Refuses two operands that differ in shape or dtype."""
    if tuple(x.shape) != tuple(other.shape) or x.dtype != other.dtype:
        raise ArgumentError(
            f"{op}: '{name}' must be {other.dtype} of shape {other.shape}, as '{other_name}' is, "
            f"but is {x.dtype} of shape {x.shape}"
        )


def check_weighted_rows(op: str, x: Shaped, weight: Shaped) -> None:
    """Refuses a weight that is not like one row of `x`."""
    check_float_rows(op, "x", x)
    check_float_rows(op, "weight", weight)
    if weight.shape != x.shape[-1:]:
        raise ArgumentError(
            f"{op}: 'weight' must have shape {x.shape[-1:]}, but has {weight.shape}"
        )


def declare_rows(handles: Sequence[Expr], config: RowsConfig) -> list[Buffer]:
    """Declares arrays of one shape, with checks that they suit the tiling."""
    rank, dtype, tiling, *_ = config
    shape = [T.int32() for _ in range(rank)]
    arrays = [match_rows(x, shape, dtype, tiling.contiguous, tiling.vector_size) for x in handles]
    _require_fit(arrays, tiling)
    return arrays


def declare_weight(handle: Expr, X: Buffer, config: RowsConfig) -> Buffer:
    """Declares a vector with an element for each column of X."""
    tiling = config.tiling
    # In a peeled row, the weights of an aligned vector are not aligned themselves.
    size = 1 if tiling.peeled else tiling.vector_size
    return match_rows(handle, X.shape[-1:], config.weight_dtype, tiling.contiguous, size)


@T.inline
def _require_fit(arrays: Sequence[Buffer], tiling: RowTiling) -> None:
    size, length = T.meta_var((tiling.vector_size, arrays[0].shape[-1]))
    if tiling.one_chunk:
        capacity = T.meta_var(tiling.ctas * tiling.threads * tiling.vectors)
        assert length // size <= capacity, "the rows are too long for this configuration"
    if tiling.peeled:
        assert length >= MIN_PEELED_LENGTH, "the rows are too short for this configuration"
        for X in T.static(arrays[1:]):
            for x_stride, y_stride in T.static(zip(arrays[0].strides, X.strides, strict=True)):
                assert (x_stride - y_stride) % size == 0, "matching rows must be equally misaligned"
    else:
        for X in T.static(arrays):
            require_whole_vectors(X, size)
