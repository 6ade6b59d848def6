"""A consumer warpgroup: S = Q @ K.T, P = softmax(S) and O += P @ V, for 64 queries.

Two things keep the tensor cores busy during the softmax. A warpgroup issues one block's Q @ K.T and
the previous block's P @ V together, and takes the softmax of the first while the second runs; it
does so even where the two blocks belong to different tiles. And the warpgroups issue their MMAs in
rotation (ping-pong), so that one's exponentials overlap another's MMAs.
"""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.sm90.epilogue import Epilogue
from warpsmith.kernels.attention.sm90.scheduler import TileScheduler
from warpsmith.kernels.attention.sm90.softmax import OnlineSoftmax
from warpsmith.kernels.parts.fragments import PTX_TYPES, pack, registers
from warpsmith.kernels.parts.pipeline import PingPongBarrier, TmaPipeline
from warpsmith.kernels.parts.tma import SWIZZLE_COLUMNS
from warpsmith.lang.types import Bool, Buffer, Expr, Int


@T.meta_class
class Consumer:
    """One warpgroup's Q, S, P and O, all in registers."""

    def __init__(
        self,
        q: TmaPipeline,
        k: TmaPipeline,
        v: TmaPipeline,
        epilogue: Epilogue,
        scheduler: TileScheduler,
        scale: Expr,
    ) -> None:
        self.q, self.k, self.v, self.epilogue, self.scheduler = q, k, v, epilogue, scheduler
        self.warp_m, self.lane = epilogue.warp_m, epilogue.lane
        self.head_dim, self.dtype = q.boxes * SWIZZLE_COLUMNS, q.smem.dtype
        self.Q = T.alloc_local((self.head_dim // 4,), "uint32")
        self.S = T.alloc_local((k.rows // 2,), "float32")
        self.P = T.alloc_local((k.rows // 4,), "uint32")
        self.O = T.alloc_local((self.head_dim // 2,), "float32")
        # Named barrier 0 is the CTA's. Each warpgroup has one for ping-pong, and one for softmax.
        warpgroup, count = self.warp_m // 4, scheduler.tiling.consumers
        self.ping_pong = PingPongBarrier(warpgroup, count)
        self.softmax = OnlineSoftmax(self.S, scale, barrier=1 + count + warpgroup)

    @T.inline
    def run(self) -> None:
        """Computes all of this CTA's tiles."""
        wave = 0
        query, head, batch = self.scheduler.coordinates(wave)
        inverse_sum = T.alloc_local((2,), "float32")
        self.ping_pong.init()
        self.first_block(query, with_pv=False, accumulate=False)
        self.pack_p()
        while True:
            blocks = self.scheduler.kv_blocks(query)
            for block in range(blocks - 2, -1, -1, unroll=False):
                self.next_block(query, block, block < blocks - 2)
            self.softmax.finish(inverse_sum)
            wave += 1
            if not self.scheduler.has_tile(wave):
                break
            next_query, next_head, next_batch = self.scheduler.coordinates(wave)
            self.first_block(next_query, with_pv=True, accumulate=blocks > 1)
            self.wait_pv()
            self.pack_p()
            self.epilogue.store(self.O, inverse_sum, query, head, batch)
            query, head, batch = next_query, next_head, next_batch
        self.issue_pv(self.scheduler.kv_blocks(query) > 1)
        self.wait_pv()
        self.epilogue.store(self.O, inverse_sum, query, head, batch)
        self.epilogue.wait()
        self.ping_pong.drain()

    @T.inline
    def first_block(self, query: Int, with_pv: bool, accumulate: Bool) -> None:
        """The softmax of a tile's first block. `with_pv` overlaps the last tile's final P @ V."""
        self.load_q()
        self.mma(with_pv, accumulate)
        self.mask(query, self.scheduler.kv_blocks(query) - 1)
        self.softmax.first_block()

    @T.inline
    def next_block(self, query: Int, block: Int, accumulate: Bool) -> None:
        """The softmax of a later block, overlapped with the previous block's P @ V."""
        self.mma(True, accumulate)
        if self.scheduler.causal and self.k.rows < self.q.rows:  # The diagonal crosses two blocks.
            self.mask(query, block)
        self.softmax.next_block()
        # The assembler hoists a wgmma wait to the top of its basic block. A single wait before the
        # branch would so move above the exponentials, which would then overlap nothing.
        if self.softmax.needs_rescale:
            T.ptx.wgmma.wait_group.sync.aligned(0)
            self.softmax.rescale(self.O)
        self.wait_pv()
        self.pack_p()

    @T.inline
    def load_q(self) -> None:
        """Moves a tile of Q to registers, which frees its only stage for the next tile."""
        self.q.wait()
        row: T.let = 16 * self.warp_m + self.lane % 16
        # Swizzled by hand: with the addresses of the tile's own layout, three consumers spill.
        plain = T.decl_buffer(self.q.smem.shape, self.dtype, self.q.smem.ptr_to([0, 0, 0, 0]))
        for i in T.unroll(self.head_dim // 16):
            box, column = T.meta_var(divmod(16 * i, SWIZZLE_COLUMNS))
            unit = T.meta_var((column // 8 + self.lane // 16) ^ (self.lane % 8))
            src = plain.ptr_to([0, box, row, unit * 8])
            T.ptx.ldmatrix.sync.aligned.m8n8.x4.shared.b16(*registers(self.Q, 4 * i, 4), src)
        # An arrival does not order these reads before the TMA load that will overwrite the stage.
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.warp_sync()
        self.q.release(self.lane)

    @T.inline
    def mma(self, with_pv: bool, accumulate: Bool) -> None:
        """Computes S = Q @ K.T for the next block. With `with_pv`, P @ V is left in flight."""
        self.k.wait()
        self.ping_pong.wait()
        T.ptx.wgmma.fence.sync.aligned()
        for i in T.unroll(self.head_dim // 16):
            self.wgmma(self.S, self.Q, i, self.k.descriptor(0, 16 * i), i > 0, 0)
        T.ptx.wgmma.commit_group.sync.aligned()
        if with_pv:
            self.issue_pv(accumulate)
        self.ping_pong.arrive()
        T.ptx.wgmma.wait_group.sync.aligned(int(with_pv))
        self.k.release(self.lane)

    @T.inline
    def issue_pv(self, accumulate: Bool) -> None:
        """Starts O = P @ V with the next block of V, or O += P @ V if `accumulate`."""
        self.v.wait()
        T.ptx.wgmma.fence.sync.aligned()
        for i in T.unroll(self.v.rows // 16):
            self.wgmma(self.O, self.P, i, self.v.descriptor(16 * i, 0), accumulate or i > 0, 1)
        T.ptx.wgmma.commit_group.sync.aligned()

    @T.inline
    def wait_pv(self) -> None:
        """After this, O may be read and P overwritten."""
        T.ptx.wgmma.wait_group.sync.aligned(0)
        self.v.release(self.lane)

    @T.inline
    def mask(self, query: Int, block: Int) -> None:
        """Hides the keys that lie past the end of K or, if causal, after their query."""
        key: T.let = block * self.k.rows
        top: T.let = query + 16 * self.warp_m
        if self.scheduler.visible_keys(top) < key + self.k.rows:
            visible = T.alloc_local((2,), "int32")
            first_query, first_key = top + self.lane // 4, key + self.lane % 4 * 2
            for row in T.unroll(2):
                visible[row] = self.scheduler.visible_keys(first_query + 8 * row) - first_key
            self.softmax.mask(visible)

    @T.inline
    def pack_p(self) -> None:
        """Rounds the softmax's result into P. wgmma's A operand is laid out as its accumulator."""
        for i in T.unroll(self.P.shape[0]):
            pack(self.dtype, self.P[i], self.S[2 * i], self.S[2 * i + 1])

    @T.inline
    def wgmma(
        self, d: Buffer, a: Buffer, k_block: Int, b: Expr, accumulate: Bool, transpose_b: int
    ) -> None:
        """d = a @ b, or d += a @ b, over one block of 16 along the inner dimension."""
        count, ab = T.meta_var((d.shape[0], PTX_TYPES[self.dtype]))
        T.ptx[f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{ab}.{ab}"](
            *registers(d, 0, count), *registers(a, 4 * k_block, 4), b, accumulate, 1, 1, transpose_b
        )
