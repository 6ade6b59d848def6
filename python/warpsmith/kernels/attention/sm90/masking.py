"""Masks a range of columns in each row of a wgmma accumulator."""

from __future__ import annotations

import math
from collections.abc import Callable

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.softmax import alloc_rows
from warpsmith.lang.types import Buffer, Expr, Int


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
