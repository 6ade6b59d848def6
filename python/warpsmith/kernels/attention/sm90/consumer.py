"""A consumer warpgroup: S = Q @ K.T, P = softmax(S) and O += P @ V, for 64 queries.

Two things keep the tensor cores busy during the softmax. A warpgroup issues one block's Q @ K.T and
the previous block's P @ V together, and takes the softmax of the first while the second runs; it
does so even where the two blocks belong to different tiles. And the warpgroups issue their MMAs in
rotation (ping-pong), so that one's exponentials overlap another's MMAs.
"""

from __future__ import annotations

import math

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.epilogue import Epilogue
from warpsmith.kernels.attention.sm90.loader import Loader
from warpsmith.kernels.attention.sm90.scheduler import TileScheduler
from warpsmith.kernels.attention.sm90.softmax import OnlineSoftmax, alloc_rows
from warpsmith.lang import PingPongBarrier
from warpsmith.lang.types import Bool, Buffer, Expr, Int
from warpsmith.layout import wgmma_fragment_layout


def _fragments(operand: str, columns: Int, dtype: str) -> Buffer:
    shape = 64, int(columns)
    return T.alloc_local(shape, dtype, layout=wgmma_fragment_layout(operand, shape, dtype))


@T.meta_class
class Consumer:
    """One warpgroup's Q, S, P and O, all in registers."""

    def __init__(
        self,
        q: Loader,
        k: Loader,
        v: Loader,
        epilogue: Epilogue,
        scheduler: TileScheduler,
        scale: Expr,
    ) -> None:
        self.q, self.k, self.v, self.epilogue, self.scheduler = q, k, v, epilogue, scheduler
        self.queries = q.pipeline.consumer()
        self.keys, self.values = k.pipeline.consumer(fence=False), v.pipeline.consumer(fence=False)
        self.Q = _fragments("A", q.smem.shape[2], q.smem.dtype)
        self.S = _fragments("D", k.rows, "float32")
        self.P = T.alloc_cast_frag(self.S, q.smem.dtype)
        self.O = _fragments("D", q.smem.shape[2], "float32")
        # Named barrier 0 is the CTA's. Each warpgroup has one for ping-pong, and one for softmax.
        warpgroup, count = epilogue.warpgroup, scheduler.tiling.consumers
        self.top = 64 * warpgroup
        self.ping_pong = PingPongBarrier(warpgroup, count)
        self.softmax = OnlineSoftmax(self.S, scale, barrier=1 + count + warpgroup)

    @T.inline
    def run(self) -> None:
        """Computes all of this CTA's tiles."""
        wave = 0
        query, head, batch = self.scheduler.coordinates(wave)
        inverse_sum = alloc_rows(self.S)
        self.ping_pong.init()
        self.first_block(query, None, False)
        Tx.wg.cast(self.P, self.S)
        while True:
            blocks = self.scheduler.kv_blocks(query)
            for block in range(blocks - 2, -1, -1, unroll=False):
                self.next_block(query, block, block < blocks - 2)
            self.softmax.finish(inverse_sum)
            wave += 1
            if not self.scheduler.has_tile(wave):
                break
            next_query, next_head, next_batch = self.scheduler.coordinates(wave)
            with self.values.acquire() as v:
                self.first_block(next_query, v.index, blocks > 1)
                T.wgmma_wait()
            Tx.wg.cast(self.P, self.S)
            self.epilogue.store(self.O, inverse_sum, query, head, batch)
            query, head, batch = next_query, next_head, next_batch
        with self.values.acquire() as v:
            self.issue_pv(v.index, self.scheduler.kv_blocks(query) > 1)
            T.wgmma_wait()
        self.epilogue.store(self.O, inverse_sum, query, head, batch)
        self.epilogue.wait()
        self.ping_pong.drain()

    @T.inline
    def first_block(self, query: Int, v_stage: Expr | None, accumulate: Bool) -> None:
        """The softmax of a tile's first block, overlapped with the last tile's final P @ V."""
        with self.queries.acquire():  # Q moves to registers, which frees its only stage.
            Tx.wg.copy(self.Q, self.q.smem[0, self.top : self.top + 64])
        self.mma(v_stage, accumulate)
        self.mask(query, self.scheduler.kv_blocks(query) - 1)
        self.softmax.first_block()

    @T.inline
    def next_block(self, query: Int, block: Int, accumulate: Bool) -> None:
        """The softmax of a later block, overlapped with the previous block's P @ V."""
        with self.values.acquire() as v:
            self.mma(v.index, accumulate)
            if self.scheduler.causal and self.k.rows < self.q.rows:  # The diagonal crosses two.
                self.mask(query, block)
            self.softmax.next_block()
            # A wait in each arm keeps the assembler from hoisting one above the exponentials.
            if self.softmax.needs_rescale:
                T.wgmma_wait()
                self.softmax.rescale(self.O)
            T.wgmma_wait()
        Tx.wg.cast(self.P, self.S)

    @T.inline
    def mma(self, v_stage: Expr | None, accumulate: Bool) -> None:
        """Computes S = Q @ K.T for the next block. With a stage of V, P @ V is left in flight."""
        with self.keys.acquire() as k:
            self.ping_pong.wait()
            Tx.wg.gemm_async(self.S, self.Q, self.k.smem[k.index])
            T.wgmma_commit()
            if v_stage is not None:
                self.issue_pv(v_stage, accumulate)
            self.ping_pong.arrive()
            T.wgmma_wait(int(v_stage is not None))

    @T.inline
    def issue_pv(self, stage: Expr, accumulate: Bool) -> None:
        """Starts O = P @ V, or O += P @ V if `accumulate`."""
        Tx.wg.gemm_async(self.O, self.P, self.v.smem[stage], transB=True, accum=accumulate)
        T.wgmma_commit()

    @T.inline
    def mask(self, query: Int, block: Int) -> None:
        """Hides the keys that lie past the end of K or, if causal, after their query."""
        key, top = block * self.k.rows, query + self.top
        visible = T.meta_var(self.scheduler.visible_keys)
        if visible(top + self.epilogue.top) < key + self.k.rows:
            # Counted from the thread's first column, each `j` is a constant.
            first = T.lane_id([32]) % 4 * 2
            end = alloc_rows(self.S, "int32")
            Tx.wg.fill(end, lambda i, _: visible(top + i) - key - first)
            Tx.wg.map(
                self.S,
                lambda s, j, end: T.Select(j < end, s, -math.inf),
                self.S,
                lambda _, j: j - first,
                end,
            )
