"""What the mma.sync attention kernel is specialised on."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith.kernels.attention.variant import Variant

MMA_K = 16
SWIZZLE_COLUMNS = 64


class Tiling(NamedTuple):
    """A CTA's warps form a grid. Each takes `warp_m` rows of Q and `warp_n` of a block's keys."""

    warps_m: int
    warps_n: int
    warp_m: int
    warp_n: int
    stages: int = 1  # of K, and of V
    ctas_per_sm: int = 2

    @property
    def tile_m(self) -> int:
        return self.warps_m * self.warp_m

    @property
    def tile_n(self) -> int:
        return self.warps_n * self.warp_n

    @property
    def warps(self) -> int:
        return self.warps_m * self.warps_n

    def shared_bytes(self, head_dim: int, paged: bool) -> int:
        """Of Q, K and V, of where paged keys and values start, and of a short message."""
        rows = self.tile_m + 2 * self.stages * self.tile_n
        places = (self.stages + 1) * self.tile_n if paged else 0
        return 2 * padded(head_dim, SWIZZLE_COLUMNS) * rows + 16 * places + 16


class Spec(NamedTuple):
    """A tile's rows are (query, head) pairs, with `pack` heads that share their keys."""

    variant: Variant
    dtype: str
    head_dim: int
    pack: int
    tiling: Tiling
    programmatic: bool  # The target has programmatic dependent launch.
    split_ctas: int = 0  # If not 0, up to so many CTAs divide the keys of all requests.

    @property
    def tile_queries(self) -> int:
        """The queries of a tile. With packed sequences or a `mask_mod`, `pack` divides its rows."""
        return self.tiling.tile_m // self.pack

    @property
    def mma_dim(self) -> int:
        """The columns that are multiplied. Those past `head_dim` are zeros."""
        return padded(self.head_dim, MMA_K)

    @property
    def shared_dim(self) -> int:
        """The columns of a tile in shared memory."""
        return padded(self.head_dim, SWIZZLE_COLUMNS)


def padded(size: int, multiple: int) -> int:
    """The least multiple that is not below `size`."""
    return -(-size // multiple) * multiple
