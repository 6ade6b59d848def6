"""A tile of queries, as the scheduler describes it to the other warps."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs, Sequence
from warpsmith.lang import Pipeline, PipelineConsumer, PipelineProducer, SMEMPool
from warpsmith.lang.types import Buffer, Expr


@T.meta_class
class Tile:
    """The queries from `query` on, in one head of the request `batch`.

    They see `blocks` blocks of keys, from `last_block` down to `first_block`, between which
    `mask_mod` may hide some. Every tile has a block, so `blocks == 0` says that no tile is left.
    """

    FIELDS = (
        *("blocks", "last_block", "query", "head", "batch", "first_block"),
        *("q_start", "kv_start", "q_length", "kv_length"),
    )

    def __init__(self, args: AttentionArgs) -> None:
        self.args = args
        self.blocks, self.first_block, self.last_block = (T.local_scalar("int32") for _ in range(3))
        self.query, self.head, self.batch = (T.local_scalar("int32") for _ in range(3))
        self.q_start, self.kv_start = (T.local_scalar("int32") for _ in range(2))
        self.q_length, self.kv_length = (T.local_scalar("int32") for _ in range(2))

    def fields(self) -> list[Expr]:
        return [getattr(self, name) for name in self.FIELDS]

    def assign(self, other: Tile) -> None:
        for field, value in zip(self.fields(), other.fields(), strict=True):
            T.store(field, value)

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
    """A pipeline of tiles, from the scheduler's warp to `warps` others."""

    def __init__(self, pool: SMEMPool, args: AttentionArgs, warps: int, stages: int = 4) -> None:
        self.args = args
        self.smem: Buffer = pool.alloc((stages, 12), "int32", align=16)
        self.pipeline = Pipeline(pool, stages, full="mbar", empty="mbar", init_empty=warps)

    @T.inline
    def put(self, tile: Tile, producer: PipelineProducer, lane: Expr) -> None:
        """The scheduler's warp adds a tile."""
        with producer.acquire() as stage:
            if lane == 0:
                for index, field in T.static(enumerate(tile.fields())):
                    self.smem[stage.index, index] = field

    def take(self, tile: Tile, consumer: PipelineConsumer) -> None:
        """A warp reads the next tile."""
        with consumer.acquire() as stage:
            for index, field in enumerate(tile.fields()):
                T.store(field, self.smem[stage.index, index])
