"""The epilogue: from an accumulator in tensor memory to C."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.gemm.sm100.tiling import CTA_M
from warpsmith.kernels.parts.epilogue import TileWriter
from warpsmith.kernels.parts.fragments import warp_rows
from warpsmith.kernels.parts.tma import swizzle_elements
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Bool, Buffer, Expr, Int

_BARRIER = 1


@T.meta_class
class Epilogue:
    """Lets the CTA's first warpgroup store a tile, in subtiles that are 128 bytes wide.

    If TMA can address C, they go through two stages of shared memory.
    """

    def __init__(self, pool: SMEMPool, writer: TileWriter, tile_n: int) -> None:
        self.writer, self.tile_n, self.dtype = writer, tile_n, writer.C.dtype
        self.columns = swizzle_elements(self.dtype)
        if writer.aligned:
            self.smem = pool.alloc_mma((2, CTA_M, self.columns), self.dtype)

    @T.inline
    def store(self, tmem: Buffer, row: Int, column: Int, warp: Expr, lane: Expr) -> None:
        """Stores the tile of C at (row, column). Afterwards `tmem` may be overwritten."""
        for subtile in range(self.tile_n // self.columns, unroll=False):
            x: T.let = subtile * self.columns
            acc = T.alloc_tcgen05_ldst_frag("16x256b", (CTA_M, self.columns), "float32")
            Tx.wg.copy_async(acc, tmem[:, x : x + self.columns])
            T.ptx.tcgen05.wait__ld.sync.aligned()
            # This shape gives a warp its 32 rows as mma.sync would.
            rows = warp_rows(acc)
            self.writer.apply(rows, row + 32 * warp, column + x)
            if self.writer.aligned:
                self._tma_store(acc, subtile % 2, row, column + x, warp == 0 and lane == 0)
            else:
                self.writer.store(rows, row + 32 * warp, column + x)

    @T.inline
    def _tma_store(self, acc: Buffer, stage: Int, row: Int, column: Int, is_issuer: Bool) -> None:
        rounded = T.alloc_cast_frag(acc, self.dtype)
        Tx.wg.cast(rounded, acc)
        T.ptx.cp.async_.bulk.wait_group.read(1)
        T.cuda.warpgroup_sync(_BARRIER)
        Tx.wg.copy(self.smem[stage], rounded)
        T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.warpgroup_sync(_BARRIER)
        if is_issuer:
            box = self.writer.region(row, CTA_M, column, self.columns)
            Tx.copy_async(box, self.smem[stage], dispatch="tma_explicit")
            T.ptx.cp.async_.bulk.commit_group()

    @T.inline
    def finish(self) -> None:
        """Waits for the last stores, which read shared memory."""
        if self.writer.aligned:
            T.ptx.cp.async_.bulk.wait_group(0)
