"""Partial results of one row, over some of its keys, and how a warp merges them.

In memory a partial result is `mma_dim` sums of values, then the peak and the total of an
`Accumulator`, and padding. That fills a sector of global memory, and puts neighbouring rows in
different banks of shared memory.
"""

from __future__ import annotations

import math

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm80.config import TRAILER, Spec
from warpsmith.lang.types import Buffer, Expr, Float, Int


def weight(score: Expr, peak: Expr, factor: Float) -> Expr:
    """The weight of a score beside that of `peak`. Subtracting first is exact for huge ones too."""
    return T.cuda.exp2_approx((score - peak) * factor)


def reciprocal(total: Expr) -> Expr:
    """What a row's sums are multiplied by. Those of a row that has seen no key stay zero."""
    return T.Select(total == 0, 0.0, T.cuda.rcp_approx(total))


def log_sum_exp(peak: Expr, total: Expr, factor: Float) -> Expr:
    return T.Select(total == 0, -math.inf, peak * (factor * math.log(2)) + T.log(total))


@T.meta_class
class MergedRow:
    """A row's sums in the lanes of one warp. At first it has seen no key."""

    def __init__(self, spec: Spec, factor: Float) -> None:
        self.spec, self.factor = spec, factor
        self.O = self._tile("float32")
        self.peak, self.total = T.local_scalar("float32"), T.local_scalar("float32")
        Tx.warp.zero(self.O)
        self.peak, self.total = T.min_value("float32"), 0.0

    @T.inline
    def add(self, Partials: Buffer, count: Int) -> None:
        """Merges in the first `count` of some partial results, whose loads all overlap."""
        width, most = T.meta_var((self.spec.mma_dim, Partials.shape[0]))
        sums = [self._tile("float32") for _ in range(most)]
        trailers = T.alloc_local((most, 2), "float32")
        for i, O in T.static(enumerate(sums)):
            Tx.warp.zero(O)
            trailers[i, 0], trailers[i, 1] = self.peak, 0.0
            if i < count:
                Tx.warp.copy(O, Partials[i, : self.spec.head_dim])
                Tx.copy(trailers[i], Partials[i, width : width + 2])
        peak: T.let = T.max(self.peak, Tx.reduce(trailers[:, 0], "max"))
        decay: T.let = weight(self.peak, peak, self.factor)
        Tx.warp.mul(self.O, self.O, decay)
        self.peak, self.total = peak, self.total * decay
        for i, O in T.static(enumerate(sums)):
            scale = weight(trailers[i, 0], peak, self.factor)
            Tx.warp.fma(self.O, O, scale, self.O)
            self.total += trailers[i, 1] * scale

    @T.inline
    def store_partial(self, Partial: Buffer) -> None:
        width = T.meta_var(self.spec.mma_dim)
        Tx.warp.copy(Partial[: self.spec.head_dim], self.O)
        lane = T.lane_id([32])
        if lane < TRAILER:
            Partial[width + lane] = self.peak if lane == 0 else self.total

    @T.inline
    def store_result(self, Out: Buffer, Lse: Buffer | None, row: tuple[Int, Int, Int]) -> None:
        rounded = self._tile(self.spec.dtype)
        Tx.warp.mul(rounded, self.O, reciprocal(self.total))
        Tx.warp.copy(Out.sub[row], rounded)
        if Lse is not None and T.lane_id([32]) == 0:
            Lse[row] = log_sum_exp(self.peak, self.total, self.factor)

    def _tile(self, dtype: str) -> Buffer:
        tile: Buffer = Tx.warp.alloc((self.spec.head_dim,), dtype)
        return tile
