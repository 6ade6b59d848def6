"""From the product of a query and a key to the exponent of its weight."""

from __future__ import annotations

import math

from warpsmith import T
from warpsmith.lang.types import Expr, Float, Int
from warpsmith.ops import Bound

LOG2_E = math.log2(math.e)


class Scores:
    """A product is scaled, then soft-capped, then given to `score_mod`.

    The last multiplication is left to the softmax, which fuses it: a key's weight is in
    proportion to `2 ** (transform(product, ...) * factor)`. Make this object on the host.
    """

    def __init__(
        self, head_dim: Int, scale: Float, softcap: Float | None, score_mod: Bound | None
    ) -> None:
        self.score_mod = score_mod
        self.is_identity = softcap is None and self.score_mod is None
        scale = T.Select(scale == 0, T.rsqrt(T.float64(head_dim)), scale)
        self.scale = T.bind(T.float32(scale))
        self.softcap = None if softcap is None else T.bind(T.float32(softcap))
        self._tanh_scale = None if softcap is None else _as_float32(scale / softcap)
        pending = 1.0 if self.score_mod is not None else scale if softcap is None else softcap
        self.factor = _as_float32(pending * LOG2_E)

    def capped(self, product: Expr) -> Expr:
        """`tanh(product * scale / softcap)`."""
        return T.cuda.tanh_approx(product * self._tanh_scale)

    def transform(self, product: Expr, batch: Int, head: Int, i: Int, j: Int) -> Expr:
        """The score of query i and key j, short of `factor`."""
        score = product if self.softcap is None else self.capped(product)
        if self.score_mod is None:
            return score
        score = score * (self.scale if self.softcap is None else self.softcap)
        return self.score_mod(score, batch, head, i, j)

    @property
    def has_slope(self) -> bool:
        """Whether `slope` may be other than 1, as it is not where `score_mod` adds a bias."""
        if self.softcap is not None or self.score_mod is None:
            return self.softcap is not None
        op, _, _, detail = self.score_mod.traced.derivative().steps[-1]
        return op != "constant" or float(detail) != 1

    def slope(self, product: Expr, batch: Int, head: Int, i: Int, j: Int) -> Float:
        """The derivative of the final score by the scaled one."""
        score, slope = product * self.scale, T.float32(1)
        if self.softcap is not None:
            tanh = self.capped(product)
            score, slope = tanh * self.softcap, T.fma(-tanh, tanh, 1.0)
        if self.score_mod is None:
            return slope
        return slope * self.score_mod.with_derivative(score, batch, head, i, j)[1]


def _as_float32(value: Float) -> Expr:
    """A positive value as a normal float32, so that it times 0 or an infinity is no NaN."""
    return T.bind(T.float32(T.min(T.max(T.float64(value), 1.2e-38), 3.4e38)))
