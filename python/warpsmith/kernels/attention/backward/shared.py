"""The main launch's shared memory: its pipelines, and the messages that tell each role its work."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith import T
from warpsmith.kernels.attention.backward.config import CONSUMERS, WG_ROWS
from warpsmith.kernels.attention.backward.problem import CHUNK_SHAPE, Problem
from warpsmith.kernels.attention.mask import Mask
from warpsmith.lang import Pipeline
from warpsmith.lang.types import Int


class Tile(NamedTuple):
    """A block of keys of one head of K, whose gradients a CTA computes in `steps` steps."""

    steps: Int  # or -1, when no tile is left
    slot: Int  # in the workspaces, by block, then head, then split
    batch: Int
    kv_head: Int
    key: Int  # the first, counted from the start of the sequence
    kv_start: Int
    q_length: Int
    kv_length: Int


class Step(NamedTuple):
    """A block of queries of one head of Q."""

    masked: Int  # 1 if some pair of the step may be hidden
    query: Int  # the first, counted from the start of the sequence
    head: Int
    slot: Int  # in the workspaces, by block and then head


@T.meta_class
class Shared:
    """A message stays in its pipeline's stage, and is read where needed, to spare registers."""

    def __init__(self, problem: Problem) -> None:
        self.args, dtype, tiling = problem.args, problem.config.dtype, problem.config.tiling
        pool = T.SMEMPool()
        kv_shape = tiling.kv_stages, tiling.tile_n, tiling.width
        self.K, self.V = pool.alloc_mma(kv_shape, dtype), pool.alloc_mma(kv_shape, dtype)
        start = pool.offset
        both = pool.alloc_mma((tiling.q_stages, 2, tiling.tile_m, tiling.width), dtype)
        self.Q, self.dO = both.sub[:, 0], both.sub[:, 1]
        # After a tile's last step, dK and dV pass through the stage of its Q and dO.
        parts = 2 * tiling.tile_m * tiling.width // (WG_ROWS * tiling.consumer_width)
        pool.move_base_to(start)
        self.staging = pool.alloc_mma(
            (tiling.q_stages, parts, WG_ROWS, tiling.consumer_width), dtype
        )
        self.dS = pool.alloc_mma((2, tiling.tile_n, tiling.tile_m), dtype)
        self.dQ = pool.alloc((tiling.dq_stages, *CHUNK_SHAPE), "float32", align=128)
        self.stats = pool.alloc((tiling.q_stages, 2, tiling.tile_m), "float32", align=128)
        self.steps = pool.alloc((tiling.q_stages, len(Step._fields)), "int32", align=16)
        self.tiles = pool.alloc((2, len(Tile._fields)), "int32")
        warps = 4 * (CONSUMERS + 1)  # those of the consumers and of dQ
        self.tile_pipe = Pipeline(pool, 2, full="mbar", empty="mbar", init_empty=warps + 1)
        self.kv_pipe = Pipeline(pool, tiling.kv_stages, full="tma", empty="mbar", init_empty=warps)
        self.q_pipe = Pipeline(pool, tiling.q_stages, full="tma", empty="mbar", init_empty=warps)
        writers = 4 * tiling.tile_n // WG_ROWS
        self.ds_pipe = Pipeline(pool, 2, full="mbar", empty="mbar", init_full=writers, init_empty=4)
        pool.commit()

    def tile(self, stage: Int) -> Tile:
        """Reads a tile. What the host knows is not taken from memory."""
        tile = Tile(*(self.tiles[stage, field] for field in range(len(Tile._fields))))
        if not self.args.variant.packed:
            tile = tile._replace(kv_start=0, q_length=self.args.Q.shape[2])
        if not self.args.variant.device_lengths:
            tile = tile._replace(kv_length=self.args.K.shape[2])
        return tile

    def step(self, stage: Int) -> Step:
        """Reads the step of a stage of Q."""
        return Step(*(self.steps[stage, field] for field in range(len(Step._fields))))

    def mask(self, tile: Tile) -> Mask:
        """The mask of a tile's sequence."""
        return self.args.mask(tile.q_length, tile.kv_length)

    def entry(self, tile: Tile) -> Int:
        """A tile's index along the first dimension of the arrays."""
        return 0 if self.args.variant.packed else tile.batch
