"""Arrays as rows of vectors: 16 bytes at a time where they allow it, else one element."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from warpsmith import T
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.ops import ArrayInfo


def vector_size(*arrays: ArrayInfo) -> int:
    """The first array's elements in 16 bytes, if all rows consist of such vectors; else 1."""
    size = 16 // arrays[0].itemsize
    return size if all(has_whole_vectors(x, size) for x in arrays) else 1


def has_whole_vectors(x: ArrayInfo, size: int) -> bool:
    """Whether every row is contiguous, and consists of aligned vectors of `size` elements."""
    if x.strides[-1] != 1 or x.shape[-1] % size or x.address // x.itemsize % size:
        return False
    for extent, stride in zip(x.shape[:-1], x.strides, strict=False):
        if extent > 1 and stride % size:
            return False
    return True


def are_contiguous(*arrays: ArrayInfo) -> bool:
    """Whether the elements of each row are neighbours, which saves multiplying by a stride."""
    return all(x.strides[-1] == 1 for x in arrays)


def have_same_alignment(x: ArrayInfo, y: ArrayInfo) -> bool:
    """Whether both start at multiples of 16 bytes, and matching rows are equally misaligned."""
    gaps = [(a - b) * x.itemsize for a, b in zip(x.strides, y.strides, strict=True)]
    return all(count % 16 == 0 for count in (x.address, y.address, *gaps))


def match_rows(
    handle: Expr, shape: Sequence[Int], dtype: str, contiguous: bool, size: int
) -> Buffer:
    """An array that starts at an aligned vector of `size` elements, with any pitches."""
    strides = (*(T.int64() for _ in shape[:-1]), 1 if contiguous else T.int64())
    align = min(size * np.dtype(dtype).itemsize, 16)
    return T.match_buffer(handle, shape, dtype, strides=strides, align=align)


@T.inline
def require_whole_vectors(X: Buffer, size: int) -> None:
    """`has_whole_vectors`, as a check at each call. The compiler adds that of the address."""
    assert X.shape[-1] % size == 0, "this configuration needs rows of whole vectors"
    for extent, stride in T.static(zip(X.shape[:-1], X.strides, strict=False)):
        assert extent <= 1 or stride % size == 0, "this configuration needs aligned rows"


def row_offset(X: Buffer, index: Sequence[Int]) -> Expr:
    """The offset, in elements, of the row X[*index]."""
    offsets: list[Expr] = [i * pitch for i, pitch in zip(index, X.strides[:-1], strict=True)]
    return sum(offsets, T.int64(0))
