"""What the mma.sync attention kernel is specialised on."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith.kernels.attention.variant import Variant
from warpsmith.ops import DeviceInfo

MMA_K = 16
SWIZZLE_COLUMNS = 64
RESERVED_BYTES = 1024  # of an SM's shared memory, for each CTA
TRAILER = 8  # the floats after the sums of a partial result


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


class Spec(NamedTuple):
    """A tile's rows are (query, head) pairs, with `pack` heads that share their keys."""

    variant: Variant
    dtype: str
    head_dim: int
    pack: int
    tiling: Tiling
    device: DeviceInfo
    splits_keys: bool = False

    @property
    def programmatic(self) -> bool:
        """Whether the target has programmatic dependent launch."""
        return self.device.capability >= 90

    @property
    def resident_ctas(self) -> int:
        return self.device.num_sms * self.tiling.ctas_per_sm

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

    @property
    def merges(self) -> bool:
        """Whether warps leave partial results in shared memory, or else write whole ones."""
        return self.tiling.warps_n > 1 or self.splits_keys

    @property
    def dynamic_bytes(self) -> int:
        """Of Q, K, V and a short message, or of the partial results that take their place."""
        tiling = self.tiling
        operands = 2 * self.shared_dim * (tiling.tile_m + 2 * tiling.stages * tiling.tile_n) + 16
        partials = 4 * tiling.warps_n * tiling.tile_m * (self.mma_dim + TRAILER)
        # Equal shares need equal numbers of CTAs on all SMs, so no further one may fit.
        excluding = self.device.shared_bytes // (tiling.ctas_per_sm + 1)
        return max(operands, partials * self.merges, excluding * self.splits_keys)

    @property
    def fits(self) -> bool:
        """Whether an SM has the shared memory for `ctas_per_sm` CTAs."""
        starts = 16 * (self.tiling.stages + 1) * self.tiling.tile_n * self.variant.paged
        each = self.dynamic_bytes + padded(starts, 1024) + RESERVED_BYTES
        return self.tiling.ctas_per_sm * each <= self.device.shared_bytes + RESERVED_BYTES


def padded(size: int, multiple: int) -> int:
    """The least multiple that is not below `size`."""
    return -(-size // multiple) * multiple
