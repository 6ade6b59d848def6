"""From a tile of accumulators in registers to a matrix in global memory."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.builder.primitives import Tile
from warpsmith.kernels.parts.scalars import materialize
from warpsmith.lang.types import Buffer, Expr, Int


@T.meta_class
class TileWriter:
    """Writes C = alpha * row_scales * accumulators * column_scales.

    Each array of scales has one value, or one for each row or column. `alpha` is None if nothing
    is scaled. `aligned` says that C is row-major, with rows of whole 16-byte units. The methods
    take a warp's tile in the layout of `mma_accumulator`, and its corner in C.
    """

    def __init__(
        self,
        C: Buffer,
        aligned: bool,
        alpha: Expr | None,
        row_scales: Buffer | None,
        column_scales: Buffer | None,
    ) -> None:
        self.C, self.aligned, self.alpha = C, aligned, alpha
        self.row_scales, self.column_scales = row_scales, column_scales

    def load_tensor_scale(self) -> None:
        """Reads the factor that all of C shares. Call it early, to hide the loads' latency."""
        if (factor := self.alpha) is not None:
            for scales in self.row_scales, self.column_scales:
                if scales is not None:
                    factor = factor * T.Select(scales.shape[0] == 1, scales[0], 1.0)
            self.tensor_scale = materialize(factor)

    def prefetch(self, row: Int, column: Int) -> None:
        """Prefetches the scales of a row and a column into L1, ahead of `apply`."""
        for scales, index in (self.row_scales, row), (self.column_scales, column):
            if scales is not None:
                T.evaluate(T.ptx["prefetch.global.L1"](T.address_of(_clamped(scales, index))))

    def apply(self, acc: Tile, row: Int, column: Int) -> None:
        """Turns the accumulators into the float32 values of C, in place."""
        if self.alpha is not None:
            self._scale(acc, row, column)

    @T.inline
    def _scale(self, acc: Tile, row: Int, column: Int) -> None:
        rows, columns = self.row_scales, self.column_scales
        if columns is not None and columns.shape[0] > 1:
            Tx.warp.mul(acc, acc, lambda i, j: _clamped(columns, column + j))
        if rows is not None and rows.shape[0] > 1:
            Tx.warp.mul(acc, acc, lambda i, j: self.tensor_scale * _clamped(rows, row + i))
        else:
            Tx.warp.mul(acc, acc, self.tensor_scale)

    @T.inline
    def store(self, acc: Buffer, row: Int, column: Int) -> None:
        """Stores a tile straight from registers, leaving out what lies outside C."""
        # A masked Tx.copy tests every address for itself: for 16 x 256 elements that made a kernel
        # of 10,800 instructions, against 1,700.
        (m, n), dtype, lane = self.C.shape, self.C.dtype, T.cuda.thread_rank() % 32
        values = acc.local(acc.shape[0] // 16, acc.shape[1] // 8, 2, 2)
        for eighth in T.unroll(acc.shape[0] // 8):
            y: T.let = row + 8 * eighth + lane // 4
            if y < m:
                for j in T.unroll(acc.shape[1] // 8):
                    x: T.let = column + 8 * j + lane % 4 * 2
                    pair = T.cast(
                        T.vector(*(values[eighth // 2, j, eighth % 2, i] for i in range(2))),
                        f"{dtype}x2",
                    )
                    if x < n:
                        if self.aligned:
                            self.C.vstore([y, x], pair)
                        else:
                            self.C[y, x] = pair[0]
                            if x + 1 < n:
                                self.C[y, x + 1] = pair[1]


def _clamped(vector: Buffer, index: Int) -> Expr:
    """A tile may reach past the edge of C, where the vector has no elements."""
    element: Expr = vector[T.min(index, vector.shape[0] - 1)]
    return element
