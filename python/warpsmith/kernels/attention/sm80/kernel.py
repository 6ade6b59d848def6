"""The attention kernel of cp.async and mma.sync, which runs on sm_80 and everything later.

With many queries, the warps of a CTA divide its rows. With few, they divide each block of keys, and
the keys of a request may be split over CTAs too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.query_blocks import QueryBlocks
from warpsmith.kernels.attention.sm80.accumulator import Accumulator
from warpsmith.kernels.attention.sm80.config import TRAILER, Spec
from warpsmith.kernels.attention.sm80.cta import from_first_warp, wait_for_inputs
from warpsmith.kernels.attention.sm80.keys import KeyArrays, KeyPipeline
from warpsmith.kernels.attention.sm80.partials import MergedRow, log_sum_exp
from warpsmith.kernels.attention.sm80.queries import QueryTile, in_vectors
from warpsmith.kernels.attention.sm80.split import Split
from warpsmith.lang import FlashAttentionLPTScheduler
from warpsmith.lang.types import Buffer, Expr, Int

# Heads go in groups of so many waves of CTAs. Fewer would start a group's longest tiles too late,
# and more would push its keys out of L2.
GROUP_WAVES = 3


class Problem(NamedTuple):
    """A call's arrays, as the host has prepared them."""

    spec: Spec
    args: AttentionArgs
    Q: Buffer
    Out: Buffer
    Lse: Buffer | None
    arrays: KeyArrays
    tiles: Expr  # of the longest sequence, for each pack of heads


@T.meta_class
class Worker:
    """A CTA's shared memory and registers, with which it computes one tile after another."""

    def __init__(self, problem: Problem) -> None:
        spec, args, self.Q, self.Out, self.Lse, arrays, _ = problem
        self.spec = spec
        T.launch_options(programmatic=spec.programmatic, min_blocks_per_sm=spec.tiling.ctas_per_sm)
        T.attr({"rolled_while_loops": True})
        self.thread = T.thread_id([32 * spec.tiling.warps])
        pool = T.SMEMPool()
        self.Qs = pool.alloc_mma((spec.tiling.tile_m, spec.shared_dim), spec.dtype)
        self.keys = KeyPipeline(spec, arrays, pool, self.thread)
        self.message = pool.alloc((3,), "int32")
        if spec.merges:
            pool.move_base_to(0)
            shape = (spec.tiling.warps_n, spec.tiling.tile_m, spec.mma_dim + TRAILER)
            self.Partials = pool.alloc(shape, "float32", align=16)
        pool.commit(spec.dynamic_bytes)
        self.acc = Accumulator(spec, args.scores, T.warp_id([spec.tiling.warps]))

    @T.inline
    def start(self) -> None:
        """Waits for the previous kernel, if the lengths may come from that. Else `attend` does."""
        if self.spec.variant.device_lengths:
            wait_for_inputs(self.spec)

    @T.inline
    def attend(self, tile: QueryTile, first: Int, end: Int) -> None:
        """Accumulates a tile over the blocks of keys from `first` to `end`."""
        keys, acc = self.keys, self.acc
        if self.spec.programmatic and not self.spec.variant.device_lengths:
            keys.prefetch(tile, first, end)
            wait_for_inputs(self.spec)
        keys.start(tile, first, end)
        tile.load(self.Qs, self.Q)
        keys.fill(tile)
        acc.clear()
        while keys.has_block:
            keys.wait_for_k(tile)
            acc.multiply_keys(self.Qs, keys.Ks, keys.stage)
            keys.wait_for_v(tile)
            acc.modify(tile, keys.key, keys.is_crossed(tile))
            acc.softmax()
            acc.multiply_values(keys.Vs, keys.stage)
            keys.advance(tile)
        keys.drain()
        acc.finish()

    @T.inline
    def merge(self, tile: QueryTile, store: Callable[[MergedRow, Expr], None]) -> None:
        """Merges the results of the warps that share rows, and calls `store(merged, row)`."""
        tiling = self.spec.tiling
        self.acc.store_partials(self.Partials)
        T.cuda.cta_sync()
        for row in range(self.acc.warp, tile.rows, tiling.warps, unroll=False):
            merged = MergedRow(self.spec, self.acc.scores.factor)
            merged.add(self.Partials.sub[:, row], tiling.warps_n)
            store(merged, row)

    def store_row(self, tile: QueryTile, merged: MergedRow, row: Expr) -> None:
        merged.store_result(self.Out, self.Lse, (tile.sequence.entry, *tile.position(row)))

    @T.inline
    def store(self, tile: QueryTile) -> None:
        """Writes this warp's rows of the results."""
        acc, Lse = self.acc, self.Lse
        acc.normalize(self.Qs)
        tile.store(self.Out, self.Qs, acc.top)
        if Lse is not None:
            Tx.warp.map(acc.total, log_sum_exp, acc.peak, acc.total, acc.scores.factor)
            Tx.warp.copy(
                Lse.view(*Lse.shape, 1)[tile.sequence.entry],
                acc.total,
                dst_rows=lambda i: tile.position(acc.top + i),
                mask=lambda i, j: tile.exists(acc.top + i),
            )


@T.inline
def launch_whole(problem: Problem) -> None:
    """One CTA for each tile. The last tiles of a head, which see the most keys, start first."""
    spec, args = problem.spec, problem.args
    packs: T.let = args.heads // spec.pack
    blocks = QueryBlocks(args, spec.tile_queries) if spec.variant.packed else None
    entries, tiles = (
        (args.batches, problem.tiles) if blocks is None else (1, T.max(blocks.count, 1))
    )
    groups: T.let = T.max(entries * packs * tiles // (GROUP_WAVES * spec.resident_ctas), 1)
    together: T.let = T.max(T.ceildiv(entries * packs, groups), 1)
    with T.launch("sm80"):
        cta = T.cta_id([entries * packs * tiles])
        worker = Worker(problem)
        order = FlashAttentionLPTScheduler("order", entries, packs, tiles, together)
        order.init(cta)
        worker.start()
        batch, index = order.batch_idx, order.m_block_idx
        if blocks is not None:
            (sequences,) = from_first_warp(
                lambda: (args.count_sequences(),), worker.message.sub[:1], worker.thread
            )
            if worker.acc.warp == 0:
                args.clear_unused(problem.Out, problem.Lse, sequences, cta, packs * tiles)
            if sequences == 0:
                return
            batch = blocks.batch_of(index, sequences)
            index -= blocks.first(batch)
            if index < 0:
                return
        tile = QueryTile(spec, args, batch, order.head_idx, index)
        worker.attend(tile, *tile.key_blocks())
        if spec.merges:
            worker.merge(tile, functools.partial(worker.store_row, tile))
        else:
            worker.store(tile)


@T.inline
def launch_split(problem: Problem) -> None:
    """CTAs that divide all requests' keys evenly, and a second launch that combines their parts."""
    split = Split(problem.spec, problem.args, problem.tiles)
    with T.launch("split"):
        column, share = T.cta_id([split.columns, split.shares])
        worker = Worker(problem)
        worker.start()

        @T.inline
        def attend(tile: QueryTile, first: Int, end: Int, part: Expr) -> None:
            @T.inline
            def store(merged: MergedRow, row: Expr) -> None:
                if part < 0:
                    worker.store_row(tile, merged, row)
                else:
                    merged.store_partial(split.Partials.sub[column, row, part])

            worker.attend(tile, first, end)
            worker.merge(tile, store)

        split.run(column, share, worker.thread, worker.message, attend)
    split.combine(problem.Out, problem.Lse)


@T.jit
def sm80_attention(
    q: T.handle,
    k: T.handle,
    v: T.handle,
    scale: T.float64,
    softcap: T.Optional(T.float64),
    window_left: T.Optional(T.float64),
    window_right: T.Optional(T.float64),
    kv_lengths: T.Optional(T.handle),
    cu_seqlens_q: T.Optional(T.handle),
    cu_seqlens_k: T.Optional(T.handle),
    page_table: T.Optional(T.handle),
    out: T.handle,
    lse: T.Optional(T.handle),
    *,
    spec: T.constexpr,
) -> None:
    numbers = scale, softcap, window_left, window_right
    lengths = kv_lengths, cu_seqlens_q, cu_seqlens_k
    args = AttentionArgs(
        spec.variant, spec.dtype, spec.head_dim, (q, k, v), numbers, lengths, page_table
    )
    Q, Out = in_vectors(args.Q), in_vectors(args.match(out, args.Q.shape))
    Lse = None if lse is None else args.match_lse(lse)
    assert args.group % spec.pack == 0, "the heads of a tile share their keys"
    assert Q.shape[2] <= 2**30 // spec.pack, "a pack of heads has at most 2**30 queries"
    tiles: T.let = T.ceildiv(Q.shape[2] * spec.pack, spec.tiling.tile_m)

    launch = launch_split if spec.splits_keys else launch_whole
    launch(Problem(spec, args, Q, Out, Lse, KeyArrays(spec, args), tiles))
