"""The tilings of the grouped kernel. They describe C.T, so `n` is the most rows that a tile has."""

from __future__ import annotations

import math

import numpy as np

from warpsmith.kernels.gemm.sm90.tiling import USABLE_BYTES, Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.tma import SWIZZLE_BYTES

BOX = 64  # The side of the squares in which a consumer stores C.
TILE_COLUMNS = 2 * BOX
ROW_STEP = 16  # The MMAs cover a tile's rows in multiples of this.
# Tiles of up to so many rows take as long as their part of B takes to arrive, and read it once.
SHORT = 64
MOST_ROWS_TO_GATHER = 32  # in the average group; see gather.py


def ranked_tilings(spec: GemmSpec, groups: int, rows: float, n: int, num_sms: int) -> list[Tiling]:
    """Best first, for groups of C that have so many `rows` on average, and `n` columns.

    A taller tile loads less for each MMA. A shorter one has more stages, which pays while DRAM is
    the limit, and spreads a small product over more SMs.
    """

    def suffices(height: int) -> bool:
        tiles = groups * math.ceil(rows / height + 0.5) * math.ceil(n / TILE_COLUMNS)
        return rows <= (height / 4 if height == SHORT else height / 2) or tiles <= num_sms

    heights = (SHORT, 128, 256) if spec.fast_accumulation else (SHORT, 128)
    best = next(filter(suffices, heights), heights[-1])
    return [fitted(spec, height) for height in sorted(heights, key=lambda x: abs(x - best))]


def fitted(spec: GemmSpec, rows: int) -> Tiling:
    """The tiling with as many stages as shared memory holds."""
    boxes, indices = 2 * BOX * BOX * np.dtype(spec.c_dtype).itemsize, 2 * 4 * rows
    stage = (TILE_COLUMNS + rows) * SWIZZLE_BYTES + (4 * rows + 8) * spec.block_scaled
    stages = (USABLE_BYTES - boxes - indices) // stage
    overlaps = spec.fast_accumulation and spec.c_aligned and spec.c_dtype != "float32"
    return Tiling(TILE_COLUMNS, rows, stages, swap_ab=True, overlap_epilogue=overlaps)
