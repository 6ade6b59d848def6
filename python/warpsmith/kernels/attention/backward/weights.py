"""Recomputes the weights P from a step's products S. Both are transposed: a row is a key."""

from __future__ import annotations

import math
from collections.abc import Callable

from warpsmith import T, Tx
from warpsmith.kernels.attention.backward.problem import Problem
from warpsmith.kernels.attention.backward.shared import Shared, Step, Tile
from warpsmith.kernels.attention.sm90.masking import hide_outside
from warpsmith.lang.types import Buffer, Expr, Float, Int


class Weights:
    """The elementwise work on the scores of the keys from `top` on in a tile.

    P is rounded to 16 bits before dS is computed from it, since registers cannot hold two float32
    tiles beside dK and dV. Under a function whose slope varies, P times that slope is kept too.
    """

    def __init__(
        self, problem: Problem, shared: Shared, top: Int, message: Int, stage: Int
    ) -> None:
        self.shared, self.top, self.message, self.stage = shared, top, message, stage
        self.scores, self.shift = problem.args.scores, problem.shift

    @T.inline
    def compute(self, P: Buffer, sloped: Buffer, S: Buffer, lse: Buffer, masked: Expr) -> None:
        """Fills P, and `sloped` unless it is P itself. It overwrites S."""
        if sloped is P:
            self._transform(S)
            if masked:
                self._hide(S)
            self._exponentiate(S, lse)
            Tx.wg.cast(P, S)
        elif masked:
            self._compute_with_slope(P, sloped, S, lse, True)
        else:
            self._compute_with_slope(P, sloped, S, lse, False)

    def _compute_with_slope(
        self, P: Buffer, sloped: Buffer, S: Buffer, lse: Buffer, masked: bool
    ) -> None:
        slope = T.alloc_cast_frag(S, "float32")
        self._map_scores(slope, self.scores.slope, S)
        self._transform(S)
        if masked:
            self._hide(S)
        self._exponentiate(S, lse)
        Tx.wg.cast(P, S)
        if self.scores.score_mod is None:
            Tx.wg.mul(sloped, S, slope)
        else:  # Where a key has no weight, the slope may be anything.
            Tx.wg.map(sloped, lambda p, slope: T.Select(p == 0, 0.0, p * slope), S, slope)

    def _read(self) -> tuple[Tile, Step]:
        return self.shared.tile(self.message), self.shared.step(self.stage)

    def _map_scores(self, result: Buffer, function: Callable[..., Float], S: Buffer) -> None:
        tile, step = self._read()
        batch, head, query, key = map(
            T.bind, (tile.batch, step.head, step.query, tile.key + self.top)
        )
        indices = lambda _, i: query + i, lambda j, _: key + j
        Tx.wg.map(result, lambda s, i, j: function(s, batch, head, i, j), S, *indices)

    def _transform(self, S: Buffer) -> None:
        if not self.scores.is_identity:
            self._map_scores(S, self.scores.transform, S)

    def _exponentiate(self, S: Buffer, lse: Buffer) -> None:
        def weight(score: Expr, lse: Expr) -> Expr:
            exponent = T.fma(score, self.scores.factor, -lse)
            if self.scores.score_mod is not None:
                # A bias such as -1e30 on a whole row leaves rounding errors that would overflow.
                exponent = T.min(exponent, float(self.shift))
            return T.cuda.exp2_approx(exponent)

        Tx.wg.map(S, weight, S, lse)

    def _hide(self, S: Buffer) -> None:
        """Sets the hidden scores to -inf."""
        tile, step = self._read()
        mask, variant = self.shared.mask(tile), self.shared.args.variant
        key, query = T.bind(tile.key + self.top), T.bind(step.query)

        def begin_of(j: Expr) -> Int:
            return T.Select(key + j < mask.kv_length, mask.first_query(key + j) - query, S.shape[1])

        # Padded queries have no weight anyway, unless `score_mod` makes a NaN of them.
        has_end = variant.window_left or variant.score_mod is not None
        hide_outside(S, begin_of, (lambda j: mask.end_query(key + j) - query) if has_end else None)
        if variant.mask_mod is not None:
            self._map_scores(S, lambda s, *pair: T.Select(mask.allows(*pair), s, -math.inf), S)


def widen(P: Buffer) -> Buffer:
    """A 16-bit tile as float32. A plain cast takes the pairs apart, in 48 more instructions."""
    wide = T.alloc_cast_frag(P, "float32")
    if P.dtype == "bfloat16":
        pairs, bits = P.local(-1).view("uint32"), wide.local(-1, 2).view("uint32")
        Tx.map(bits[:, 0], lambda pair: pair << 16, pairs)
        Tx.map(bits[:, 1], lambda pair: pair & T.uint32(0xFFFF0000), pairs)
    else:
        Tx.wg.cast(wide, P)
    return wide
