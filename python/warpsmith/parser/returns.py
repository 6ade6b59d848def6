"""The result of a @T.func whose `return` statements stand under run-time conditions."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from warpsmith._core import expr
from warpsmith._core.expr import Expr
from warpsmith._core.support import Span
from warpsmith.builder.builder import Builder
from warpsmith.builder.deferred import carry_out
from warpsmith.builder.lifting import Elementwise
from warpsmith.errors import CompileError
from warpsmith.parser.targets import give_name


class Returned(BaseException):
    """Ends a block that every thread in it has returned from."""


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Those inside `node`, at any depth, but for the bodies of nested functions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
            if not isinstance(child, ast.FunctionDef):
                yield from statements_in(child)


def can_return(node: ast.stmt) -> bool:
    return any(isinstance(each, ast.Return) for each in statements_in(node))


class Returns:
    """Each `return` keeps its values in scalars of its own, and notes that it was the one."""

    def __init__(self, builder: Builder, function: ast.FunctionDef) -> None:
        self._builder = builder
        self._depth = builder.depth
        self._place = builder.core.place
        self._values: list[Any] = []
        self._spans: list[Span] = []
        if any(can_return(x) for x in function.body if not isinstance(x, ast.FunctionDef)):
            self._taken = builder.variable(0)
            give_name(self._taken, "returned")

    def __len__(self) -> int:
        return len(self._values)

    def not_yet(self) -> Expr:
        """Whether the thread is still in the function."""
        return self._taken == 0

    def add(self, value: Any) -> None:
        if self._builder.depth > self._depth:
            value = self._kept(value)
            self._builder.store(self._taken, len(self) + 1)
        self._values.append(value)
        self._spans.append(self._builder.core.span)

    def result(self) -> Any:
        value = self._values[-1]
        for index in reversed(range(len(self) - 1)):
            try:
                value = _either(self._taken == index + 1, self._values[index], value)
            except CompileError as error:
                error.span = error.span or self._spans[index]
                raise
        return value

    def _kept(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return _like(value, [self._kept(item) for item in value])
        return carry_out(self._builder, value, self._place)


def _like(model: tuple[Any, ...] | list[Any], items: list[Any]) -> Any:
    return getattr(model, "_make", type(model))(items)


def _either(condition: Expr, a: Any, b: Any) -> Any:
    if a is b or (type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b)):
        return a
    if isinstance(a, tuple | list) and type(a) is type(b) and len(a) == len(b):
        return _like(a, [_either(condition, x, y) for x, y in zip(a, b, strict=True)])
    if all(isinstance(x, Expr) or expr.is_literal(x) for x in (a, b)):
        return expr.if_then_else(condition, a, b)
    raise CompileError(
        f"this returns {_describe(a)}, but another run-time path returns {_describe(b)}",
        help="assign the tile to one name on every path, and return that at the end"
        if isinstance(a, Elementwise)
        else "return numbers, or tuples of the same length, on every path",
    )


def _describe(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, Expr) or expr.is_literal(value):
        return "a number"
    return "nothing" if value is None else repr(value)
