"""A thread's registers as the operands of tensor-core instructions."""

from __future__ import annotations

from warpsmith import T
from warpsmith.builder.primitives import Tile
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.layout import mma_fragment_layout, wgmma_fragment_layout


def mma_accumulator(rows: int, columns: int, dtype: str = "float32") -> Buffer:
    """A warp's tile, in the layout of an mma.sync accumulator."""
    shape = rows, columns
    return T.alloc_local(shape, dtype, layout=mma_fragment_layout("D", shape, dtype))


def wgmma_accumulator(rows: int, columns: int, dtype: str = "float32") -> Buffer:
    """A warpgroup's tile, in the layout of a wgmma accumulator."""
    shape = rows, columns
    return T.alloc_local(shape, dtype, layout=wgmma_fragment_layout("D", shape, dtype))


def warp_rows(acc: Buffer, block: int = 0, blocks: int = 1) -> Buffer:
    """This warp's quarter of the rows of a warpgroup's accumulator, or of one of its `blocks`."""
    shape = acc.shape[0] // (4 * blocks), acc.shape[1]
    values = acc.local(blocks, -1).sub[block] if blocks > 1 else acc
    return values.view(*shape, layout=mma_fragment_layout("D", shape, acc.dtype))


def extents(tile: Tile) -> list[int]:
    """The shape of a buffer or a region."""
    shape = tile.shape if isinstance(tile, Buffer) else [each.extent for each in tile.region]
    return [int(extent) for extent in shape]


def registers(array: Buffer, first: Int, count: int) -> list[Expr]:
    """`count` elements of a local array, as the operands of an instruction."""
    return [array[first + i] for i in range(count)]
