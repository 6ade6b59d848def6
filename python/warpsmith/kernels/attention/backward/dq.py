"""The warpgroup that computes each step's share of dQ, and adds it to the accumulator in memory."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.attention.backward.problem import CHUNK, Problem, vectors_of
from warpsmith.kernels.attention.backward.shared import Shared, Step, Tile
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.lang import PipelineState
from warpsmith.lang.types import Buffer, Expr, Int

FINISHED = 2**31 - 1


@T.meta_class
class AddOrder:
    """Makes the tiles of a head add to each block of dQ in the order of their keys.

    All tiles take their steps in one order, though each may skip some. `progress[tile, warp]` is
    the last place in that order which the tile, and all earlier ones, are done with; or FINISHED,
    which says nothing of the earlier ones. A tile waits only for tiles that were claimed before it,
    by CTAs that are therefore running, so there is no deadlock however few CTAs fit on the GPU.
    """

    def __init__(self, problem: Problem, shared: Shared, warp: Expr) -> None:
        self.problem, self.shared, self.warp = problem, shared, warp
        self.progress = problem.progress
        self.distance = T.local_scalar("int32")  # to the nearest earlier tile that may be running
        self.seen = T.local_scalar("int32")  # that tile's progress, when it was last read

    @T.inline
    def start(self) -> None:
        """Begins a tile."""
        self.distance, self.seen = 1, 0

    @T.func
    def wait(self, tile: Tile, step: Step) -> None:
        """Blocks until every earlier tile has added what it has for this step."""
        problem, tile_n = T.meta_var((self.problem, self.problem.config.tiling.tile_n))
        first_key = T.max(self.shared.mask(tile).first_key(step.query), 0)
        earlier = tile.key // tile_n - first_key // tile_n
        while self.seen < self.place(step) and self.distance <= earlier:
            slot = tile.slot - self.distance * problem.args.kv_heads * problem.splits
            T.ptx.ld.acquire.gpu.global_.s32(self.seen, self.progress.ptr_to([slot, self.warp]))
            if self.seen == FINISHED:
                self.distance, self.seen = self.distance + 1, 0
        T.ptx["fence.proxy.async.global"]()

    @T.func
    def publish(self, tile: Tile, place: Int) -> None:
        """Says that this tile's additions up to a place are complete."""
        T.ptx.cp.async_.bulk.wait_group(0)
        T.ptx["fence.proxy.async.global"]()
        T.ptx.st.release.gpu.global_.s32(self.progress.ptr_to([tile.slot, self.warp]), place)

    def place(self, step: Step) -> Expr:
        """A positive number that rises from step to step."""
        blocks = self.problem.q_blocks
        return (blocks.count - step.query // blocks.tile_m) * self.problem.args.heads + step.head


@T.meta_class
class QueryGradients:
    """Computes dS @ K a chunk at a time. Each warp adds its own rows, by TMA."""

    def __init__(self, problem: Problem, shared: Shared, warp: Expr) -> None:
        self.problem, self.shared, self.warp = problem, shared, warp
        self.order = AddOrder(problem, shared, warp) if problem.config.deterministic else None
        self.tiles = shared.tile_pipe.consumer()
        self.keys = shared.kv_pipe.consumer(fence=False)
        self.steps = shared.q_pipe.consumer(fence=False)
        self.ds = shared.ds_pipe.consumer()
        self.staging = PipelineState(problem.config.tiling.dq_stages, 0)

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
                if self.order is not None:
                    if more and T.cuda.elect_sync() != 0:
                        self.order.publish(self.shared.tile(message.index), FINISHED)
        T.ptx.cp.async_.bulk.wait_group(0)

    @T.inline
    def _run_tile(self, message: Int, steps: Int) -> None:
        if self.order is not None:
            self.order.start()
        with self.keys.acquire() as k:
            for _ in range(steps, unroll=False):
                stage = self.steps.wait()
                step = Step(*map(T.bind, self.shared.step(stage)))
                self.steps.release(stage)
                self._run_step(message, step, k.index)

    @T.inline
    def _run_step(self, message: Int, step: Step, k: Int) -> None:
        shared, chunks = T.meta_var((self.shared, self.problem.dq_chunks))
        ds = self.ds.wait()
        for chunk, (i, j) in T.static(enumerate(chunks)):
            dQ = wgmma_accumulator(CHUNK, CHUNK)
            dS, K = shared.dS[ds, :, i : i + CHUNK], shared.K[k, :, j : j + CHUNK]
            Tx.wg.gemm_async(dQ, dS, K, transA=True, transB=True)
            T.wgmma_commit()
            T.wgmma_wait()
            if chunk == len(chunks) - 1:
                self.ds.release(ds)
            self._add(dQ, message, step, chunk)
        if self.order is not None:
            if T.cuda.elect_sync() != 0:
                self.order.publish(shared.tile(message), self.order.place(step))
            T.cuda.warp_sync()

    @T.inline
    def _add(self, dQ: Buffer, message: Int, step: Step, chunk: int) -> None:
        shared, warp, lane = self.shared, self.warp, T.lane_id([32])
        tiling = T.meta_var(self.problem.config.tiling)
        stage = self.staging.stage
        self.staging.advance()
        T.ptx.cp.async_.bulk.wait_group.read(tiling.dq_stages - 1)
        T.cuda.warp_sync()
        Tx.copy(shared.dQ[stage, warp, :, lane, :], vectors_of(dQ))
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.warp_sync()
        if T.cuda.elect_sync() != 0:
            if self.order is not None and chunk == 0:
                self.order.wait(shared.tile(message), step)
            target = self.problem.dq_acc[step.slot, chunk, warp]
            Tx.copy_async(target, shared.dQ[stage, warp], use_tma_reduce="add")
            T.ptx.cp.async_.bulk.commit_group()
        T.cuda.warp_sync()
