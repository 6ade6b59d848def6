"""What happens to a warpgroup's scores before the softmax."""

from __future__ import annotations

import math

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.masking import hide_outside
from warpsmith.kernels.attention.sm90.tile import Tile
from warpsmith.kernels.attention.sm90.tiling import Tiling
from warpsmith.lang.types import Bool, Buffer, Expr, Int


class Block:
    """A consumer's 64 queries and the keys of block `index`. `mod_crosses` is for `mask_mod`."""

    def __init__(
        self,
        tile: Tile,
        tiling: Tiling,
        consumer: Int,
        index: Int,
        mod_crosses: Bool,
        is_first: bool,
    ) -> None:
        self.scores, self.mask, self.batch = tile.args.scores, tile.sequence.mask, tile.batch
        self.head, self.query = tile.part(tiling, consumer)
        self.key, self.mod_crosses = T.bind(index * tiling.tile_n), mod_crosses
        # The end of the keys, and a diagonal that is aligned with the blocks, cross only the first.
        variant = self.mask.variant
        is_aligned = variant.causal is True and not variant.bottom_right
        is_aligned &= tiling.tile_n % tiling.tile_m == 0
        self.band_crosses: Bool = False
        if is_first or variant.window_left or (variant.bounded_right and not is_aligned):
            self.band_crosses = T.bind(self.mask.crosses(self.query, 64, self.key, tiling.tile_n))

    def transform(self, S: Buffer) -> None:
        """Applies the soft cap and `score_mod`."""

        def transformed(product: Expr, i: Expr, j: Expr) -> Expr:
            return self.scores.transform(product, *self._pair(i, j))

        if not self.scores.is_identity:
            Tx.wg.map(S, transformed, S, lambda i, j: i, lambda i, j: j)

    @T.inline
    def hide(self, S: Buffer) -> None:
        """Sets the scores of the keys that are not visible to -inf."""
        if self.mod_crosses:
            Tx.wg.select(S, S, -math.inf, lambda i, j: self.mask.allows(*self._pair(i, j)))
        if self.band_crosses:
            self._hide_outside_band(S)

    def _pair(self, i: Expr, j: Expr) -> tuple[Expr, Expr, Expr, Expr]:
        return self.batch, self.head, self.query + i, self.key + j

    def _hide_outside_band(self, S: Buffer) -> None:
        def begin(i: Expr) -> Int:
            return self.mask.first_key(self.query + i) - self.key

        def end(i: Expr) -> Int:
            return self.mask.end_key(self.query + i) - self.key

        hide_outside(S, begin if self.mask.variant.window_left else None, end)
