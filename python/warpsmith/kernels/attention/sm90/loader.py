"""The producers: a warp each for Q, K and V, which it loads by TMA."""

from __future__ import annotations

import abc
from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.kernels.attention.block_mask import CROSSED, HIDDEN, BlockMask
from warpsmith.kernels.attention.sm90.tile import Tile, TileQueue
from warpsmith.kernels.attention.sm90.tiling import Tiling, shared_columns
from warpsmith.lang import Pipeline, PipelineProducer, PipelineState, SMEMPool, Stage, TMABar
from warpsmith.lang.types import Bool, Buffer, Expr, Int, Region

# The blocks that are left to load when a CTA asks for its next tile. They hide the latency of that.
DEMAND_BLOCKS = 3


class Context(NamedTuple):
    """What the loaders share. Tiles come from `pool`, and barriers from `small_pool`."""

    tiling: Tiling
    pool: SMEMPool
    small_pool: SMEMPool
    queue: TileQueue
    block_mask: BlockMask | None
    lane: Expr


@T.meta_class
class Loader(abc.ABC):
    """A pipeline whose stages hold `rows` rows of one head of X, and that `warps` warps read."""

    def __init__(self, context: Context, X: Buffer, rows: int, stages: int, warps: int) -> None:
        self.tiling, pool, small_pool, self.queue, self.block_mask, self.lane = context
        self.X, self.rows, self.columns = X, rows, shared_columns(int(X.shape[3]))
        self.smem = pool.alloc_mma((stages, rows, self.columns), X.dtype)
        self.pipeline = Pipeline(small_pool, stages, full="tma", empty="mbar", init_empty=warps)

    @T.inline
    def run(self) -> None:
        """Loads what each of this CTA's tiles needs."""
        tiles, producer = self.queue.pipeline.consumer(), self.pipeline.producer("warp")
        tile = Tile(self.queue.args)
        self.queue.take(tile, tiles)
        while tile.blocks > 0:
            self.load_tile(producer, tile)
            self.queue.take(tile, tiles)

    @abc.abstractmethod
    def load_tile(self, producer: PipelineProducer, tile: Tile) -> None: ...

    def source(self, entry: Int, head: Int, row: Int) -> Region:
        region: Region = self.X[entry, head, row : row + self.rows, 0 : self.columns]
        return region

    @T.inline
    def copy(self, stage: Stage, source: Region) -> None:
        if T.cuda.elect_sync() != 0:
            stage.copy(self.smem[stage.index], source, prefetch_tensormap=True)


class QueryLoader(Loader):
    """Stage c always holds the queries of consumer c, which so never waits for another."""

    def __init__(self, context: Context, Q: Buffer) -> None:
        super().__init__(context, Q, 64, context.tiling.consumers, 4)

    @T.inline
    def load_tile(self, producer: PipelineProducer, tile: Tile) -> None:
        entry, q_start, _, _ = tile.sequence
        for consumer in T.static(range(self.tiling.consumers)):
            head, query = tile.part(self.tiling, consumer)
            with producer.acquire() as stage:
                self.copy(stage, self.source(entry, head, q_start + query))


class BlockLoader(Loader):
    """Loads the blocks of K or V that a tile sees, from the last to the first."""

    def __init__(self, context: Context, X: Buffer, stages: int) -> None:
        tiling = context.tiling
        super().__init__(context, X, tiling.tile_n, stages, 4 * tiling.consumers)

    @T.inline
    def load_tile(self, producer: PipelineProducer, tile: Tile) -> None:
        if self.block_mask is None:
            for left in range(tile.blocks, 0, -1, unroll=False):
                self.load_block(producer, tile, tile.first_block + left - 1, False, left)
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
                    self.load_block(producer, tile, block, (crossed >> step) & 1 != 0, left)
                    shown &= shown - T.uint32(1)
                    left -= 1
                top -= 32

    @abc.abstractmethod
    def load_block(
        self, producer: PipelineProducer, tile: Tile, block: Int, crossed: Bool, left: Int
    ) -> None:
        """`crossed` is what `mask_mod` does to it, and `left` counts it and the blocks after it."""

    def block_source(self, tile: Tile, block: Int) -> Region:
        entry, _, kv_start, _ = tile.sequence
        return self.source(entry, tile.kv_head, kv_start + block * self.rows)


class KeyLoader(BlockLoader):
    """It also asks for tiles and, under a `mask_mod`, tells the consumers what a stage holds."""

    def __init__(self, context: Context, K: Buffer) -> None:
        super().__init__(context, K, context.tiling.k_stages)
        self.labels = context.small_pool.alloc((self.tiling.k_stages, 2), "int32", align=8)

    @T.inline
    def load_block(
        self, producer: PipelineProducer, tile: Tile, block: Int, crossed: Bool, left: Int
    ) -> None:
        self.queue.demand(self.lane == 0 and left == T.min(tile.blocks, DEMAND_BLOCKS))
        with producer.acquire() as stage:
            self.copy(stage, self.block_source(tile, block))
            if self.block_mask is not None and self.lane == 0:
                self.labels[stage.index, 0] = block
                self.labels[stage.index, 1] = T.int32(crossed)


class ValueLoader(BlockLoader):
    """It clears the rows past a length, since a weight of zero would not hide a NaN in them."""

    def __init__(self, context: Context, V: Buffer) -> None:
        super().__init__(context, V, context.tiling.v_stages)
        self.landed, self.state = TMABar(context.small_pool, 1), PipelineState(1, 0)
        self.landed.init(1)

    @T.inline
    def load_block(
        self, producer: PipelineProducer, tile: Tile, block: Int, crossed: Bool, left: Int
    ) -> None:
        source = self.block_source(tile, block)
        valid: T.let = tile.sequence.mask.kv_length - block * self.rows
        with producer.acquire() as stage:
            if not tile.args.variant.device_lengths or valid >= self.rows:
                self.copy(stage, source)
            else:
                if T.cuda.elect_sync() != 0:
                    self.landed.arrive(0, 2 * self.rows * self.columns)
                    Tx.copy_async(self.smem[stage.index], source, mbar=self.landed.ptr_to([0]))
                self.landed.wait(0, self.state.phase)
                self.state.advance()
                # One call for a run-time number of rows would store single elements.
                for row in range(valid + self.lane // 8, self.rows, 4, unroll=False):
                    for first in T.static(range(0, self.columns, 64)):
                        column = first + self.lane % 8 * 8
                        Tx.zero(self.smem[stage.index, row, column : column + 8])
                T.ptx["fence.proxy.async.shared::cta"]()
