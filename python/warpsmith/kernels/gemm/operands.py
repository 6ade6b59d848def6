"""How a caller's arrays become the A, B and C of a GEMM kernel, in place or through a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from warpsmith import T
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm.batches import MAX_TMA_RANK, Batches, Ranks, Role, even_steps
from warpsmith.kernels.gemm.repack import repacked
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.lang.types import Buffer, Expr
from warpsmith.ops import ArrayInfo, Shaped

OUT_DTYPES = ("bfloat16", "float16", "float32")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")


def result_dtype(op: str, a: Shaped, b: Shaped) -> str:
    """The default dtype of the product. It raises for operands that cannot be multiplied."""
    if a.dtype in FLOAT8 and b.dtype in FLOAT8:
        return "bfloat16"
    if a.dtype != b.dtype or a.dtype not in ("bfloat16", "float16"):
        raise ArgumentError(
            f"{op}: 'a' and 'b' must both hold bfloat16, float16 or an 8-bit float, "
            f"but hold {a.dtype} and {b.dtype}"
        )
    return a.dtype


class Repack(NamedTuple):
    """Says that an operand is copied before the kernel reads it."""

    dtype: str  # of the caller's array
    transposes: bool  # The copy's contiguous dimension is not the array's densest.


def choose_layout(
    x: ArrayInfo, k_axis: int, out: ArrayInfo, widen: bool = False
) -> tuple[bool, Repack | None]:
    """Whether the kernel will find an operand K-major, and the copy that comes first, if any.

    `k_axis` is 0 or 1, for the rows or the columns of its matrices. An operand is copied if it is
    misaligned, if `out` may overwrite it, to `widen` it to float16, or if it has 8-bit elements and
    is not K-major, as the tensor cores require of those.
    """
    must_be_k_major = x.itemsize == 1 and not widen
    if not widen and not x.may_overlap(out):
        if _is_aligned_along(x, k_axis):
            return True, None
        if not must_be_k_major and _is_aligned_along(x, 1 - k_axis):
            return False, None
    densest = int(abs(x.strides[-1]) <= abs(x.strides[-2]))
    axis = k_axis if must_be_k_major else densest
    return axis == k_axis, Repack(x.dtype, transposes=axis != densest)


def is_aligned_output(out: ArrayInfo) -> bool:
    """Whether `out` is row-major with rows of whole 16-byte units, as TMA and wide stores need."""
    return _is_aligned_along(out, 1) and out.shape[-1] * out.itemsize % 16 == 0


def _is_aligned_along(x: ArrayInfo, axis: int) -> bool:
    """Whether TMA can read matrices that are contiguous along `axis`, which is 0 or 1."""
    pitch, extent, low_bits = x.strides[-1 - axis], x.shape[axis - 2], x.address
    for stride in (*x.strides[:-2], pitch):
        low_bits |= stride * x.itemsize if stride >= 0 else 1
    contiguous = x.strides[axis - 2] == 1 or extent == 1
    return contiguous and pitch >= extent and low_bits % 16 == 0 and len(x.shape) <= MAX_TMA_RANK


class Declared(NamedTuple):
    """The matrices of a `GemmSpec`, or stacks of them if there are `batches`."""

    A: Buffer
    B: Buffer
    C: Buffer
    batches: Batches | None
    period: Expr | None  # If C has folded several matrices, the rows of each.


def declare_matrices(
    a: Expr,
    b: Expr,
    out: Expr,
    spec: GemmSpec,
    repack_a: Repack | None,
    repack_b: Repack | None,
    ranks: Ranks = Ranks(),
) -> Declared:
    """Declares these parameters, and launches the copies."""
    k, m = T.int32(), [T.int32()] if ranks.a > 1 else []
    n = [T.int32()] if ranks.b > 1 else []
    batch = [T.int32() for _ in range(ranks.batch)]
    batch_a = batch if ranks.b <= 2 else [T.int32() for _ in range(ranks.a - 2)]
    batch_b = batch if ranks.a <= 2 else [T.int32() for _ in range(ranks.b - 2)]

    C = declare_output(out, [*batch, *m, *n], spec, ranks)
    A = declare_operand(a, "a", [*batch_a, *m, k], spec, repack_a, ranks)
    B = declare_operand(b, "b", [*batch_b, k, *n], spec, repack_b, ranks)
    for own in batch_a, batch_b:
        for extent, whole in zip(own[::-1], batch[::-1], strict=False):
            _require_broadcast(extent, whole)
    batches = Batches(batch_a, batch_b, batch) if batch and not ranks.folds else None
    return Declared(A, B, C, batches, m[0] if ranks.folds else None)


def declare_operand(
    handle: Expr,
    role: Role,
    shape: Sequence[Expr],
    spec: GemmSpec,
    repack: Repack | None,
    ranks: Ranks = Ranks(),
) -> Buffer:
    """Declares `a` or `b`, and launches its copy if it has one."""
    dtype = spec.a_dtype if role == "a" else spec.b_dtype
    by_rows = spec.a_k_major if role == "a" else not spec.b_k_major
    if repack is None:
        return _matrices(handle, role, shape, dtype, ranks, -1 if by_rows else -2)
    X = _matrices(handle, role, shape, repack.dtype, ranks, None)
    return repacked(X, dtype, by_rows, repack.transposes)


def declare_output(
    handle: Expr, shape: Sequence[Expr], spec: GemmSpec, ranks: Ranks = Ranks()
) -> Buffer:
    """Declares `out`."""
    C = _matrices(handle, "out", shape, spec.c_dtype, ranks, -1 if spec.c_aligned else None)
    if spec.c_aligned:
        _in_whole_units(C.shape[-1], spec.c_dtype)
    return C


def _matrices(
    handle: Expr, role: Role, shape: Sequence[Expr], dtype: str, ranks: Ranks, unit_axis: int | None
) -> Buffer:
    """Declares an array, and gives its view. With a `unit_axis`, that is aligned as TMA needs."""
    strides = [T.int64() for _ in shape]
    X = T.match_buffer(handle, shape, dtype, strides=strides, align=16 if unit_axis else 0)
    if ranks.folds and role != "b":
        _require_even_rows(shape[: ranks.a - 1], strides[: ranks.a - 1])
    extents, steps = map(list, ranks.view(role, shape, strides))
    if unit_axis is not None:
        _require_contiguous(extents[unit_axis], steps.pop(unit_axis))
        steps = [_in_whole_units(T.int64(step), dtype) for step in steps]
        steps.insert(len(extents) + unit_axis, 1)
    return T.decl_buffer(extents, dtype, X.data, steps, layout=None)


@T.inline
def _require_even_rows(shape: Sequence[Expr], strides: Sequence[Expr]) -> None:
    for is_even in T.static(even_steps(shape, strides)):
        assert is_even, "this configuration needs evenly spaced rows"


@T.inline
def _require_contiguous(extent: Expr, stride: Expr) -> None:
    assert stride == 1 or extent <= 1, "this configuration needs the other order of a matrix"


@T.inline
def _require_broadcast(extent: Expr, whole: Expr) -> None:
    assert extent in (1, whole), "the leading dimensions must broadcast"


@T.func
def _in_whole_units(elements: Expr, dtype: str) -> Expr:
    """The same number, which the compiler now knows to be aligned."""
    row_elements: T.let = elements
    unit = T.meta_var(16 // np.dtype(dtype).itemsize)
    assert row_elements % unit == 0, "this configuration needs rows of whole 16-byte units"
    return row_elements
