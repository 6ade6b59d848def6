"""The producers, which load Q, K and V by TMA."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.sm90.scheduler import TileScheduler
from warpsmith.lang import Pipeline, SMEMPool
from warpsmith.lang.types import Buffer, Int


@T.meta_class
class Loader:
    """A pipeline whose stages hold `rows` rows of one head of X, for `warps` consumer warps."""

    def __init__(self, pool: SMEMPool, X: Buffer, rows: int, stages: int, warps: int) -> None:
        self.X, self.rows = X, rows
        self.smem = pool.alloc_mma((stages, rows, X.shape[3]), X.dtype)
        self.pipeline = Pipeline(pool, stages, full="tma", empty="mbar", init_empty=warps)

    @T.inline
    def load_queries(self, scheduler: TileScheduler) -> None:
        """Loads each of this CTA's tiles of Q."""
        producer = self.pipeline.producer()
        wave = 0
        while scheduler.has_tile(wave):
            query, head, batch = scheduler.coordinates(wave)
            with producer.acquire() as stage:
                stage.copy(self.smem[stage.index], self.X[batch, head, query : query + self.rows])
            wave += 1

    @T.inline
    def load_keys(self, scheduler: TileScheduler, group: Int) -> None:
        """Loads the blocks of K or V that each tile sees. `group` heads of Q share one of X."""
        producer = self.pipeline.producer()
        wave = 0
        while scheduler.has_tile(wave):
            query, head, batch = scheduler.coordinates(wave)
            head //= group
            for block in range(scheduler.kv_blocks(query) - 1, -1, -1, unroll=False):
                key = block * self.rows
                with producer.acquire() as stage:
                    stage.copy(self.smem[stage.index], self.X[batch, head, key : key + self.rows])
            wave += 1
