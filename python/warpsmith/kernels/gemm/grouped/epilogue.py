"""The epilogue of the grouped kernel. TMA cannot stop at a group's last row, so threads store."""

from __future__ import annotations

import numpy as np

from warpsmith import T, Tx
from warpsmith.kernels.gemm.grouped.scheduler import Work
from warpsmith.kernels.gemm.grouped.tiling import BOX
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.kernels.parts.operand import transposed
from warpsmith.lang.types import Buffer, Expr, Int


@T.meta_class
class GroupEpilogue:
    """Takes a consumer's tile of C.T to C, a matrix or one for each group, in square boxes.

    Each goes through `boxes[consumer]` in shared memory, which transposes it. With
    `tiling.overlap_epilogue`, one is stored during each of the next tile's first K-tiles.
    """

    def __init__(
        self, C: Buffer, aligned: bool, boxes: Buffer, tiling: Tiling, consumer: Expr
    ) -> None:
        self.C, self.box, self.tiling, self.consumer = C, boxes.sub[consumer], tiling, consumer
        self.unit = 16 // np.dtype(C.dtype).itemsize if aligned else 1  # which divides n
        self.rounded = wgmma_accumulator(BOX, tiling.n, C.dtype)
        self.group, self.row, self.rows, self.column = (T.local_scalar("int32") for _ in range(4))
        self.rows = 0

    def take(self, acc: Buffer) -> None:
        """Rounds the accumulators of a finished tile, which may be narrower than the widest."""
        Tx.wg.cast(self.rounded[:, : acc.shape[1]], acc)

    def store(self, work: Work) -> None:
        """Stores the tile that is in `rounded`, now or later."""
        self.group, self.row, self.rows = work.group, work.row, work.rows
        self.column = work.column + BOX * self.consumer
        if not self.tiling.overlap_epilogue:
            self.finish()

    @T.inline
    def during_mainloop(self, k_tile: Int, k_tiles: Int) -> None:
        """Called for each K-tile of the next tile, while its MMAs are in flight."""
        if self.tiling.overlap_epilogue and BOX * k_tile < self.rows:
            self._store_rows(
                BOX * k_tile, BOX * (k_tile + 1) if k_tile + 1 < k_tiles else self.rows
            )

    def finish(self) -> None:
        """Stores the whole tile that is held, if there is one."""
        self._store_rows(0, self.rows)
        self.rows = 0

    @T.inline
    def _store_rows(self, first: Int, end: Int) -> None:
        for top in range(first, end, BOX, unroll=False):
            T.cuda.warpgroup_sync(1 + self.consumer)
            for held in T.unroll(self.tiling.n // BOX):
                if top == BOX * held:
                    Tx.wg.copy(transposed(self.box), self.rounded[:, BOX * held : BOX * held + BOX])
            T.cuda.warpgroup_sync(1 + self.consumer)
            self._write_box(T.bind(self.row + top), T.bind(self.rows - top))

    def _write_box(self, row: Expr, rows: Expr) -> None:
        matrix = (self.group,) if len(self.C.shape) == 3 else ()
        column = self.column // BOX * BOX  # The copy then knows that it is aligned.
        columns = self.C.shape[-1] - column
        Tx.wg.copy(
            self.C[(*matrix, slice(row, row + BOX), slice(column, column + BOX))],
            self.box,
            mask=lambda i, j: T.And(i < rows, j // self.unit * self.unit < columns),
        )
