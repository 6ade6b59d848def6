"""A consumer warpgroup: S = Q @ K.T, P = softmax(S) and O += P @ V, for 64 queries.

Two things keep the tensor cores busy during the softmax. A warpgroup issues one block's Q @ K.T and
the previous block's P @ V together, and takes the softmax of the first while the second runs; it
does so even where the two blocks belong to different tiles. And the warpgroups issue their MMAs in
rotation (ping-pong), so that one's exponentials overlap another's MMAs.
"""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.epilogue import Epilogue
from warpsmith.kernels.attention.sm90.loader import KeyLoader, QueryLoader, ValueLoader
from warpsmith.kernels.attention.sm90.masking import hide_band, hide_by_mask_mod, transform
from warpsmith.kernels.attention.sm90.softmax import OnlineSoftmax, alloc_rows
from warpsmith.kernels.attention.sm90.tile import Tile, TileQueue
from warpsmith.kernels.attention.sm90.tiling import Tiling, mma_columns
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.lang import PingPongBarrier
from warpsmith.lang.types import Bool, Int
from warpsmith.layout import wgmma_fragment_layout


@T.meta_class
class Consumer:
    """One warpgroup's S, P and O, in registers."""

    def __init__(
        self,
        tiling: Tiling,
        queue: TileQueue,
        loaders: tuple[QueryLoader, KeyLoader, ValueLoader],
        epilogue: Epilogue,
    ) -> None:
        self.tiling, self.queue, self.epilogue, self.args = tiling, queue, epilogue, queue.args
        self.q, self.k, self.v = loaders
        self.tiles = queue.pipeline.consumer()
        self.queries = self.q.pipeline.consumer(fence=tiling.q_in_registers)
        self.keys, self.values = (x.pipeline.consumer(fence=False) for x in (self.k, self.v))
        self.tile, self.q_phase = Tile(self.args), T.local_scalar("int32")
        self.warpgroup = T.bind(epilogue.consumer)
        self.v_stage = T.local_scalar("int32")
        self.columns, dtype = mma_columns(int(self.args.head_dim)), self.args.dtype
        if tiling.q_in_registers:
            shape = 64, self.columns
            self.Q = T.alloc_local(shape, dtype, layout=wgmma_fragment_layout("A", shape, dtype))
        else:
            self.Q = self.q.smem[self.warpgroup, :, 0 : self.columns]
        self.S = wgmma_accumulator(64, tiling.tile_n)
        self.P = T.alloc_cast_frag(self.S, dtype)
        self.O = wgmma_accumulator(64, self.columns)
        # Named barrier 0 is the CTA's. Each warpgroup has one for ping-pong, and one for softmax.
        self.ping_pong = PingPongBarrier(self.warpgroup, tiling.consumers)
        barrier = 1 + tiling.consumers + self.warpgroup
        self.softmax = OnlineSoftmax(self.S, self.args.scores.factor, barrier)

    @T.inline
    def run(self) -> None:
        """Computes all of this CTA's tiles."""
        tile, done, inverse_sum = self.tile, Tile(self.args), alloc_rows(self.S)
        self.q_phase = 0
        self.queue.take(tile, self.tiles)
        if self.args.variant.packed and tile.blocks == 0:
            T.thread_return()
        self.ping_pong.init()
        self.first_block(False, False)
        Tx.wg.cast(self.P, self.S)
        while True:
            for step in range(1, tile.blocks, unroll=False):
                self.next_block(step)
            self.softmax.finish(inverse_sum)
            if self.args.variant.lse:
                self.epilogue.store_lse(self.softmax.log_sum_exp(), tile)
            done.assign(tile)
            self.queue.take(tile, self.tiles)
            if tile.blocks == 0:
                break
            self.first_block(True, done.blocks > 1)
            self.wait_pv()
            Tx.wg.cast(self.P, self.S)
            self.epilogue.store(self.O, inverse_sum, done)
        self.issue_pv(done.blocks > 1)
        self.wait_pv()
        self.epilogue.store(self.O, inverse_sum, done)
        self.epilogue.wait()
        self.ping_pong.drain()

    @T.inline
    def first_block(self, with_pv: bool, accumulate: Bool) -> None:
        """The softmax of a tile's first block, overlapped with the last tile's final P @ V."""
        self.q.pipeline.full.wait(self.warpgroup, self.q_phase)
        self.q_phase ^= 1
        if self.tiling.q_in_registers:
            Tx.wg.copy(self.Q, self.q.smem[self.warpgroup, :, 0 : self.columns])
            self.queries.release(self.warpgroup)
        self.scores(0, with_pv, accumulate, may_cross=True)
        self.softmax.first_block()

    @T.inline
    def next_block(self, step: Int) -> None:
        """The softmax of a later block, overlapped with the previous block's P @ V."""
        self.scores(step, True, step > 1, self._band_crosses_later_blocks())
        self.softmax.next_block()
        # A wait in each arm keeps the assembler from hoisting one above the exponentials.
        if self.softmax.needs_rescale:
            T.wgmma_wait()
            self.softmax.rescale(self.O)
        self.wait_pv()
        Tx.wg.cast(self.P, self.S)

    @T.inline
    def scores(self, step: Int, with_pv: bool, accumulate: Bool, may_cross: bool) -> None:
        """Computes S for a tile's next block. `with_pv`, P @ V is left in flight."""
        tile, has_mask_mod = self.tile, T.meta_var(self.args.mask_mod is not None)
        block, crossed = tile.last_block - step, 0
        with self.keys.acquire() as k:
            self.ping_pong.wait()
            Tx.wg.gemm_async(self.S, self.Q, self.k.smem[k.index, :, 0 : self.columns])
            T.wgmma_commit()
            if with_pv:
                self.issue_pv(accumulate)
            self.ping_pong.arrive()
            if has_mask_mod:
                block, crossed = self.k.labels[k.index, 0], self.k.labels[k.index, 1]
            T.wgmma_wait(int(with_pv))
        if not self.tiling.q_in_registers and step == tile.blocks - 1:
            self.queries.release(self.warpgroup)
        head, query = tile.part(self.tiling, self.warpgroup)
        key = block * self.tiling.tile_n
        if not self.args.scores.is_identity:
            transform(self.S, tile, head, query, key)
        if has_mask_mod and crossed != 0:
            hide_by_mask_mod(self.S, tile, head, query, key)
        top = query + 16 * self.epilogue.warp
        if may_cross and tile.sequence.mask.crosses(top, 16, key, self.tiling.tile_n):
            hide_band(self.S, tile, query, key)

    @T.inline
    def issue_pv(self, accumulate: Bool) -> None:
        """Starts O = P @ V with the next block of V, or O += P @ V if `accumulate`."""
        # A scoped stage would wait for V before Q @ K.T is issued, which costs 3%.
        self.v_stage = self.values.wait()
        V = self.v.smem[self.v_stage, :, 0 : self.columns]
        Tx.wg.gemm_async(self.O, self.P, V, transB=True, accum=accumulate)
        T.wgmma_commit()

    @T.inline
    def wait_pv(self) -> None:
        """After this, O may be read and P overwritten."""
        T.wgmma_wait()
        self.values.release(self.v_stage)

    def _band_crosses_later_blocks(self) -> bool:
        variant, tiling = self.args.variant, self.tiling
        is_aligned = (
            variant.causal and not variant.bottom_right and tiling.tile_n % tiling.tile_m == 0
        )
        return variant.window_left or (variant.bounded_right and not is_aligned)
