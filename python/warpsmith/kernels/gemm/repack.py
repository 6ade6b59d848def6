"""The copy that gives an operand of any strides a layout that the GEMM kernels can read."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from warpsmith import T, Tx
from warpsmith.kernels.parts.operand import transposed
from warpsmith.kernels.parts.tma import swizzle_elements
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Buffer, Expr

THREADS = 256


def repacked(X: Buffer, dtype: str, row_major: bool, transposes: bool) -> Buffer:
    """Launches a copy of X to a workspace, whose rows or columns are padded to whole swizzle rows.

    `dtype` is X's own, or float16 for an 8-bit float. `transposes` says that X is denser along the
    other dimension than the copy will be. The copy has at most one leading dimension.
    """
    source = X if row_major else transposed(X)
    *batch, rows, length = source.shape
    unit = swizzle_elements(dtype)
    pitch, count = materialize(T.ceildiv(length, unit) * unit), math.prod(batch)
    padded = T.workspace((count, rows, pitch), dtype)
    _copy_rows(source, padded, transposes)
    shape, strides = X.shape[-2:], (T.int64(pitch), 1) if row_major else (1, T.int64(pitch))
    if batch:
        shape, strides = (count, *shape), (T.int64(pitch) * rows, *strides)
    return T.decl_buffer(shape, dtype, padded.data, strides, layout=None)


@T.inline
def _copy_rows(X: Buffer, Y: Buffer, transposes: bool) -> None:
    """Copies X to the start of Y's rows, and fills the rest with zeros.

    A thread writes 16 bytes. Neighbouring threads go along Y's rows or, if the copy `transposes`,
    down its columns, so that their reads are coalesced.
    """
    size = T.meta_var(16 // np.dtype(Y.dtype).itemsize)
    count, rows, per_row = Y.shape[0], Y.shape[1], Y.shape[2] // size
    per_matrix: T.let = T.int64(rows) * per_row
    with T.launch("repack"):
        cta = T.cta_id([T.ceildiv(count * per_matrix, THREADS)])
        thread = T.thread_id([THREADS])
        vector = T.int64(cta) * THREADS + thread
        if vector < count * per_matrix:
            matrix = 0
            if len(X.shape) > 2:
                matrix, vector = T.int32(vector // per_matrix), vector % per_matrix
            row: T.let = T.int32(vector % rows if transposes else vector // per_row)
            first: T.let = T.int32(vector // rows if transposes else vector % per_row) * size
            source = X.sub[(*unravel(T.bind(matrix), X.shape[:-2]), row)]
            values = Tx.alloc((size,), X.dtype)
            Tx.copy(
                values,
                source[first : first + size],
                mask=lambda i: first + i < X.shape[-1],
                other=0,
            )
            Tx.map(Y[matrix, row, first : first + size], lambda x: _widened(x, Y.dtype), values)


def unravel(number: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """The indices of the element with this number, in row-major order."""
    indices = []
    for extent in shape[::-1]:
        number, index = divmod(number, extent)
        indices.append(index)
    return indices[::-1]


def _widened(value: Expr, dtype: str) -> Expr:
    """An 8-bit float becomes a float16 by its bits: GPUs before sm_89 have no instruction."""
    if value.dtype == dtype:
        return value
    bits = T.uint16(T.reinterpret("uint8", value))
    if value.dtype == "float8_e5m2":
        return T.reinterpret("float16", bits << 8)
    moved = T.reinterpret("float16", (bits & 0x80) << 8 | (bits & 0x7F) << 7)
    return T.Select(bits & 0x7F == 0x7F, T.float16("nan"), moved * T.float16(2.0 ** (15 - 7)))
