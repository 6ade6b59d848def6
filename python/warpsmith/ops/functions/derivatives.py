"""Forward-mode differentiation of a list of steps. At a kink, the choice is torch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from warpsmith.ops.functions.spellings import ROUNDINGS, where
from warpsmith.ops.functions.values import Recording, Step, Value


def _larger(a: Value, b: Value) -> tuple[Any, Any]:
    """The shares of the operands of a maximum, which are halves at a tie."""
    share = (a > b) + 0.5 * (a == b)
    return share, 1 - share


def _chosen(y: Value, a: Value, b: Value) -> tuple[Any, Any]:
    """The same for an extreme `y` that prefers a number to a NaN."""
    share = (y == a) - 0.5 * (a == b)
    return share, 1 - share


# The partial derivatives of each step, from its result `y` and its inputs.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y / b),
    "remainder": lambda y, a, b: (1, -(a // b)),
    "fmod": lambda y, a, b: (1, -(a / b).trunc()),
    "power": lambda y, a, b: (b * a ** (b - 1), where(y.recording, a == 0, 0, y * a.log())),
    "maximum": lambda y, a, b: _larger(a, b),
    "minimum": lambda y, a, b: _larger(b, a),
    "maximum_number": _chosen,
    "minimum_number": _chosen,
    "clamp_min": lambda y, a, b: (a >= b, a < b),
    "clamp_max": lambda y, a, b: (a <= b, a > b),
    "fmax": lambda y, a, b: (y == a, y != a),
    "fmin": lambda y, a, b: (y == a, y != a),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "copysign": lambda y, a, b: (a.sign() * y.sign(), 0),
    "negative": lambda y, a: (-1,),
    "absolute": lambda y, a: (a.sign(),),
    "cast": lambda y, a: (1,),
    "round_to": lambda y, a: (1,),
    "exp": lambda y, a: (y,),
    "exp2": lambda y, a: (y * math.log(2),),
    "log": lambda y, a: (1 / a,),
    "log2": lambda y, a: (math.log2(math.e) / a,),
    "log10": lambda y, a: (math.log10(math.e) / a,),
    "log1p": lambda y, a: (1 / (1 + a),),
    "sqrt": lambda y, a: (0.5 / y,),
    "rsqrt": lambda y, a: (-0.5 * y**3,),
    "erf": lambda y, a: (2 / math.sqrt(math.pi) * (-a * a).exp(),),
    "sigmoid": lambda y, a: (y * (1 - y),),
    "sin": lambda y, a: (a.cos(),),
    "cos": lambda y, a: (-a.sin(),),
    "tan": lambda y, a: (1 + y * y,),
    "sinh": lambda y, a: (a.cosh(),),
    "cosh": lambda y, a: (a.sinh(),),
    "tanh": lambda y, a: (1 - y * y,),
    "asin": lambda y, a: ((1 - a * a).rsqrt(),),
    "acos": lambda y, a: (-(1 - a * a).rsqrt(),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "asinh": lambda y, a: ((1 + a * a).rsqrt(),),
}


def differentiate(name: str, steps: Sequence[Step]) -> Value:
    """The derivative of the last step by the first argument."""
    recording = Recording(name, steps)
    values = [Value(recording, position, step[1]) for position, step in enumerate(steps)]
    tangents: dict[int, Any] = {}  # of the steps that depend on that argument
    for position, (op, dtype, inputs, detail) in enumerate(steps):
        if dtype[0] != "f" or op in (*ROUNDINGS, "floor_divide"):
            continue
        if op == "argument" and detail == "0":
            tangents[position] = 1.0
        elif not any(x in tangents for x in inputs):
            continue
        elif op == "where":
            arms = [tangents.get(x, 0.0) for x in inputs[1:]]
            tangents[position] = where(recording, values[inputs[0]], *arms)
        else:
            partials = _PARTIALS[op](values[position], *[values[x] for x in inputs])
            pairs = zip(partials, inputs, strict=True)
            first, *others = [partial * tangents[x] for partial, x in pairs if x in tangents]
            tangents[position] = sum(others, first)
    return recording.converted(tangents.get(len(steps) - 1, 0.0), "float32")
