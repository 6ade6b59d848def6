"""Cheaper forms of the functions in activations, for results that are rounded to 16 bits.

Each is within 1e-6 of the exact value, and also within 1e-4 of its size: under half of what
rounding to float16 changes. The hardware's own tanh is not, and would spoil the tail of a GELU.
"""

from __future__ import annotations

import math

from warpsmith import T
from warpsmith.lang.types import Expr

_LOG2_E = math.log2(math.e)
# -log2(1 - erf(x)) / x for positive x, highest power first, fitted to the error of erf itself.
_ERF = (0.00294417046, -0.0295901397, 0.148665826, 0.918509223, 1.62788904)


def _linear_near_zero(far: Expr, near: Expr) -> Expr:
    """A test of the argument, and not of `far`, would become a branch around it."""
    return T.Select(T.abs(far) < 2.0**-7, near, far)


def sigmoid(x: Expr) -> Expr:
    """1 / (1 + exp(-x))."""
    return T.cuda.rcp_approx(1.0 + T.cuda.exp2_approx(x * -_LOG2_E))


def tanh(x: Expr) -> Expr:
    """1 - 2 / (1 + exp(2x)), which near 0 would cancel."""
    far = T.fma(T.cuda.rcp_approx(1.0 + T.cuda.exp2_approx(x * (2 * _LOG2_E))), -2.0, 1.0)
    return _linear_near_zero(far, x)


def erf(x: Expr) -> Expr:
    """One minus the exponential of a polynomial, which likewise would cancel near 0."""
    size, rate = T.abs(x), T.float32(_ERF[0])
    for coefficient in _ERF[1:]:
        rate = T.fma(rate, size, coefficient)
    far = T.copysign(1.0 - T.cuda.exp2_approx(-size * rate), x)
    return _linear_near_zero(far, x * (2 / math.sqrt(math.pi)))


FOR_16_BITS = {"sigmoid": sigmoid, "tanh": tanh, "erf": erf}
