"""A tile of queries, as the scheduler describes it to the other warps."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs, Sequence
from warpsmith.kernels.attention.sm90.tiling import Tiling
from warpsmith.lang import MBarrier, Pipeline, PipelineConsumer, PipelineProducer, SMEMPool
from warpsmith.lang.types import Bool, Expr, Int, Scalar

_STAGES = 4  # Even, so that a stage's parity is that of its tile.
_WORDS = 12  # A tile's fields, in whole vectors.


def _scalars(count: int) -> list[Scalar]:
    return [T.local_scalar("int32") for _ in range(count)]


@T.meta_class
class Tile:
    """The queries from `query` on, from `head` of the request `batch`.

    They see `blocks` blocks of keys, from `last_block` down to `first_block`, between which
    `mask_mod` may hide some. Every tile has a block, so `blocks == 0` says that no tile is left.
    """

    def __init__(self, args: AttentionArgs) -> None:
        self.args = args
        self.blocks, self.last_block, self.query, self.head = _scalars(4)
        self.batch, self.first_block, self.kv_head = _scalars(3)
        self.kv_length, self.kv_start, self.q_length, self.q_start = _scalars(4)

    def fields(self) -> list[Scalar]:
        return [field for field in vars(self).values() if isinstance(field, Scalar)]

    def assign(self, other: Tile) -> None:
        for field, value in zip(self.fields(), other.fields(), strict=True):
            T.store(field, value)

    def part(self, tiling: Tiling, consumer: Int) -> tuple[Expr, Expr]:
        """The head and the first query of a consumer's 64 rows."""
        if tiling.tile_heads == 1:
            return self.head, self.query + 64 * consumer
        return self.head + consumer, self.query

    @property
    def sequence(self) -> Sequence:
        """What the host knows of it comes from the parameters, and takes no registers."""
        args = self.args
        if args.variant.packed:
            mask = args.mask(self.q_length, self.kv_length)
            return Sequence(0, self.q_start, self.kv_start, mask)
        kv_length = self.kv_length if args.variant.kv_lengths else args.max_kv_length
        return Sequence(self.batch, 0, 0, args.mask(args.Q.shape[2], kv_length))


@T.meta_class
class TileQueue:
    """A pipeline of tiles, from the scheduler's warp to `warps` others.

    If it works `on_demand`, the scheduler waits to be asked for each tile after the first.
    """

    def __init__(self, pool: SMEMPool, args: AttentionArgs, warps: int, on_demand: bool) -> None:
        self.args, self.on_demand = args, on_demand
        self.smem = pool.alloc((_STAGES, _WORDS), "int32", align=16)
        self.pipeline = Pipeline(pool, _STAGES, full="mbar", empty="mbar", init_empty=warps)
        if on_demand:
            self.asked = MBarrier(pool, 1)
            self.asked.init(1)

    @T.inline
    def put(self, tile: Tile, producer: PipelineProducer, lane: Expr) -> None:
        """The scheduler's warp adds a tile."""
        parity: T.let = producer.state.stage % 2
        with producer.acquire() as stage:
            if lane == 0:
                for index, field in T.static(enumerate(tile.fields())):
                    self.smem[stage.index, index] = field
        if self.on_demand and tile.blocks > 0:
            self.asked.wait(0, parity)

    def take(self, tile: Tile, consumer: PipelineConsumer) -> None:
        """A warp reads the next tile."""
        with consumer.acquire() as stage:
            for index, field in enumerate(tile.fields()):
                T.store(field, self.smem[stage.index, index])

    def demand(self, pred: Bool) -> None:
        """Asks for the next tile. `pred` holds in one thread, once for each tile."""
        if self.on_demand:
            self.asked.arrive(0, pred=pred)
