"""The epilogue: from the output accumulators to global memory."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.parts.fragments import pack, registers
from warpsmith.kernels.parts.tma import SWIZZLE_COLUMNS, tma_store
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Buffer, Expr, Int


@T.meta_class
class Epilogue:
    """Each warp stores its 16 rows of a tile by TMA, through shared memory of its own.

    `warp_m` numbers the consumer warps from the top of the tile.
    """

    def __init__(
        self, pool: SMEMPool, O: Buffer, tensor_map: Expr, warps: int, warp_m: Expr, lane: Expr
    ) -> None:
        self.tensor_map, self.warp_m, self.lane = tensor_map, warp_m, lane
        shape = warps, O.shape[3] // SWIZZLE_COLUMNS, 16, SWIZZLE_COLUMNS
        self.smem = pool.alloc_mma(shape, O.dtype)

    @T.inline
    def store(self, acc: Buffer, row_scale: Buffer, query: Int, head: Int, batch: Int) -> None:
        """Writes `acc * row_scale` to the tile at (query, head, batch). TMA clips it to O."""
        warp_m, lane = T.meta_var((self.warp_m, self.lane))
        self.wait()
        T.cuda.warp_sync()
        for i in T.unroll(acc.shape[0] // 8):
            packed = T.alloc_local((4,), "uint32")
            for j in T.unroll(4):
                low, high = (acc[8 * i + 2 * j + k] * row_scale[j % 2] for k in range(2))
                pack(self.smem.dtype, packed[j], low, high)
            box, column = T.meta_var(divmod(16 * i, SWIZZLE_COLUMNS))
            dst = self.smem.ptr_to([warp_m, box, lane % 16, column + lane // 16 * 8])
            T.ptx.stmatrix.sync.aligned.m8n8.x4.shared.b16(dst, *registers(packed, 0, 4))
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.warp_sync()
        if T.cuda.elect_sync() != 0:
            for box in T.unroll(self.smem.shape[1]):
                src = self.smem.ptr_to([warp_m, box, 0, 0])
                corner = T.meta_var((box * SWIZZLE_COLUMNS, query + 16 * warp_m, head, batch))
                T.ptx[tma_store(4)](T.address_of(self.tensor_map), *corner, src)
            T.ptx.cp.async_.bulk.commit_group()

    @T.inline
    def wait(self) -> None:
        """Blocks until TMA has read the previous tile from shared memory."""
        T.ptx.cp.async_.bulk.wait_group.read(0)
