"""Puts a traced function into a kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from warpsmith import core_language as T
from warpsmith._core.buffer import Buffer
from warpsmith._core.expr import Expr
from warpsmith.builder.builder import current
from warpsmith.ops.functions.spellings import OF_FLOATS, ROUNDINGS
from warpsmith.ops.functions.traced import Traced
from warpsmith.ops.functions.values import Step

Operations = Mapping[str, Callable[..., Any]]
_JUMPS = (*ROUNDINGS, "floor_divide", "remainder", "fmod")


def _nonzero(divisor: Expr) -> Expr:
    """An integer that was read for the padding of a tile may be 0."""
    return divisor if divisor.type.is_float else T.Select(divisor == 0, 1, divisor)


def _extreme(is_worse: Callable[[Expr, Expr], Expr], of_integers: Any) -> Callable[..., Expr]:
    """The maximum or minimum of torch and NumPy, which keep a NaN."""

    def choose(a: Expr, b: Expr) -> Expr:
        if not a.type.is_float:
            return of_integers(a, b)  # type: ignore[no-any-return]
        if a.is_constant:
            a, b = b, a
        return T.Select(is_worse(a, b) if b.is_constant else is_worse(a, b) | T.isnan(b), b, a)

    return choose


_OPERATIONS: Operations = {
    **{name: getattr(T, name) for name in (*OF_FLOATS, *ROUNDINGS)},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: a // _nonzero(b),
    "remainder": lambda a, b: a % _nonzero(b),
    "fmod": lambda a, b: T.fmod(a, b) if a.type.is_float else T.truncmod(a, _nonzero(b)),
    "power": T.pow,
    "negative": operator.neg,
    "absolute": T.abs,
    # Each pair differs only in its derivative at a tie.
    **dict.fromkeys(("maximum", "clamp_min"), _extreme(operator.lt, T.max)),
    **dict.fromkeys(("minimum", "clamp_max"), _extreme(operator.gt, T.min)),
    **dict.fromkeys(("maximum_number", "fmax"), T.max),
    **dict.fromkeys(("minimum_number", "fmin"), T.min),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "where": T.Select,
}


class Bound:
    """A traced function in a kernel. A call gives an expression, and emits no statement."""

    def __init__(self, traced: Traced, using: Operations) -> None:
        self.traced = traced
        self._using = using
        self._tensors = [
            _declare(f"{traced.name}_tensor{position}", dtype, rank)
            for position, (dtype, rank) in enumerate(traced.kinds)
        ]

    def __call__(self, *arguments: Any) -> Expr:
        return self._emit(self.traced.steps, arguments)

    def with_derivative(self, *arguments: Any) -> tuple[Expr, Expr]:
        """The result, and its derivative by the first argument."""
        return self(*arguments), self._emit(self.traced.derivative().steps, arguments)

    def _emit(self, steps: Sequence[Step], arguments: Sequence[Any]) -> Expr:
        values: list[Expr] = []
        exact = _before_jumps(steps)
        for position, (op, dtype, inputs, detail) in enumerate(steps):
            may_be_approximate = dtype == "float32" and position not in exact
            operands = [values[x] for x in inputs]
            if op == "argument":
                value = arguments[int(detail)]
            elif op == "constant":
                value = float(detail) if dtype[0] == "f" else int(detail)
            elif op == "load":
                tensor = self._tensors[int(detail)]
                may_be_negative = [steps[x][0] != "argument" for x in inputs]
                value = tensor[tuple(map(_inside, operands, tensor.shape, may_be_negative))]
            elif op == "cast":
                value = operands[0] != 0 if dtype == "bool" else operands[0]
            elif op == "round_to":
                value = T.cast(operands[0], detail)
            elif may_be_approximate and op == "divide" and _has_reciprocal(steps[inputs[1]]):
                value = operands[0] * (1 / float(steps[inputs[1]][3]))
            elif may_be_approximate and op in self._using:
                value = self._using[op](*operands)
            else:
                value = _OPERATIONS[op](*operands)
            values.append(T.cast(value, dtype))
        return values[-1]


def _before_jumps(steps: Sequence[Step]) -> set[int]:
    """The steps whose last bit may decide something, as that of the quotient in `floor(j / 7)`."""
    found: set[int] = set()
    for position, (op, dtype, inputs, _) in reversed(list(enumerate(steps))):
        if position in found or dtype[0] != "f" or op in _JUMPS:
            found.update(inputs)
    return found


def _has_reciprocal(step: Step) -> bool:
    return step[0] == "constant" and 1e-30 < abs(float(step[3])) < 1e30


def _declare(name: str, dtype: str, rank: int) -> Buffer:
    """A new parameter, of any shape and strides. The tracer passes no empty tensor."""
    shape = [T.int32() for _ in range(rank)]
    strides = [T.int32() if axis == rank - 1 else T.int64() for axis in range(rank)]
    tensor: Buffer = current().param(name, T.Buffer(shape, dtype, strides=strides))
    return tensor


def _inside(index: Expr, extent: Expr, may_be_negative: bool) -> Expr:
    """A negative index counts from the end, and one that is out of range reads the last element."""
    if may_be_negative:
        index = T.Select(index < 0, index + extent, index)
    unsigned = f"u{index.dtype}"
    return T.int32(T.min(T.cast(index, unsigned), T.cast(extent - 1, unsigned)))


def bind(*functions: Traced | None, using: Operations | None = None) -> tuple[Bound | None, ...]:
    """Makes traced functions callable in the launches that follow. None stays None.

    Call it once, in the host section, with an operator's functions in the order of its fields.
    It appends their tensors to the parameters. `using` replaces operations on float32, such as
    "tanh" or "divide", with approximations, except where the result is compared or rounded.
    """
    return tuple(None if each is None else Bound(each, using or {}) for each in functions)
