"""What happens to a warpgroup's scores S before the softmax. S[0, 0] is that of (query, key)."""

from __future__ import annotations

import math
from collections.abc import Callable

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.softmax import alloc_rows
from warpsmith.kernels.attention.sm90.tile import Tile
from warpsmith.lang.types import Buffer, Expr, Int


def transform(S: Buffer, tile: Tile, head: Int, query: Int, key: Int) -> None:
    """Applies the soft cap and `score_mod`."""

    def transformed(product: Expr, i: Expr, j: Expr) -> Expr:
        return tile.args.scores.transform(product, tile.batch, head, query + i, key + j)

    Tx.wg.map(S, transformed, S, lambda i, j: i, lambda i, j: j)


def hide_by_mask_mod(S: Buffer, tile: Tile, head: Int, query: Int, key: Int) -> None:
    """Sets the scores that `mask_mod` hides to -inf."""
    mask = tile.sequence.mask
    Tx.wg.select(S, S, -math.inf, lambda i, j: mask.allows(tile.batch, head, query + i, key + j))


def hide_band(S: Buffer, tile: Tile, query: Int, key: Int) -> None:
    """Sets the scores outside the band, and past the last key, to -inf."""
    mask = tile.sequence.mask
    begin = (lambda i: mask.first_key(query + i) - key) if mask.variant.window_left else None
    hide_outside(S, begin, lambda i: mask.end_key(query + i) - key)


def hide_outside(
    S: Buffer, begin_of: Callable[[Expr], Int] | None, end_of: Callable[[Expr], Int] | None
) -> None:
    """Sets to -inf each row's columns before `begin_of(row)`, and those from `end_of(row)` on."""
    # Counted from a thread's first column, each element is compared with a constant.
    column = T.bind(T.lane_id([32]) % 4 * 2)
    begin, end = alloc_rows(S, "int32"), alloc_rows(S, "int32")
    Tx.wg.fill(begin, lambda i, _: begin_of(i) - column if begin_of else 0)
    Tx.wg.fill(end, lambda i, _: end_of(i) - column if end_of else 0)

    def kept(score: Expr, j: Expr, begin: Expr, end: Expr) -> Expr:
        is_inside = (j < end if end_of else True) & (j >= begin if begin_of else True)
        return T.Select(is_inside, score, -math.inf)

    Tx.wg.map(S, kept, S, lambda _, j: j - column, begin, end)
