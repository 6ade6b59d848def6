"""A warpgroup that accumulates dK and dV. Its tiles are transposed: a row is a key."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.builder.primitives import Tile
from warpsmith.kernels.attention.backward.config import CONSUMERS, WG_ROWS
from warpsmith.kernels.attention.backward.problem import CHUNK, DELTA, Problem, vectors_of
from warpsmith.kernels.attention.backward.shared import Shared
from warpsmith.kernels.attention.backward.weights import Weights, load_columns, widen
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.kernels.parts.scalars import ceildiv
from warpsmith.lang.types import Buffer, Expr, Float, Int


@T.meta_class
class Consumer:
    """Takes 64 of a tile's keys through its steps, and passes each dS on to the warpgroup of dQ.

    It waits for each of its MMAs almost at once. The other two warpgroups fill those gaps.
    """

    def __init__(self, problem: Problem, shared: Shared, index: Expr, warp: Expr) -> None:
        self.problem, self.shared, self.index, self.warp = problem, shared, index, warp
        self.config, self.tiling = problem.config, problem.config.tiling
        self.width = self.tiling.consumer_width
        splits_keys = self.width == self.tiling.width
        self.top: Int = index * WG_ROWS if splits_keys else 0
        self.left: Int = 0 if splits_keys else index * self.width
        self.rows = slice(self.top, self.top + WG_ROWS)
        self.columns = slice(self.left, self.left + self.width)
        self.dK, self.dV = (wgmma_accumulator(WG_ROWS, self.width) for _ in range(2))
        self.tiles = shared.tile_pipe.consumer()
        self.keys = shared.kv_pipe.consumer(fence=False)
        self.queries = shared.q_pipe.consumer(fence=False)
        self.ds = shared.ds_pipe.producer(scope="warp")

    @T.inline
    def run(self) -> None:
        """Works until no tile is left."""
        more = True
        while more:
            with self.tiles.acquire() as message:
                steps = self.shared.tile(message.index).steps
                more = steps >= 0
                if steps > 0:
                    self._run_tile(message.index, steps)
                elif more:
                    self._store_zeros(message.index)

    @T.inline
    def _run_tile(self, message: Int, steps: Int) -> None:
        shared, problem = T.meta_var((self.shared, self.problem))
        stage = T.int32(0)
        with self.keys.acquire() as keys:
            K, V = shared.K.sub[keys.index], shared.V.sub[keys.index]
            if self.config.variant.device_lengths:
                tile = shared.tile(message)
                self._clear_tail(tile.kv_length - tile.key, K, V)
            for step in range(steps, unroll=False):
                stage = self.queries.wait()
                self._run_step(message, K, V, stage, step > 0)
                if step < steps - 1:
                    self.queries.release(stage)
        if self.config.splits_queries:
            self._store_parts(message)
        else:
            self._sync()
            self._store(problem.dV, self.dV, 2.0**-problem.shift, message, stage)
            self._store(problem.dK, self.dK, problem.args.scores.scale, message, stage)
            T.ptx["fence.proxy.async.shared::cta"]()
        self.queries.release(stage)

    @T.inline
    def _run_step(self, message: Int, K: Buffer, V: Buffer, stage: Int, accumulate: Expr) -> None:
        shared, has_slope = T.meta_var((self.shared, self.problem.args.scores.has_slope))
        Q, dO = shared.Q.sub[stage], shared.dO.sub[stage]
        if self.config.variant.packed:
            self._clear_tail(shared.tile(message).q_length - shared.step(stage).query, Q, dO)
        S, dP = [wgmma_accumulator(WG_ROWS, self.tiling.tile_m) for _ in range(2)]
        P, dS = [T.alloc_cast_frag(S, self.config.dtype) for _ in range(2)]
        sloped = T.alloc_cast_frag(S, self.config.dtype) if has_slope else P

        self._multiply(S, K, Q)
        Weights(self.problem, shared, self.top, message, stage).compute(P, sloped, S)
        if has_slope:  # P must leave its registers to dP.
            self._accumulate(self.dV, P, dO, accumulate)
            T.wgmma_wait()

        self._multiply(dP, V, dO)
        delta = load_columns(dP, shared.stats[stage, DELTA])
        T.wgmma_wait()
        unit = T.meta_var(2.0**-self.problem.shift)
        Tx.wg.map(dS, lambda p, dp, delta: p * T.fma(dp, unit, -delta), widen(sloped), dP, delta)
        if not has_slope:
            self._accumulate(self.dV, P, dO, accumulate)
        self._accumulate(self.dK, dS, Q, accumulate)
        if self.width == self.tiling.width or self.index == 0:
            with self.ds.acquire() as ds:
                Tx.wg.copy(shared.dS[ds.index, self.rows], dS)
        T.wgmma_wait()

    def _multiply(self, product: Buffer, keys: Buffer, queries: Buffer) -> None:
        """Starts K @ Q.T or V @ dO.T."""
        depth = ceildiv(self.config.head_dim, 16) * 16
        Tx.wg.gemm_async(product, keys[self.rows, 0:depth], queries[:, 0:depth])
        T.wgmma_commit()

    def _accumulate(self, acc: Buffer, weights: Buffer, queries: Buffer, accumulate: Expr) -> None:
        """Starts dV += P @ dO or dK += dS @ Q."""
        Tx.wg.gemm_async(acc, weights, queries[:, self.columns], transB=True, accum=accumulate)
        T.wgmma_commit()

    @T.inline
    def _sync(self) -> None:
        T.ptx.bar.sync(T.uint32(1), T.uint32(128 * CONSUMERS))

    @T.func
    def _clear_tail(self, rows: Int, *tiles: Buffer) -> None:
        """Zeroes tiles from a row on, since what lies past a length may be NaN."""
        height, per_row = T.meta_var((tiles[0].shape[0], self.tiling.width // 8))
        if rows < height:
            zeros = T.alloc_local((8,), self.config.dtype)
            Tx.zero(zeros)
            first = rows * per_row + self.index * 128 + T.thread_id_in_wg([128])
            for vector in range(first, height * per_row, 128 * CONSUMERS, unroll=False):
                column = vector % per_row * 8
                for tile in T.static(tiles):
                    Tx.copy(tile[vector // per_row, column : column + 8], zeros)
            T.ptx["fence.proxy.async.shared::cta"]()
            self._sync()

    @T.inline
    def _store(self, X: Buffer, acc: Buffer, scale: Float, message: Int, stage: Int) -> None:
        """Stores dK or dV through the last step's stage, where the rows become whole vectors."""
        staging = self.shared.staging.sub[stage, self.index]
        rounded, rows = T.alloc_cast_frag(acc, X.dtype), Tx.warp.alloc((16, self.width), X.dtype)
        Tx.wg.mul(rounded, acc, scale)
        Tx.wg.copy(staging, rounded)
        T.cuda.warp_sync()
        Tx.warp.copy(rows, staging[16 * self.warp : 16 * self.warp + 16])
        T.cuda.warp_sync()
        self._store_rows(X, message, rows)

    def _store_rows(self, X: Buffer, message: Int, rows: Tile) -> None:
        """Stores this warp's 16 rows of dK or dV. Those past `kv_lengths` hold zeros."""
        tile = self.shared.tile(message)
        key = T.bind(tile.key + self.top + 16 * self.warp)
        count = T.bind((tile.kv_length if self.config.variant.packed else X.shape[2]) - key)
        entry, head, row = map(T.bind, (self.shared.entry(tile), tile.kv_head, tile.kv_start + key))
        target = X[entry, head, row : row + 16, self.columns]
        Tx.warp.copy(target, rows, mask=lambda i, j: (i < count) & (self.left + j < X.shape[3]))

    def _store_parts(self, message: Int) -> None:
        slot, chunks = T.bind(self.shared.tile(message).slot), self.width // CHUNK
        own = slice(self.index * chunks, self.index * chunks + chunks)
        for parts, acc in (self.problem.dk_parts, self.dK), (self.problem.dv_parts, self.dV):
            Tx.copy(parts[slot, own, self.warp, :, T.lane_id([32]), :], vectors_of(acc))

    def _store_zeros(self, message: Int) -> None:
        if self.config.splits_queries:
            Tx.wg.zero(self.dK)
            Tx.wg.zero(self.dV)
            self._store_parts(message)
            return
        zeros = Tx.warp.alloc((16, self.width), self.config.dtype)
        Tx.warp.zero(zeros)
        for X in self.problem.dK, self.problem.dV:
            self._store_rows(X, message, zeros)
