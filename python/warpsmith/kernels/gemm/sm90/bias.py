"""The bias of a tile's columns, in shared memory."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.parts.epilogue import TileWriter
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Expr, Int


@T.meta_class
class SharedBias:
    """Each warpgroup's copy, as float32. Reading it from global memory costs twice as much."""

    def __init__(self, pool: SMEMPool, writer: TileWriter, tiling: Tiling, thread: Expr) -> None:
        self.writer, self.warpgroup, self.thread = writer, thread // 128, thread % 128
        self.smem = pool.alloc((tiling.consumers, tiling.n), "float32", align=8)
        self.next = T.alloc_local((2,), "float32")

    def fetch(self, column: Int) -> None:
        """Starts loading that of the tile at this column, and leaves the last tile's in place."""
        for i in range(2):
            self.next[i] = self.writer.bias_at(column + 2 * self.thread + i)

    @T.inline
    def publish(self) -> None:
        """Replaces the last tile's with what has been fetched."""
        T.cuda.warpgroup_sync(1 + self.warpgroup)
        if 2 * self.thread < self.smem.shape[1]:
            self.smem.vstore([self.warpgroup, 2 * self.thread], self.next.vload([0], "float32x2"))
        T.cuda.warpgroup_sync(1 + self.warpgroup)

    def at(self, column: Int) -> Expr:
        """That of a column of the tile."""
        value: Expr = self.smem[self.warpgroup, column]
        return value
