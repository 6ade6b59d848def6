"""How attention is divided into tiles."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith.kernels.attention.variant import Variant
from warpsmith.kernels.parts.scalars import ceildiv


class Tiling(NamedTuple):
    """A CTA takes a tile of queries, 64 for each consumer warpgroup, through blocks of keys.

    Wide heads leave no registers for Q, and no shared memory for the output.
    """

    consumers: int
    tile_n: int  # the keys in a block
    k_stages: int  # A stage of K is held through its softmax, so it may need more than V.
    v_stages: int
    q_in_registers: bool = True
    tma_store: bool = True
    tile_heads: int = 1  # With 2, the consumers take the same queries of heads that share keys.
    ping_pong: bool = True

    @property
    def tile_m(self) -> int:
        """The queries in a tile."""
        return 64 * self.consumers // self.tile_heads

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


def shared_columns(head_dim: int) -> int:
    """The columns of a tile in shared memory: whole rows of the 128-byte swizzle."""
    return ceildiv(head_dim, 64) * 64


_THREE = Tiling(consumers=3, tile_n=96, k_stages=4, v_stages=4)
# By the widest head that each serves.
_BY_WIDTH = {
    64: Tiling(consumers=2, tile_n=128, k_stages=4, v_stages=3),
    128: Tiling(consumers=2, tile_n=128, k_stages=3, v_stages=2),
    192: Tiling(
        consumers=2, tile_n=112, k_stages=2, v_stages=2, q_in_registers=False, tma_store=False
    ),
    256: Tiling(
        consumers=2, tile_n=80, k_stages=2, v_stages=2, q_in_registers=False, tma_store=False
    ),
}


def ranked_tilings(
    variant: Variant, head_dim: int, length: int, kv_length: int, group: int
) -> list[Tiling]:
    """The tilings for `length` queries, in heads of which `group` share their keys; best first."""
    tilings = [next(tiling for widest, tiling in _BY_WIDTH.items() if head_dim <= widest)]
    if variant.score_mod or variant.mask_mod:  # They need the registers.
        tilings = [tilings[0]._replace(q_in_registers=False)]
    elif head_dim <= 64 and not variant.packed:
        # The exponentials now take as long as the MMAs. A third warpgroup gains about a tenth,
        # unless its taller tiles add more than that in padding after the last query.
        is_better = _THREE.padded(length) <= 1.1 * tilings[0].padded(length)
        tilings.insert(0 if is_better else 1, _THREE)
    elif (
        96 < head_dim <= 128
        and min(length, kv_length) >= 2048
        and not (variant.packed or variant.softcap)
    ):
        # Here the tensor cores are the limit, and handing them over at a barrier costs 7 to 10%.
        tilings.insert(0, tilings[0]._replace(ping_pong=False))
    # Shorter tiles waste less after the end of a short sequence.
    has_mask_by_head = variant.mask_mod is not None and variant.mask_mod.uses(1)
    if (variant.packed or length <= 64) and group % 2 == 0 and not has_mask_by_head:
        tilings.insert(0, tilings[0]._replace(tile_heads=2))
    return tilings
