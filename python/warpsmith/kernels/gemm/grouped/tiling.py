"""The tilings of the grouped kernel. They describe C.T, so `n` is the most rows that a tile has."""

from __future__ import annotations

import numpy as np

from warpsmith.kernels.gemm.sm90.tiling import USABLE_BYTES, Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.tma import SWIZZLE_BYTES

BOX = 64  # The side of the squares in which a consumer stores C.
TILE_COLUMNS = 2 * BOX
ROW_STEP = 16  # The MMAs cover a tile's rows in multiples of this.


def ranked_tilings(spec: GemmSpec, rows: float, n: int, gathers: bool) -> list[Tiling]:
    """Best first, for groups of C that have so many `rows` on average, and `n` columns."""
    tallest = 256 if spec.fast_accumulation else 128
    multicasts = spec.a_k_major and not gathers and n > TILE_COLUMNS
    short, tall = fitted(spec, 64, 1), fitted(spec, tallest, 2 if multicasts else 1)
    return [short, tall] if rows <= 24 else [tall, short]


def fitted(spec: GemmSpec, rows: int, cluster: int) -> Tiling:
    """The tiling with as many stages as shared memory holds."""
    free = USABLE_BYTES - 2 * BOX * BOX * np.dtype(spec.c_dtype).itemsize
    stage = (TILE_COLUMNS + rows) * SWIZZLE_BYTES + (4 * rows + 8) * spec.block_scaled
    overlaps = spec.fast_accumulation and spec.c_aligned and spec.c_dtype != "float32"
    return Tiling(
        TILE_COLUMNS, rows, free // stage, cluster, swap_ab=True, overlap_epilogue=overlaps
    )
