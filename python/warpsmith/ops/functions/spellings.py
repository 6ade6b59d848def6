"""The elementwise functions of torch, NumPy and T, in terms of a few kinds of step."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from warpsmith import core_language
from warpsmith.ops.functions.values import (
    COMPARISONS,
    SPELLINGS,
    Indexed,
    Recording,
    Value,
    constant_when_compiling,
    dtype_name,
    widened,
)

# Steps that are T's functions of the same names.
OF_FLOATS = (
    *("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "sigmoid"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "atan2"),
    "copysign",
)
ROUNDINGS = ("floor", "ceil", "trunc", "round")
_MAX_INTEGER_POWER = 64


def _step(op: str, at_least: str, count: int) -> Callable[..., Value]:
    if count == 1:
        return lambda r, x: r.apply(op, [x], at_least)
    return lambda r, x, other: r.apply(op, [x, other], at_least)


def _rounding(op: str) -> Callable[..., Value]:
    return lambda r, x: r.apply(op, [x]) if _value(r, x).kind[0] == "f" else _value(r, x)


def _logical(op: str) -> Callable[..., Value]:
    return lambda r, *operands: r.apply(op, [r.converted(x, "bool") for x in operands])


def _cast_to(dtype: str) -> Callable[..., Value]:
    return lambda r, x: cast(r, x, dtype)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda r, x, other: SPELLINGS[name](r, other, x)


def _value(r: Recording, x: Any, at_least: str = "bool") -> Value:
    return r.promoted([x], at_least)[0]


def _float(r: Recording, x: Any) -> Value:
    return _value(r, x, "float32")


def cast(r: Recording, x: Any, dtype: Any) -> Value:
    name = dtype_name(dtype)
    wide = r.converted(x, widened(name))
    return wide if name == wide.kind else r.add("round_to", wide.kind, [wide], name)


def where(r: Recording, condition: Any, x: Any, other: Any) -> Value:
    arms = r.promoted([x, other])
    return r.add("where", arms[0].kind, [r.converted(condition, "bool"), *arms])


def _divide(r: Recording, x: Any, other: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _value(r, x) // other
    if rounding_mode is not None:
        x, other = r.promoted([x, other], "int32")
        return (x / other).trunc() if x.kind[0] == "f" else (x - x.fmod(other)) // other
    return r.apply("divide", [x, other], "float32")


def _power(r: Recording, x: Any, exponent: Any) -> Any:
    x, exponent = r.operand(x), r.operand(exponent)
    if not isinstance(exponent, Value) and 0 <= exponent <= _MAX_INTEGER_POWER:
        base = r.promoted([x, exponent], "int32")[0]
        if exponent == 0.5:
            return base.sqrt()
        if exponent == int(exponent) and (base.kind[0] == "i" or exponent <= 4):
            result = base if exponent else r.converted(1, base.kind)
            for _ in range(int(exponent) - 1):
                result = result * base
            return result
    if not isinstance(x, Value) and x == 2:
        return _float(r, exponent).exp2()
    return r.apply("power", [x, exponent], "float32")


def _clamp(r: Recording, x: Any, min: Any = None, max: Any = None) -> Any:
    x = _value(r, x) if min is None else r.apply("clamp_min", [x, min])
    return x if max is None else r.apply("clamp_max", [x, max])


def _hardtanh(r: Recording, x: Any, min_val: Any = -1, max_val: Any = 1, inplace: Any = 0) -> Value:
    """At a tie, a clamp's gradient goes to its first operand. Here, as in relu, that is a bound."""
    return r.apply("clamp_max", [max_val, r.apply("clamp_min", [min_val, x])])


def _gelu(r: Recording, x: Any, approximate: str = "none") -> Any:
    x = _float(r, x)
    half, scale = 0.5 * x, 0.7978845608028654  # sqrt(2 / pi)
    if approximate == "tanh":
        return half + half * (x * (scale + 0.044715 * scale * (x * x))).tanh()
    if approximate != "none":
        r.refuse(f"asks for the approximation {approximate!r} of gelu")
    return half + half * (x * math.sqrt(0.5)).erf()


def _softplus(r: Recording, x: Any, beta: float = 1, threshold: float = 20) -> Value:
    scaled = _float(r, x) * beta
    return where(r, scaled > threshold, x, scaled.exp().log1p() / beta)


def _leaky_relu(r: Recording, x: Any, negative_slope: Any = None, inplace: bool = False) -> Value:
    slope = 0.01 if negative_slope is None else negative_slope
    return where(r, _float(r, x) > 0, x, _float(r, x) * slope)


def _expm1(r: Recording, x: Any) -> Value:
    half = _float(r, x) * 0.5
    return where(r, abs(half) < 1, 2 * half.sinh() * half.exp(), _float(r, x).exp() - 1)


def _full(r: Recording, like: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Value:
    return cast(r, fill_value, _value(r, like).kind if dtype is None else dtype)


@constant_when_compiling
def _limit(name: str, dtype: str) -> Any:
    return getattr(core_language, name)(dtype).value


# The floats above stand in bodies, where torch.compile does not make them symbolic.
_SYNONYMS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div truediv true_divide",
    "floor_divide": "floordiv",
    "remainder": "mod floormod",
    "fmod": "truncmod",
    "power": "pow",
    "negative": "neg",
    "absolute": "abs fabs",
    "positive": "clone",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "invert": "bitwise_not",
    "left_shift": "lshift shift_left bitwise_left_shift",
    "right_shift": "rshift shift_right bitwise_right_shift",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "maximum": "max",
    "minimum": "min",
    "clamp": "clip",
    "round": "rint nearbyint",
    "sigmoid": "expit special_expit",
    "erf": "special_erf",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "asinh": "arcsinh",
    "atan2": "arctan2",
    "cast": "to astype type",
    "where": "Select if_then_else",
}

SPELLINGS.update(
    {
        **{op: _step(op, "float32", 2 if op in ("atan2", "copysign") else 1) for op in OF_FLOATS},
        **{op: _rounding(op) for op in ROUNDINGS},
        **{op: _step(op, "bool", 2) for op in (*COMPARISONS, "add", "multiply")},
        **{op: _step(op, "bool", 2) for op in ("maximum", "minimum", "clamp_min", "clamp_max")},
        **{op: _step(op, "int32", 2) for op in ("maximum_number", "minimum_number")},
        **{op: _step(op, "bool", 2) for op in ("bitwise_and", "bitwise_or", "bitwise_xor")},
        **{op: _step(op, "int32", 2) for op in ("subtract", "floor_divide", "remainder", "fmod")},
        **{op: _step(op, "int32", 2) for op in ("left_shift", "right_shift", "fmax", "fmin")},
        **{op: _step(op, "int32", 1) for op in ("negative", "absolute")},
        **{f"logical_{op}": _logical(f"bitwise_{op}") for op in ("and", "or", "xor")},
        "logical_not": _logical("invert"),
        "invert": _step("invert", "bool", 1),
        "positive": _value,
        "divide": _divide,
        "power": _power,
        "clamp": _clamp,
        "cast": cast,
        "where": where,
        "where_method": lambda r, x, condition, other: where(r, condition, x, other),
        "gelu": _gelu,
        "softplus": _softplus,
        "leaky_relu": _leaky_relu,
        "expm1": _expm1,
        "getitem": lambda r, x, key: (x if isinstance(x, Indexed) else Indexed(r, x, ()))[key],
        "relu": lambda r, x, inplace=False: r.apply("clamp_min", [0, x]),
        "silu": lambda r, x, inplace=False: _float(r, x) * _float(r, x).sigmoid(),
        "hardtanh": _hardtanh,
        "square": lambda r, x: _power(r, x, 2),
        "reciprocal": lambda r, x: _divide(r, 1, x),
        "exp10": lambda r, x: _power(r, 10, x),
        "fma": lambda r, x, y, z: _float(r, x) * y + z,
        "divmod": lambda r, x, y: (_value(r, x) // y, _value(r, x) % y),
        "ceildiv": lambda r, x, y: -(-_value(r, x) // y),
        "truncdiv": lambda r, x, y: _divide(r, x, y, "trunc"),
        "sign": lambda r, x: r.converted(x > 0, _value(r, x, "int32").kind) - (x < 0),
        "isnan": lambda r, x: _value(r, x) != x,
        "isinf": lambda r, x: abs(_float(r, x)) == float("inf"),
        "isfinite": lambda r, x: abs(_float(r, x)) < float("inf"),
        "masked_fill": lambda r, x, mask, value: where(r, mask, _full(r, x, value), x),
        "infinity": lambda r, dtype: float("inf"),
        "max_value": lambda r, dtype: _limit("max_value", dtype_name(dtype)),
        "min_value": lambda r, dtype: _limit("min_value", dtype_name(dtype)),
        "type_as": lambda r, x, other: cast(r, x, other.dtype),
        "full_like": _full,
        "zeros_like": lambda r, x, **named: _full(r, x, 0, **named),
        "ones_like": lambda r, x, **named: _full(r, x, 1, **named),
        "new_zeros": lambda r, x, size, **named: _full(r, x, 0, **named),
        "new_ones": lambda r, x, size, **named: _full(r, x, 1, **named),
        **{name: _cast_to(name) for name in ("bool", "bfloat16")},
        "half": _cast_to("float16"),
        "float": _cast_to("float32"),
        "double": _cast_to("float64"),
        "int": _cast_to("int32"),
        "long": _cast_to("int64"),
    }
)
SPELLINGS.update({word: SPELLINGS[op] for op, words in _SYNONYMS.items() for word in words.split()})
_ASYMMETRIC = ("sub", "div", "truediv", "floordiv", "pow", "mod", "lshift", "rshift")
SPELLINGS.update({f"r{name}": _reflected(name) for name in _ASYMMETRIC})
SPELLINGS.update({f"r{name}": SPELLINGS[name] for name in ("add", "mul", "or", "xor")})

# Each function of T, with its name here. T's max and min prefer a number to a NaN.
T_FUNCTIONS = [
    (f"{name}imum_number" if name in ("max", "min") else name, function)
    for name, function in vars(core_language).items()
    if callable(function) and not name.startswith("_")
]
