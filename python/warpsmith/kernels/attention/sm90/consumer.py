"""A consumer warpgroup: S = Q @ K.T, P = softmax(S) and O += P @ V, for 64 queries.

Two things keep the tensor cores busy during the softmax. A warpgroup issues one block's Q @ K.T and
the previous block's P @ V together, and takes the softmax of the first while the second runs; it
does so even where the two blocks belong to different tiles. And the warpgroups may issue their
MMAs in rotation (ping-pong), so that one's exponentials overlap another's MMAs.
"""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.block import Block
from warpsmith.kernels.attention.sm90.epilogue import Epilogue
from warpsmith.kernels.attention.sm90.loader import KeyLoader, QueryLoader, ValueLoader
from warpsmith.kernels.attention.sm90.softmax import OnlineSoftmax, alloc_rows
from warpsmith.kernels.attention.sm90.tile import Tile, TileQueue
from warpsmith.kernels.attention.sm90.tiling import Tiling, mma_columns
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.lang import PingPongBarrier
from warpsmith.lang.types import Bool, Expr, Int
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
        self.softmax = OnlineSoftmax(self.S, self.args.scores.factor, dtype, barrier)

    @T.inline
    def run(self) -> None:
        """Computes all of this CTA's tiles."""
        tile, done, inverse_sum = self.tile, Tile(self.args), alloc_rows(self.S)
        self.q_phase = 0
        self.queue.take(tile, self.tiles)
        if self.args.variant.packed and tile.blocks == 0:
            T.thread_return()
        if self.tiling.ping_pong:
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
        if self.tiling.ping_pong:
            self.ping_pong.drain()

    @T.inline
    def first_block(self, with_pv: bool, accumulate: Bool) -> None:
        """The softmax of a tile's first block, overlapped with the last tile's final P @ V."""
        self.q.pipeline.full.wait(self.warpgroup, self.q_phase)
        self.q_phase ^= 1
        if self.tiling.q_in_registers:
            Tx.wg.copy(self.Q, self.q.smem[self.warpgroup, :, 0 : self.columns])
            self.queries.release(self.warpgroup)
        k_stage = self.mma(with_pv, accumulate)
        block = self.block(0, k_stage, is_first=True)
        self.release_k(0, k_stage)
        block.transform(self.S)
        block.hide(self.S)
        self.softmax.first_block()

    @T.inline
    def next_block(self, step: Int) -> None:
        """The softmax of a later block, overlapped with the previous block's P @ V."""
        k_stage = self.mma(True, step > 1)
        block = self.block(step, k_stage, is_first=False)
        # A block with a mask is not tried, since it may be the first in which a row sees a key.
        is_masked = block.mod_crosses or block.band_crosses
        if is_masked:
            self.softmax.skip_try()
        else:
            block.transform(self.S)
            self.softmax.try_block()
        if self.softmax.overflowed:
            if not is_masked:
                self.issue_qk(k_stage)
                T.wgmma_wait()
            block.transform(self.S)
            block.hide(self.S)
            self.softmax.retake_block(self.O)
        self.release_k(step, k_stage)
        self.softmax.add_block()
        self.wait_pv()
        Tx.wg.cast(self.P, self.S)

    @T.func
    def mma(self, with_pv: bool, accumulate: Bool) -> Expr:
        """Computes S = Q @ K.T, and gives the stage of K. `with_pv`, P @ V is left in flight."""
        k_stage = self.keys.wait()
        if self.tiling.ping_pong:
            self.ping_pong.wait()
        self.issue_qk(k_stage)
        if with_pv:
            self.issue_pv(accumulate)
        if self.tiling.ping_pong:
            self.ping_pong.arrive()
        T.wgmma_wait(int(with_pv))
        return k_stage

    def block(self, step: Int, k_stage: Expr, is_first: bool) -> Block:
        """The block that a stage of K holds."""
        index, crossed = self.tile.last_block - step, False
        if self.args.mask_mod is not None:
            index, crossed = self.k.labels[k_stage, 0], T.bind(self.k.labels[k_stage, 1] != 0)
        return Block(self.tile, self.tiling, self.warpgroup, index, crossed, is_first)

    @T.inline
    def release_k(self, step: Int, k_stage: Expr) -> None:
        """Also releases Q after its last use, if the MMAs read it from shared memory."""
        self.keys.release(k_stage)
        if not self.tiling.q_in_registers and step == self.tile.blocks - 1:
            self.queries.release(self.warpgroup)

    @T.inline
    def issue_qk(self, k_stage: Expr) -> None:
        K = self.k.smem[k_stage, :, 0 : self.columns]
        Tx.wg.gemm_async(self.S, self.Q, K, assume_uniform=True)
        T.wgmma_commit()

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
