"""How attention is divided into tiles."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith.kernels.parts.scalars import ceildiv


class Tiling(NamedTuple):
    """A CTA takes a tile of queries, 64 for each consumer warpgroup, through blocks of keys."""

    consumers: int
    tile_n: int  # the keys in a block
    stages: int  # of K, and of V

    @property
    def tile_m(self) -> int:
        """The queries in a tile."""
        return 64 * self.consumers

    def padded(self, length: int) -> int:
        """`length` queries, rounded up to whole tiles."""
        return ceildiv(length, self.tile_m) * self.tile_m

    @property
    def registers(self) -> tuple[int, int]:
        """Of a producer thread and of a consumer thread. Together they fill the SM."""
        return (24, 240) if self.consumers == 2 else (32, 160)


_HEAD_DIM_128 = Tiling(consumers=2, tile_n=128, stages=2)
_TWO = Tiling(consumers=2, tile_n=128, stages=3)
_THREE = Tiling(consumers=3, tile_n=96, stages=4)


def ranked_tilings(head_dim: int, length: int) -> list[Tiling]:
    """The tilings for `length` queries, best first."""
    if head_dim == 128:
        return [_HEAD_DIM_128]
    # With a head_dim of 64 the exponentials take as long as the MMAs. A third warpgroup gains about
    # a tenth, unless its taller tiles add more than that in padding after the last query.
    return [_THREE, _TWO] if _THREE.padded(length) <= 1.1 * _TWO.padded(length) else [_TWO, _THREE]
