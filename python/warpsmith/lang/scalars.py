"""Values that are worked out once."""

from __future__ import annotations

from warpsmith import core_language as T
from warpsmith.lang.types import Expr, Scalar


def materialize(value: Expr) -> Scalar:
    """A variable that holds `value`, so that it is computed here and not again at each use."""
    scalar = T.local_scalar(value.dtype)
    T.store(scalar, value)
    return scalar
