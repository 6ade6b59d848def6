"""Recomputes the weights P from a step's products S. Both are transposed: a row is a key."""

from __future__ import annotations

import math
from collections.abc import Callable

from warpsmith import T, Tx
from warpsmith.kernels.attention.backward.problem import LSE, Problem
from warpsmith.kernels.attention.backward.shared import Shared, Step, Tile
from warpsmith.kernels.attention.sm90.masking import hide_outside
from warpsmith.lang.types import Buffer, Expr, Float, Int, Region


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
    def compute(self, P: Buffer, sloped: Buffer, S: Buffer) -> None:
        """Waits for the MMA into S. Fills P, and `sloped` unless it is P itself."""
        masked = self.shared.step(self.stage).masked != 0
        lse = self.shared.stats[self.stage, LSE : LSE + 1]
        if self.scores.is_identity:
            # Plain scores leave the registers to load lse during the MMA.
            held = load_columns(S, lse)
            T.wgmma_wait()
            if masked:
                self._hide(S)
            self._exponentiate(P, S, held)
        else:
            T.wgmma_wait()
            # With the whole of it in each branch, only 16-bit tiles outlive them.
            if masked:
                self._compute_transformed(P, sloped, S, lse, True)
            else:
                self._compute_transformed(P, sloped, S, lse, False)

    def _compute_transformed(
        self, P: Buffer, sloped: Buffer, S: Buffer, lse: Region, masked: bool
    ) -> None:
        slope = T.alloc_cast_frag(S, "float32")
        if sloped is not P:
            self._map_scores(slope, self.scores.slope, S)
        self._map_scores(S, self.scores.transform, S)
        if masked:
            self._hide(S)
        self._exponentiate(P, S, lse)
        if self.scores.score_mod is None:
            Tx.wg.mul(sloped, S, slope)
        elif sloped is not P:  # Where a key has no weight, the slope may be anything.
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

    def _exponentiate(self, P: Buffer, S: Buffer, lse: Buffer | Region) -> None:
        def weight(score: Expr, lse: Expr) -> Expr:
            exponent = T.fma(score, self.scores.factor, -lse)
            if self.scores.score_mod is not None:
                # A bias such as -1e30 on a whole row leaves rounding errors that would overflow.
                exponent = T.min(exponent, float(self.shift))
            return T.cuda.exp2_approx(exponent)

        Tx.wg.map(S, weight, S, lse)
        Tx.wg.cast(P, S)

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


def load_columns(S: Buffer, values: Region) -> Buffer:
    """A value for each column of S, in the threads that share the column."""
    held = T.alloc_local((1, S.shape[1]), "float32", layout=S.layout.reduce(S.shape, axes=0))
    Tx.wg.copy(held, values)
    return held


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
