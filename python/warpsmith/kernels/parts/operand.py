"""The stages of a GEMM's operand in shared memory, which TMA fills and the tensor cores read."""

from __future__ import annotations

from collections.abc import Iterator

from warpsmith import T
from warpsmith.kernels.parts.scalars import ceildiv
from warpsmith.kernels.parts.tma import SWIZZLE_BYTES, swizzle_elements
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Buffer, Expr, Int, Region


def transposed(X: Buffer) -> Buffer:
    """A view of a matrix, or of a stack of them, with its rows and columns exchanged."""
    return X.permute(*range(len(X.shape) - 2), -1, -2)


@T.meta_class
class SharedOperand:
    """K-tiles of `rows` rows of X, which is A or B.T, or a stack of such matrices.

    If X is K-major, each of a tile's rows is a swizzle row. Otherwise a swizzle row holds
    neighbouring rows at one k, and `gemm_async` takes the tile as transposed. The stages are
    the given `memory`, or come from that pool.
    """

    def __init__(
        self, memory: SMEMPool | Buffer, X: Buffer, k_major: bool, stages: int, rows: int
    ) -> None:
        self.k_major, self.rows = k_major, rows
        self.tile_k = swizzle_elements(X.dtype)
        self.source = X if k_major else transposed(X)
        self.padded_rows = rows if k_major else ceildiv(rows, self.tile_k) * self.tile_k
        self.stage_bytes = self.padded_rows * SWIZZLE_BYTES
        shape = (rows, self.tile_k) if k_major else (self.tile_k, self.padded_rows)
        if isinstance(memory, SMEMPool):
            memory = memory.alloc_mma((stages, *shape), X.dtype, SWIZZLE_BYTES)
        self.smem = memory

    def boxes(
        self, stage: Int, corner: tuple[Int, ...], part: Int = 0, parts: int = 1
    ) -> Iterator[tuple[Region, Region]]:
        """The destination and source of each TMA copy of the K-tile at `corner` of X.

        With multicast, each of `parts` CTAs copies its `part` of every box for all of them.
        """
        *matrix, row, k = corner
        width, height = self.tile_k, (self.rows if self.k_major else self.tile_k) // parts
        outer, inner = (row, k) if self.k_major else (k, row)
        top = part * height
        for x in range(0, self.smem.shape[2], width):
            box = slice(outer + top, outer + top + height), slice(inner + x, inner + x + width)
            yield self.smem[stage, top : top + height, x : x + width], self.source[(*matrix, *box)]

    @T.inline
    def prefetch(self, corner: tuple[Int, ...], k_tiles: Int, thread: Expr, threads: int) -> None:
        """Lets `threads` threads ask L2 for so many K-tiles, from the one at `corner` of X on."""
        *matrix, row, k = corner
        spans = T.meta_var([(row, self.rows), (k, k_tiles * self.tile_k)])
        (top, height), (left, width) = T.meta_var(spans if self.k_major else spans[::-1])
        *_, rows, columns = self.source.shape
        size: T.let = T.min(width, columns - left) * (SWIZZLE_BYTES // self.tile_k) // 16 * 16
        if size > 0:
            for y in range(top + thread, T.min(top + height, rows), threads, unroll=False):
                start = self.source.ptr_to([*matrix, y, left])
                T.ptx["cp.async.bulk.prefetch.L2.global"](start, T.uint32(size))

    def tile(self, stage: Int, first: Int = 0, rows: int | None = None) -> Region:
        """A stage's rows from `first` on, as the operand of an MMA. A uint8 is two 4-bit floats."""
        smem = self.smem.view("float4_e2m1fn") if self.smem.dtype == "uint8" else self.smem
        span = slice(first, first + (rows or self.rows))
        tile: Region = smem[stage, span, :] if self.k_major else smem[stage, :, span]
        return tile
