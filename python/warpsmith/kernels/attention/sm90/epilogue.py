"""The epilogue: from the output accumulators to global memory."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Buffer, Expr, Int


@T.meta_class
class Epilogue:
    """Each warp stores its 16 rows of a tile by TMA, through shared memory of its own."""

    def __init__(self, pool: SMEMPool, Out: Buffer, consumers: int, warpgroup: Expr, warp: Expr):
        self.Out, self.warpgroup, self.top = Out, warpgroup, 16 * warp
        self.smem = pool.alloc_mma((consumers, 64, Out.shape[3]), Out.dtype)

    @T.inline
    def store(self, O: Buffer, inverse_sum: Buffer, query: Int, head: Int, batch: Int) -> None:
        """Writes `O * inverse_sum` to the tile at (query, head, batch). TMA clips it to Out."""
        self.wait()
        T.cuda.warp_sync()
        rounded = T.alloc_cast_frag(O, self.Out.dtype)
        Tx.wg.mul(rounded, O, inverse_sum)
        Tx.wg.copy(self.smem[self.warpgroup], rounded)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.warp_sync()
        if T.cuda.elect_sync() != 0:
            row = query + 64 * self.warpgroup + self.top
            rows = self.smem[self.warpgroup, self.top : self.top + 16]
            Tx.copy_async(self.Out[batch, head, row : row + 16], rows)
            T.ptx.cp.async_.bulk.commit_group()
        # If the lanes met again only at the top of the loop over tiles, the assembler would take
        # that loop to diverge, and keep no descriptor in uniform registers.
        T.cuda.warp_sync()

    @T.inline
    def wait(self) -> None:
        """Blocks until TMA has read the previous tile from shared memory."""
        T.ptx.cp.async_.bulk.wait_group.read(0)
