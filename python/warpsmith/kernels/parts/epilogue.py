"""From a tile of accumulators in registers to a matrix in global memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from warpsmith import T, Tx
from warpsmith.builder.primitives import Tile
from warpsmith.kernels.parts.operand import transposed
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Buffer, Expr, Int, Region

_Index = TypeVar("_Index")


class Fusion(NamedTuple):
    """Makes `function(alpha * row_scales * x * column_scales + bias, i, j)` of an accumulator x.

    What is None is left out, but the scales need an `alpha`. Each of them is a vector with one
    value, one for each row or column of a matrix, or one for each of all the matrices'.
    """

    alpha: Expr | None = None
    row_scales: Buffer | None = None
    column_scales: Buffer | None = None
    bias: Buffer | None = None
    function: Callable[[Expr, Expr, Expr], Expr] | None = None

    def after_scales(self, x: Expr, i: Int, j: Int) -> Expr:
        """The element (i, j) of the result, from its scaled accumulator."""
        if self.bias is not None:
            x = x + T.float32(self.bias[j])
        return x if self.function is None else self.function(x, T.int32(i), T.int32(j))


@T.meta_class
class TileWriter:
    """Finishes tiles of C, which is a matrix or a stack of them, and stores them.

    `aligned` says that C is row-major, with rows of whole 16-byte units, and `is_swapped` that it
    is the transpose of the result that `fusion` describes. The methods take a warp's tile, in the
    layout of `mma_accumulator`, and its corner in the matrix that `select` has chosen.
    """

    def __init__(self, C: Buffer, aligned: bool, fusion: Fusion, is_swapped: bool = False) -> None:
        self.C, self.aligned, self.fusion, self.is_swapped = C, aligned, fusion, is_swapped
        # The number of the matrix, and its indices.
        self._place = [materialize(T.int32(0)) for _ in C.shape[1:] if len(C.shape) > 2]

    @property
    def matrix(self) -> list[Int]:
        """The leading indices of C."""
        return list(self._place[1:])

    def select(self, batch: Int, indices: Sequence[Expr]) -> None:
        """Goes to the matrix of C that has this number and these indices."""
        if indices:
            for scalar, value in zip(self._place, (batch, *indices), strict=True):
                T.store(scalar, value)

    def region(self, row: Int, rows: int, column: Int, columns: int) -> Region:
        """A part of that matrix. If C is swapped, it is a part of the matrix's transpose."""
        spans = slice(row, row + rows), slice(column, column + columns)
        C = transposed(self.C) if self.is_swapped else self.C
        region: Region = C[(*self.matrix, *self._in_result(*spans))]
        return region

    def load_tensor_scale(self) -> None:
        """Reads the factor that all of C shares. Call it early, to hide the loads' latency."""
        if (factor := self.fusion.alpha) is not None:
            for scales in self.fusion.row_scales, self.fusion.column_scales:
                if scales is not None:
                    factor = factor * T.Select(scales.shape[0] == 1, scales[0], 1.0)
            self.tensor_scale = materialize(factor)

    def prefetch(self, row: Int, column: Int, thread: Expr) -> None:
        """Prefetches into L1 the scales and the bias of up to 256 rows and columns from these."""
        (i, j), fusion = self._in_result(row, column), self.fusion
        for vector, index in (fusion.row_scales, i), (fusion.column_scales, j), (fusion.bias, j):
            if vector is not None:
                # Lanes' prefetches are not merged, and many of one address cost microseconds.
                at = index + 8 * thread
                wanted = T.And(thread < 32, T.And(at < vector.shape[0], vector.shape[0] > 1))
                T.evaluate(T.ptx["prefetch.global.L1"](vector.ptr_to([at]), pred=wanted))

    def apply(
        self, acc: Tile, row: Int, column: Int, bias: Callable[[Expr, Expr], Expr] | None = None
    ) -> None:
        """Turns the accumulators into the float32 values of C, in place.

        If the caller has a copy of the bias, `bias` gives that of each element of the tile.
        """
        fusion = self.fusion

        def at(i: Expr, j: Expr) -> tuple[Int, Int]:
            return self._in_result(row + i, column + j)

        if fusion.alpha is not None:
            self._scale(acc, row, column)
        if fusion.bias is not None:
            Tx.warp.add(acc, acc, bias or (lambda i, j: self.bias_at(at(i, j)[1])))
        if fusion.function is not None:
            indices = lambda i, j: at(i, j)[0], lambda i, j: at(i, j)[1]
            Tx.warp.map(acc, fusion.function, acc, *indices)

    def bias_at(self, j: Int) -> Expr:
        """The bias of a column of the result, which may lie past its edge."""
        assert self.fusion.bias is not None
        return T.float32(_clamped(self.fusion.bias, j))

    def _in_result(self, row: _Index, column: _Index) -> tuple[_Index, _Index]:
        return (column, row) if self.is_swapped else (row, column)

    @T.inline
    def _scale(self, acc: Tile, row: Int, column: Int) -> None:
        """The order of the products is the same in a swapped tile, and so are their bits."""
        rows, columns = self.fusion.row_scales, self.fusion.column_scales
        if columns is not None and columns.shape[0] > 1:
            Tx.warp.mul(acc, acc, lambda i, j: self._scale_at(columns, 1, row + i, column + j))
        if rows is not None and rows.shape[0] > 1:
            Tx.warp.mul(
                acc,
                acc,
                lambda i, j: self.tensor_scale * self._scale_at(rows, 0, row + i, column + j),
            )
        else:
            Tx.warp.mul(acc, acc, self.tensor_scale)

    def _scale_at(self, scales: Buffer, axis: int, row: Int, column: Int) -> Expr:
        index, extent = (
            self._in_result(row, column)[axis],
            self._in_result(*self.C.shape[-2:])[axis],
        )
        if self.matrix:
            index = index + T.Select(scales.shape[0] > extent, self._place[0] * extent, 0)
        return _clamped(scales, index)

    @T.inline
    def store(self, acc: Buffer, row: Int, column: Int, width: Int | None = None) -> None:
        """Stores a tile straight from registers, leaving out what is past C or its `width`."""
        # A masked Tx.copy tests every address for itself: for 16 x 256 elements that made a kernel
        # of 10,800 instructions, against 1,700.
        n: T.let = self.C.shape[-1] if width is None else T.min(self.C.shape[-1], column + width)
        m, dtype, lane = self.C.shape[-2], self.C.dtype, T.cuda.thread_rank() % 32
        values = acc.local(acc.shape[0] // 16, acc.shape[1] // 8, 2, 2)
        for eighth in T.unroll(acc.shape[0] // 8):
            y: T.let = row + 8 * eighth + lane // 4
            if y < m:
                for j in T.unroll(acc.shape[1] // 8):
                    x: T.let = 2 * (column // 2 + 4 * j + lane % 4)  # provably even
                    pair = T.cast(
                        T.vector(*(values[eighth // 2, j, eighth % 2, i] for i in range(2))),
                        f"{dtype}x2",
                    )
                    if x < n:
                        if self.aligned:
                            self.C.vstore([*self.matrix, y, x], pair)
                        else:
                            self.C[(*self.matrix, y, x)] = pair[0]
                            if x + 1 < n:
                                self.C[(*self.matrix, y, x + 1)] = pair[1]


def _clamped(vector: Buffer, index: Int) -> Expr:
    """A tile may reach past the edge of C, where the vector has no elements."""
    element: Expr = vector[T.min(index, vector.shape[0] - 1)]
    return element
