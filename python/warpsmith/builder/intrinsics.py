"""Functions of run-time values that need more than the core's constructors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from warpsmith._core import expr, ir
from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr
from warpsmith.builder.builder import called
from warpsmith.builder.deferred import skip_unnamed_calls
from warpsmith.builder.lifting import lifted
from warpsmith.errors import CompileError

__all__ = [
    "And",
    "Or",
    "Shuffle",
    "address_of",
    "bitwise_not",
    "call_extern",
    "if_then_else",
    "static_assert",
]

_POINTERS = ("ptr", "shared", "T*")


class Intrinsic:
    """A function that the core defines. A buffer stands for its first element, or its address."""

    def __init__(self, name: str, doc: str = "") -> None:
        self._name = name
        self.__doc__ = doc

    @functools.cached_property
    def _parameters(self) -> dict[str, tuple[str, str]]:
        """The type of each, and the digits of its default."""
        return {name: (kind, default) for name, kind, default in ir.parameters(self._name)}

    @lifted
    def __call__(self, *args: Any, **named: Any) -> Expr:
        return call_intrinsic(self, *args, **named)

    def __repr__(self) -> str:
        return f"T.{self._name}({', '.join(self._parameters)})"


def call_intrinsic(function: Intrinsic, /, *args: Any, **named: Any) -> Expr:
    """Apart from its class, since torch.compile can substitute a function but not a method."""
    values = list(args)
    for name, (_, default) in list(function._parameters.items())[len(args) :]:
        if named and name not in named and not default:
            raise CompileError(f"{function!r} needs {name}=")
        if named:
            values.append(named.pop(name) if name in named else int(default))
    if named:
        raise CompileError(f"{function!r} cannot take {', '.join(named)}= here")
    for index, (value, (kind, _)) in enumerate(
        zip(values, function._parameters.values(), strict=False)
    ):
        if isinstance(value, Buffer):
            first = value[(0,) * len(value.shape)]
            values[index] = address_of(first) if kind in _POINTERS else first
        elif kind == "str" and not isinstance(value, str) and expr.is_dtype(value):
            values[index] = expr.Type(value).dtype
    return called(ir.intrinsic(function._name, values))


def address_of(place: Expr | Buffer | Region) -> Expr:
    """A pointer to an element, a scalar, or the start of a buffer; a uint64 for a tensor map."""
    if isinstance(place, Buffer):
        return place.ptr_to([0] * len(place.shape))
    if isinstance(place, Region):
        return place.buffer.ptr_to([each.min for each in place.region])
    if expr.convert(place).dtype == "tensormap":
        return ir.intrinsic("address_of", [place])
    return expr.address_of(place if isinstance(place, Expr) else expr.convert(place))


def if_then_else(condition: Any, true_value: Any, false_value: Any) -> Expr:
    """Computes only the chosen side, of what is written out in the call."""
    skip_unnamed_calls(true_value, false_value)
    return expr.if_then_else(condition, true_value, false_value)


def And(a: Any, b: Any) -> Expr:
    """`a and b`, for plain Python, where `and` cannot take run-time values."""
    skip_unnamed_calls(b)
    return expr.And(a, b)


def Or(a: Any, b: Any) -> Expr:
    """`a or b`, for plain Python."""
    skip_unnamed_calls(b)
    return expr.Or(a, b)


@lifted
def bitwise_not(value: Any) -> Expr:
    """`~value`."""
    return ~expr.convert(value)


def Shuffle(vectors: Sequence[Any], indices: Sequence[int]) -> Expr:
    """The vector of these lanes of the concatenation of `vectors`."""
    lanes = []
    for each in map(expr.convert, vectors):
        lanes += [each[k] for k in range(each.type.lanes)] if each.type.lanes > 1 else [each]
    if not all(0 <= int(index) < len(lanes) for index in indices):
        raise CompileError(
            f"the vectors have lanes 0 to {len(lanes) - 1}, but {list(indices)} are asked for"
        )
    return expr.vector(*(lanes[index] for index in indices))


def call_extern(dtype: Any, name: str, *args: Any) -> Expr:
    """Calls a function that the CUDA compiler knows without headers."""
    return called(ir.builtin(name, dtype or "void", args))


def static_assert(condition: Any, message: str = "") -> None:
    """Refuses the kernel unless `condition` holds while it is parsed."""
    if not condition:
        raise CompileError(f"static assertion failed: {message}".removesuffix(": "))
