"""The producers: a warp each for Q, K and V, which it loads by TMA."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.attention.block_mask import CROSSED, HIDDEN, BlockMask
from warpsmith.kernels.attention.sm90.tile import Tile, TileQueue
from warpsmith.kernels.attention.sm90.tiling import Tiling, shared_columns
from warpsmith.lang import MBarrier, Pipeline, PipelineProducer, SMEMPool, Stage, TMABar
from warpsmith.lang.types import Bool, Buffer, Expr, Int, Region

# The blocks that are left to load when a CTA asks for its next tile. They hide the latency of that.
DEMAND_BLOCKS = 3


@T.meta_class
class Loader:
    """A pipeline whose stages hold `rows` rows of one head of X, and that `warps` warps read.

    The barriers come from `barriers`, so that they leave no gaps between the aligned stages.
    """

    def __init__(
        self,
        pool: SMEMPool,
        barriers: SMEMPool,
        X: Buffer,
        rows: int,
        stages: int,
        warps: int,
        tiling: Tiling,
    ) -> None:
        self.X, self.rows, self.columns = (
            X,
            rows,
            shared_columns(int(X.shape[3]), tiling.knob("columns", 32)),
        )
        self.tiling = tiling
        self.smem = pool.alloc_mma((stages, rows, self.columns), X.dtype)
        self.pipeline = Pipeline(barriers, stages, full="tma", empty="mbar", init_empty=warps)

    @T.inline
    def run(self, queue: TileQueue) -> None:
        """Loads what each of this CTA's tiles needs."""
        tiles, producer = queue.pipeline.consumer(), self.pipeline.producer("warp")
        tile = Tile(queue.args)
        queue.take(tile, tiles)
        while tile.blocks > 0:
            self.load_tile(tile, producer)
            queue.take(tile, tiles)

    def load_tile(self, tile: Tile, producer: PipelineProducer) -> None:
        raise NotImplementedError

    def source(self, entry: Int, head: Int, row: Int) -> Region:
        region: Region = self.X[entry, head, row : row + self.rows, 0 : self.columns]
        return region

    @T.inline
    def copy(self, stage: Stage, source: Region) -> None:
        if T.cuda.elect_sync() != 0:
            stage.copy(
                self.smem[stage.index],
                source,
                prefetch_tensormap=self.tiling.knob("prefetch", True),
            )


class QueryLoader(Loader):
    """Stage c always holds the queries of consumer c, who so never waits for another."""

    def __init__(self, pool: SMEMPool, barriers: SMEMPool, Q: Buffer, tiling: Tiling) -> None:
        super().__init__(pool, barriers, Q, 64, tiling.consumers, 4, tiling)

    @T.inline
    def load_tile(self, tile: Tile, producer: PipelineProducer) -> None:
        entry, q_start, _, _ = tile.sequence
        for top in T.static(range(0, self.tiling.tile_m, 64)):
            with producer.acquire() as stage:
                self.copy(stage, self.source(entry, tile.head, q_start + tile.query + top))


class BlockLoader(Loader):
    """Loads the blocks of K or V that a tile sees, from the last to the first."""

    def __init__(
        self,
        pool: SMEMPool,
        barriers: SMEMPool,
        X: Buffer,
        tiling: Tiling,
        block_mask: BlockMask | None,
        lane: Expr,
    ) -> None:
        super().__init__(
            pool, barriers, X, tiling.tile_n, tiling.stages, 4 * tiling.consumers, tiling
        )
        self.block_mask, self.lane = block_mask, lane

    @T.inline
    def load_tile(self, tile: Tile, producer: PipelineProducer) -> None:
        head: T.let = T.int32(T.uint32(tile.head) // T.uint32(tile.args.group))
        if self.block_mask is None:
            for left in range(tile.blocks, 0, -1, unroll=False):
                self.load_block(tile, producer, head, tile.first_block + left - 1, False, left)
        else:
            states = self.block_mask.row(tile.batch, tile.head, tile.query // self.tiling.tile_m)
            left, top = tile.blocks, tile.last_block
            while left > 0:
                # Each lane looks at one block. A tile with none to show gets a crossed one.
                mine = top - self.lane
                state = T.int32(states[mine]) if mine >= tile.first_block else CROSSED
                shown = T.cuda.ballot_sync(-1, state != HIDDEN)
                crossed: T.let = T.cuda.ballot_sync(-1, state == CROSSED)
                while shown != 0 and left > 0:
                    step: T.let = T.cuda.ffs_u32(shown) - 1
                    block: T.let = T.max(top - step, tile.first_block)
                    self.load_block(tile, producer, head, block, (crossed >> step) & 1 != 0, left)
                    shown &= shown - T.uint32(1)
                    left -= 1
                top -= 32

    def load_block(
        self,
        tile: Tile,
        producer: PipelineProducer,
        head: Int,
        block: Int,
        crossed: Bool,
        left: Int,
    ) -> None:
        """Loads one block. `left` counts it and those after it."""
        raise NotImplementedError


class KeyLoader(BlockLoader):
    """It also asks for tiles and, under a `mask_mod`, tells the consumers what a stage holds."""

    def __init__(
        self,
        pool: SMEMPool,
        barriers: SMEMPool,
        X: Buffer,
        tiling: Tiling,
        block_mask: BlockMask | None,
        lane: Expr,
        demand: MBarrier | None,
    ) -> None:
        super().__init__(pool, barriers, X, tiling, block_mask, lane)
        self.demand = demand
        self.labels = barriers.alloc((tiling.stages, 2), "int32", align=8)

    @T.inline
    def load_block(
        self,
        tile: Tile,
        producer: PipelineProducer,
        head: Int,
        block: Int,
        crossed: Bool,
        left: Int,
    ) -> None:
        entry, _, kv_start, _ = tile.sequence
        if self.demand is not None:
            self.demand.arrive(
                0,
                pred=self.lane == 0
                and left == T.min(tile.blocks, self.tiling.knob("demand", DEMAND_BLOCKS)),
            )
        with producer.acquire() as stage:
            self.copy(stage, self.source(entry, head, kv_start + block * self.rows))
            if self.block_mask is not None and self.lane == 0:
                self.labels[stage.index, 0] = block
                self.labels[stage.index, 1] = T.int32(crossed)


class ValueLoader(BlockLoader):
    """It clears the rows past a length, since a weight of zero would not hide a NaN in them."""

    def __init__(
        self,
        pool: SMEMPool,
        barriers: SMEMPool,
        X: Buffer,
        tiling: Tiling,
        block_mask: BlockMask | None,
        lane: Expr,
    ) -> None:
        super().__init__(pool, barriers, X, tiling, block_mask, lane)
        self.landed = TMABar(barriers, 1)
        self.landed.init(1)
        self.phase = T.local_scalar("int32")
        T.store(self.phase, 0)

    @T.inline
    def load_block(
        self,
        tile: Tile,
        producer: PipelineProducer,
        head: Int,
        block: Int,
        crossed: Bool,
        left: Int,
    ) -> None:
        entry, _, kv_start, mask = tile.sequence
        key: T.let = block * self.rows
        source = self.source(entry, head, kv_start + key)
        with producer.acquire() as stage:
            if not tile.args.variant.device_lengths or key + self.rows <= mask.kv_length:
                self.copy(stage, source)
            else:
                if T.cuda.elect_sync() != 0:
                    self.landed.arrive(0, 2 * self.rows * self.columns)
                    Tx.copy_async(self.smem[stage.index], source, mbar=self.landed.ptr_to([0]))
                self.landed.wait(0, self.phase)
                self.phase ^= 1
                Tx.warp.zero(self.smem[stage.index, mask.kv_length - key : self.rows])
                T.ptx["fence.proxy.async.shared::cta"]()
