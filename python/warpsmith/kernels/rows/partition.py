"""How threads divide the rows of a kernel that reduces each row and then rewrites it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from warpsmith import T, Tx
from warpsmith.kernels.rows.group import ThreadGroup
from warpsmith.kernels.rows.tiling import RowTiling
from warpsmith.kernels.rows.vectors import (
    row_offset,
)
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.layout import S, TileLayout


def declare_groups(rows: Int, tiling: RowTiling, scalars: int) -> tuple[ThreadGroup, Expr]:
    """Declares the ids of a launch with a group for each of `rows`. Gives this one and its row."""
    groups, threads = tiling.rows_per_cta, tiling.threads
    cta = T.cta_id([T.ceildiv(rows, groups) * tiling.ctas])
    thread = T.thread_id([groups * threads])
    row = T.int64(cta // tiling.ctas) * groups + thread // threads
    return ThreadGroup(groups, threads, tiling.ctas, thread % threads, scalars), row


def count_rows(X: Buffer) -> Expr:
    """The product of all extents but the last."""
    return math.prod(X.shape[:-1], start=T.int64(1))


@T.meta_class
class RowPartition:
    """This thread's part of one row of arrays like X.

    Its tile of each chunk has `count` values: some vectors and, if the tiling is peeled, a place
    for one of the elements around them. Copies are each thread's own, since a group may be less
    than a warp or more than a CTA.
    """

    def __init__(self, X: Buffer, tiling: RowTiling, group: ThreadGroup, row: Expr) -> None:
        self.tiling, self.group, self.row, size = tiling, group, row, tiling.vector_size
        self.index = _unravel(row, X.shape[:-1])
        # Threads past the last row have nothing to move, but stay for their warp's shuffles.
        self.length = T.Select(row < count_rows(X), X.shape[-1], 0)
        self.head: Int = 0  # the elements before the first vector
        self.body = self.length  # the elements in vectors
        if tiling.peeled:
            self.head = T.min(T.int32(-row_offset(X, self.index) % size), self.length)
            self.body = (self.length - self.head) // size * size
        self.peeled_column = group.rank + T.Select(group.rank < self.head, 0, self.body)
        self.in_vectors = tiling.vectors * size
        self.count = self.in_vectors + tiling.peeled
        chunk_size = group.size * self.in_vectors
        self.chunks = 1 if tiling.one_chunk else T.ceildiv(X.shape[-1], chunk_size)

    def alloc(self, dtype: str = "float32") -> Buffer:
        """A tile for this thread's part of a chunk."""
        return T.alloc_local((self.count,), dtype)

    @T.inline
    def prefetch(self, X: Buffer) -> None:
        """Prefetches into L2 the row that the next CTA on this SM is likely to take."""
        distance = T.meta_var(self.tiling.prefetch_distance)
        if distance > 0:
            column: T.let = self.group.rank * self.in_vectors
            if self.row + distance < count_rows(X) and column < self.length:
                index = T.meta_var(_unravel(self.row + distance, X.shape[:-1]))
                T.ptx["prefetch.global.L2"](X.ptr_to([*index, column]))

    @T.inline
    def load(self, chunk: Int, *tiles_and_arrays: tuple[Buffer, Buffer], fill: float = 0.0) -> None:
        """Reads a chunk of each array, with `fill` past the row's end."""
        for values, X in T.static(tiles_and_arrays):
            stored = self.alloc(X.dtype)
            in_row = self._mask(chunk)
            Tx.copy(stored[: self.in_vectors], self._vectors(X, chunk), mask=in_row, other=fill)
            if self.tiling.peeled:
                stored[self.in_vectors] = X[self._peeled()] if self._has_peeled(chunk) else fill
            Tx.cast(values, stored)

    @T.inline
    def load_weights(self, chunk: Int, weights: Buffer, W: Buffer) -> None:
        """Reads a chunk's columns of the vector W. Those past its end get any values."""
        if self.tiling.peeled:
            # They are misaligned. A masked copy of them costs rms_norm 12% on an H200.
            size = T.meta_var(self.tiling.vector_size)
            for i in T.unroll(self.in_vectors):
                start: T.let = self.head + self._column(chunk, i // size)
                weights[i] = W[T.min(start, W.shape[0] - size) + i % size]
            weights[self.in_vectors] = W[T.min(self.peeled_column, W.shape[0] - 1)]
        else:
            self.load(chunk, (weights, W))

    @T.inline
    def store(self, chunk: Int, Y: Buffer, values: Buffer) -> None:
        """Writes a chunk."""
        stored = self.alloc(Y.dtype)
        Tx.cast(stored, values)
        Tx.copy(self._vectors(Y, chunk), stored[: self.in_vectors], mask=self._mask(chunk))
        if self.tiling.peeled and self._has_peeled(chunk):
            Y[self._peeled()] = stored[self.in_vectors]

    def _column(self, chunk: Int, vector: Int) -> Expr:
        """Where one of this thread's vectors starts, counted from the row's first vector."""
        position = (chunk * self.tiling.vectors + vector) * self.group.size + self.group.rank
        return position * self.tiling.vector_size

    def _mask(self, chunk: Int) -> Callable[[Expr], Expr]:
        return lambda i: self._column(chunk, i // self.tiling.vector_size) < self.body

    def _vectors(self, X: Buffer, chunk: Int) -> Buffer:
        size, stride = self.tiling.vector_size, X.strides[-1]
        start: Int = 0  # A vector of weights serves every row.
        if len(X.shape) > 1:
            # Even where it changes nothing, rounding shows the compiler that vectors are aligned.
            start = T.ceildiv(row_offset(X, self.index), size) * size
        start += self._column(chunk, 0) * T.int64(stride)
        vectors = S[(self.tiling.vectors, size) : (self.group.size * size * stride, stride)]
        return T.decl_buffer(
            (self.in_vectors,), X.dtype, X.data, elem_offset=start, layout=TileLayout(vectors)
        )

    def _has_peeled(self, chunk: Int) -> Expr:
        return T.And(chunk == 0, self.peeled_column < self.length)

    def _peeled(self) -> tuple[Expr, ...]:
        return (*self.index, self.peeled_column)


def dot(a: Buffer, b: Buffer) -> Expr:
    """The sum of the products of one thread's tiles, as a chain of fused multiply-adds."""
    total = T.float32(0)
    for i in range(a.shape[0]):
        total = T.fma(a[i], b[i], total)
    return total


def _unravel(row: Expr, extents: Sequence[Int]) -> list[Expr]:
    if len(extents) <= 1:
        return [row] * len(extents)
    return [*_unravel(row // extents[-1], extents[:-1]), row % extents[-1]]
