"""Counter-based random numbers: functions of a seed and a counter, with no state."""

from __future__ import annotations

import math

from warpsmith._core import expr
from warpsmith._core.expr import Expr
from warpsmith.builder.intrinsics import Intrinsic
from warpsmith.builder.lifting import lifted
from warpsmith.errors import CompileError

__all__ = ["philox", "philox_word", "rand", "randn"]

philox_word = Intrinsic(
    "philox_word", "`T.philox(seed, counter)[word % 4]`, for a constant `word`."
)
_abs, _cos, _log, _sqrt = map(Intrinsic, ("abs", "cos", "log", "sqrt"))


def philox(seed: Expr | int, counter: Expr | int) -> tuple[Expr, Expr, Expr, Expr]:
    """The four uint32 of Philox4x32-10. `seed` is the key and `counter` the lower half of the
    counter, whose upper half is 0. Both are integers, taken as uint64."""
    key, count = _as_uint64(seed, "seed"), _as_uint64(counter, "counter")
    a, b, c, d = (philox_word(key, count, word) for word in range(4))
    return a, b, c, d


@lifted
def rand(seed: Expr | int, counter: Expr | int) -> Expr:
    """A uniform float32 in [0, 1): the top 24 bits of `T.philox(seed, counter // 4)[counter % 4]`,
    over 2**24. So a thread's four neighbouring counters cost one Philox."""
    count = _as_integer(counter, "counter")
    a, b, c, d = philox(seed, count // 4)
    is_even = count % 2 == 0
    pairs = expr.Select(is_even, a, b), expr.Select(is_even, c, d)
    return _uniform(expr.Select(count % 4 < 2, *pairs))


@lifted
def randn(seed: Expr | int, counter: Expr | int) -> Expr:
    """A standard normal float32, by the Box-Muller transform of `T.philox`'s last two words."""
    _, _, radial, angular = philox(seed, counter)
    nonzero = (expr.cast(radial, "float32") + 1.0) * 2.0**-32
    # The magnitude, since fast math's logarithm may have either sign close to 1.
    radius = _sqrt(2.0 * _abs(_log(nonzero)))
    return radius * _cos((_uniform(angular) - 0.5) * math.tau)


def _uniform(word: Expr) -> Expr:
    return expr.cast(word >> 8, "float32") * 2.0**-24


@lifted
def _as_uint64(value: Expr | int, name: str) -> Expr:
    return expr.cast(_as_integer(value, name), "uint64")


def _as_integer(value: Expr | int, name: str) -> Expr:
    given = expr.convert(value)
    if not given.dtype.startswith(("int", "uint")) or given.type.bits > 64 or given.type.lanes > 1:
        raise CompileError(
            f"the {name} is an integer of at most 64 bits, but {value} is {given.dtype}"
        )
    return given
