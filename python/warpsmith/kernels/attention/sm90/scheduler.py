"""Which tiles of queries a CTA computes, and which keys they see."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.sm90.tiling import Tiling
from warpsmith.lang.types import Buffer, Expr, Int


@T.meta_class
class TileScheduler:
    """Puts the tiles of all heads in one order, and gives each CTA one tile in each wave.

    The order goes through `raster_group` heads at a time, so that the running CTAs find their keys
    in L2. Causal tiles differ in length, so a group's tiles are sorted by it: falling in the last
    group, rising in the one before, and so on. Waves are assigned to the CTAs forwards and
    backwards in turn, which then gives every CTA nearly the same total.
    """

    def __init__(
        self,
        Q: Buffer,
        K: Buffer,
        tiling: Tiling,
        causal: bool,
        raster_group: Int,
        cta: Expr,
        ctas: Expr,
    ) -> None:
        self.tiling, self.causal, self.kv_length = tiling, causal, K.shape[2]
        # Unsigned, since that makes division cheaper.
        self.raster_group = T.uint32(raster_group if causal else 1)
        self.cta, self.ctas = T.uint32(cta), T.uint32(ctas)
        self.heads = T.uint32(Q.shape[1])
        self.all_heads = T.uint32(Q.shape[0]) * self.heads
        self.per_head = T.uint32(T.ceildiv(Q.shape[2], tiling.tile_m))

    def has_tile(self, wave: Int) -> Expr:
        """Whether this CTA has a tile in a wave."""
        return self._position(wave) < self.all_heads * self.per_head

    def coordinates(self, wave: Int) -> tuple[Expr, Expr, Expr]:
        """That tile's first query, head and batch."""
        position, group_tiles = self._position(wave), self.raster_group * self.per_head
        group, within = position // group_tiles, position % group_tiles
        head, tile = group * self.raster_group, within
        if self.causal:
            width = T.min(self.raster_group, self.all_heads - head)
            falling = ((self.all_heads - 1) // self.raster_group - group) & 1 == 0
            head += within % width
            tile = T.Select(falling, self.per_head - 1 - within // width, within // width)
        query = T.int32(tile) * self.tiling.tile_m
        return query, T.int32(head % self.heads), T.int32(head // self.heads)

    def visible_keys(self, query: Int) -> Expr:
        """How many keys a query sees."""
        return T.min(query + 1, self.kv_length) if self.causal else self.kv_length

    def kv_blocks(self, query: Int) -> Expr:
        """How many blocks of keys the tile from `query` on sees."""
        return T.ceildiv(self.visible_keys(query + self.tiling.tile_m - 1), self.tiling.tile_n)

    def _position(self, wave: Int) -> Expr:
        return wave * self.ctas + T.Select(wave & 1 == 0, self.cta, self.ctas - 1 - self.cta)
