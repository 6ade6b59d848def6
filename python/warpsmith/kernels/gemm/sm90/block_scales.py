"""fp8 with a float32 scale for each 1 x 128 block of A and each 128 x 128 block of B.

A block is one K-tile deep. So its scales can travel through the pipeline with that K-tile, and
multiply its result as that is added to the float32 accumulators.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm.sm90.scheduler import TileScheduler
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.lang import Pipeline, SMEMPool
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.ops import ArrayInfo, Shaped

BLOCK = 128


def block_shapes(rows: int, k: int, n: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The shapes of the scales of a (rows, k) and of a (k, n) matrix."""
    k_blocks, n_blocks = (k + BLOCK - 1) // BLOCK, (n + BLOCK - 1) // BLOCK
    return (rows, k_blocks), (k_blocks, n_blocks)


def is_block_scaled(a: Shaped, b: Shaped, scale_a: Shaped | None, scale_b: Shaped | None) -> bool:
    """Whether a scale has the shape of block scales, and not one that says the same more simply."""
    if len(a.shape) != 2 or len(b.shape) != 2 or (scale_a is None and scale_b is None):
        return False
    m, n = a.shape[-2], b.shape[-1]
    of_a, of_b = block_shapes(m, a.shape[-1], n)
    return any(
        scale is not None and scale.shape == blocks and blocks not in ((1, 1), vector)
        for scale, blocks, vector in ((scale_a, of_a, (m, 1)), (scale_b, of_b, (1, n)))
    )


def is_one_strided_block(
    a: ArrayInfo, b: ArrayInfo, scale_a: ArrayInfo | None, scale_b: ArrayInfo | None
) -> bool:
    """Whether these are block scales that would be scales of rows, if they were contiguous."""
    if (
        scale_a is None
        or scale_b is None
        or a.itemsize != 1
        or (len(a.shape), len(b.shape)) != (2, 2)
    ):
        return False
    fits = (scale_a.shape, scale_b.shape) == block_shapes(a.shape[0], *b.shape)
    return fits and a.shape[0] > 1 and scale_a.strides[0] != 1


def check_block_scales(
    op: str, a: Shaped, b: Shaped, scale_a: Shaped | None, scale_b: Shaped | None
) -> None:
    """Raises unless these are the block scales of a matrix `a` and of a matrix or stack `b`."""
    if not a.dtype.startswith("float8"):
        raise ArgumentError(f"{op}: block scales are for fp8, but 'a' holds {a.dtype}")
    shape_a, shape_b = block_shapes(a.shape[-2], a.shape[-1], b.shape[-1])
    wanted = ("scale_a", scale_a, shape_a), ("scale_b", scale_b, (*b.shape[:-2], *shape_b))
    for name, scale, shape in wanted:
        if scale is None or scale.dtype != "float32" or scale.shape != shape:
            found = "not an array" if scale is None else f"{scale.dtype} of shape {scale.shape}"
            raise ArgumentError(
                f"{op}: with block scales, '{name}' must be float32 of shape {shape}, "
                f"but is {found}"
            )


class BlockScales(NamedTuple):
    """The scales of A or B.T, or of a stack of them: one for each K-tile of each `block` rows."""

    X: Buffer
    block: int


def declare_block_scales(
    scale_a: Expr, scale_b: Expr, rows: Expr, b_shape: Sequence[Expr]
) -> tuple[BlockScales, BlockScales]:
    """Declares these parameters, with any strides, for an A of so many rows and for B."""
    *stack, k, n = b_shape
    k_blocks, n_blocks = T.int32(), T.int32()
    of_a, of_b = (
        T.match_buffer(handle, shape, "float32", strides=[T.int64() for _ in shape])
        for handle, shape in ((scale_a, (rows, k_blocks)), (scale_b, (*stack, k_blocks, n_blocks)))
    )
    _require_blocks(k_blocks, k)
    _require_blocks(n_blocks, n)
    return BlockScales(of_a, 1), BlockScales(of_b.permute(*range(len(stack)), -1, -2), BLOCK)


@T.inline
def _require_blocks(blocks: Expr, extent: Expr) -> None:
    assert blocks == T.ceildiv(extent, BLOCK), "there is a scale for each block of 128"


@T.meta_class
class SharedScales:
    """The stages of the scales of a tile's `rows` rows. Tiles start at multiples of `step` rows."""

    def __init__(
        self, pool: SMEMPool, scales: BlockScales, stages: int, rows: int, step: int
    ) -> None:
        self.X, self.block = scales
        self.unit = math.gcd(self.block, step)  # So many rows are sure to share their scale.
        self.smem = pool.alloc((stages, rows // self.unit, 1), "float32", align=8)

    def load(
        self, stage: Int, corner: tuple[Int, ...], rows: Callable[[Int], Int] = lambda row: row
    ) -> None:
        """A warp starts copying the scales of the K-tile at `corner`. `rows` may gather them."""
        *matrix, first, k = corner

        def block(i: Int) -> Int:
            return rows(first + i * self.unit) // self.block

        Tx.warp.copy_async(
            self.smem.sub[stage],
            self.X[(*matrix, slice(None), k // BLOCK)],
            src_rows=block,
            mask=lambda i, _: T.uint32(block(i)) < T.uint32(self.X.shape[-2]),
            other=0,
        )

    def at(self, stage: Int, row: Int) -> Expr:
        """The scale of one of the tile's rows."""
        scale: Expr = self.smem[stage, row // self.unit, 0]
        return scale


@T.meta_class
class StageScales:
    """The scales of A and of B.T that go with each stage of a pipeline."""

    def __init__(self, pool: SMEMPool, scales: Sequence[BlockScales], tiling: Tiling) -> None:
        # A swapped tile may be shifted up by 64 rows.
        self.a = SharedScales(pool, scales[0], tiling.stages, tiling.m, step=64)
        self.b = SharedScales(pool, scales[1], tiling.stages, tiling.n, step=tiling.n)

    @T.inline
    def load(
        self, pipeline: Pipeline, tiles: TileScheduler, first_k_tile: Int, k_tiles: Int
    ) -> None:
        """The role of the warp that adds the scales to each stage."""
        producer = pipeline.cp_async_producer()
        while tiles.valid():
            for k_tile in range(first_k_tile, first_k_tile + k_tiles, unroll=False):
                with producer.acquire() as stage:
                    self.a.load(stage.index, (tiles.row, k_tile * BLOCK))
                    self.b.load(stage.index, (tiles.column, k_tile * BLOCK))
            tiles.next_tile()


@T.meta_class
class ScaleFactors:
    """A warpgroup's factor for each accumulator. Equal ones end up sharing a register."""

    def __init__(self, scales: StageScales, top: Int, shape: tuple[int, int]) -> None:
        self.scales, self.top = scales, top
        self.of_a, self.of_b, self.products = (wgmma_accumulator(*shape) for _ in range(3))

    def read(self, stage: Int) -> None:
        """Reads a stage's scales, for the rows from `top` on."""
        Tx.wg.fill(self.of_a, lambda i, j: self.scales.a.at(stage, self.top + i))
        Tx.wg.fill(self.of_b, lambda i, j: self.scales.b.at(stage, j))

    def multiply(self) -> None:
        """Sets `products` from the scales that were read last, which may be a K-tile earlier."""
        Tx.wg.mul(self.products, self.of_a, self.of_b)
