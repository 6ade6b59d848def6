"""How attention is divided into tiles."""

from __future__ import annotations

from typing import Any, NamedTuple

from warpsmith.kernels.parts.scalars import ceildiv


class Tiling(NamedTuple):
    """A CTA takes a tile of queries, 64 for each consumer warpgroup, through blocks of keys.

    Wide heads leave no registers for Q, and no shared memory for the output.
    """

    consumers: int
    tile_n: int  # the keys in a block
    stages: int  # of K, and of V
    q_in_registers: bool = True
    tma_store: bool = True
    knobs: tuple[tuple[str, Any], ...] = ()

    def knob(self, name: str, default: Any = False) -> Any:
        return dict(self.knobs).get(name, default)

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


def mma_columns(head_dim: int) -> int:
    """The columns that are multiplied. TMA fills those past `head_dim` with zeros."""
    return ceildiv(head_dim, 16) * 16


def shared_columns(head_dim: int, multiple: int = 32) -> int:
    """The columns of a tile in shared memory, which allow a swizzle of 64 or 128 bytes."""
    return ceildiv(head_dim, multiple) * multiple


_TWO = Tiling(consumers=2, tile_n=128, stages=3)
_THREE = Tiling(consumers=3, tile_n=96, stages=4)
# By the widest head that each serves.
_WIDER = {
    128: Tiling(consumers=2, tile_n=128, stages=2),
    160: Tiling(consumers=2, tile_n=96, stages=2),
    192: Tiling(consumers=2, tile_n=112, stages=2, q_in_registers=False, tma_store=False),
    256: Tiling(consumers=2, tile_n=80, stages=2, q_in_registers=False, tma_store=False),
}


def ranked_tilings(head_dim: int, length: int | None) -> list[Tiling]:
    """The tilings for `length` queries, best first. None stands for packed sequences."""
    if head_dim > 64:
        return [next(tiling for widest, tiling in _WIDER.items() if head_dim <= widest)]
    # With a head_dim of 64 the exponentials take as long as the MMAs. A third warpgroup gains about
    # a tenth, unless its taller tiles add more than that in padding after the last query.
    is_taller = length is not None and _THREE.padded(length) <= 1.1 * _TWO.padded(length)
    return [_THREE, _TWO] if is_taller else [_TWO, _THREE]
