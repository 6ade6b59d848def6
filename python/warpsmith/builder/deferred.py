"""Operands that are computed only if they decide, or again on each trip of a loop."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from warpsmith._core import expr, ir
from warpsmith._core.expr import Expr
from warpsmith.builder.builder import Builder, as_condition, running
from warpsmith.builder.lifting import Elementwise
from warpsmith.errors import CompileError


def defer(
    builder: Builder, evaluate: Callable[[], Any], in_any_order: bool = False
) -> tuple[Any, bool]:
    """What `evaluate` gives, and whether it is a tree that can be computed where it is used."""
    began, before = expr.next_serial(), builder.core.statements
    value = evaluate()
    if builder.core.statements != before:
        return value, False
    if isinstance(value, Expr):
        if ir.repeats_call(value, began) or (not in_any_order and ir.needs_order(value, began)):
            return value, False
        ir.defer(value, began)
    return value, True


def only_if(
    builder: Builder, condition: Expr, evaluate: Callable[[], Any], in_any_order: bool = False
) -> Any:
    """What `evaluate` gives, to be used, and computed, only where `condition` holds."""
    if builder.ran_python:
        builder.check_state()
    place = builder.core.place
    builder.open(False)
    value, is_tree = defer(builder, evaluate, in_any_order)
    if builder.ran_python:
        builder.check_state()
    if isinstance(value, Elementwise):
        raise CompileError(
            f"{value!r} cannot be an operand that is computed only if it is chosen",
            help="use T.Select, & or |, or assign it under an `if`",
        )
    if not is_tree:
        value = carry_out(builder, value, place)
    body = builder.close(False)
    if not is_tree:
        builder.core.emit_if(as_condition(condition), body)
    return value


def only_if_chosen(
    builder: Builder, condition: Expr, evaluate: Callable[[], Any], name: str
) -> Any:
    """The same for an argument of the function `name`, which Python would evaluate regardless."""

    def checked() -> Any:
        value = evaluate()
        if builder.core.acts_outside():
            raise CompileError(
                f"an argument of T.{name} stores or synchronises; Python would always run it, but "
                f"T.{name} runs only what it needs",
                help="to run it only if it is chosen, write `a if c else b`, `and` or `or`; to run "
                "it always, assign it to a name first",
            )
        return value

    return only_if(builder, condition, checked, in_any_order=True)


def carry_out(builder: Builder, value: Any, place: tuple[int, int]) -> Any:
    """`value`, kept so that it outlasts the blocks that were opened after `place`."""
    if not isinstance(value, Expr) or value.is_constant or value.dtype in ("void", "tensormap"):
        return value
    if value.dtype == "handle":
        bits = builder.core.variable(expr.reinterpret("uint64", value), place)
        with_type = expr.reinterpret(value.type, bits)
        ir.defer(with_type, 0)
        return with_type
    return builder.core.variable(value, place)


def skip_unnamed_calls(*operands: Any) -> None:
    """Makes an atomic that plain Python wrote out in a skippable operand run only with it."""
    builder = running()
    for operand in operands:
        if builder and isinstance(operand, Expr) and operand.has_side_effect:
            names = sys._getframe(2).f_locals.values()
            held = [x for y in names for x in (y if isinstance(y, list | tuple) else [y])]
            calls = [x for x in held if isinstance(x, Expr) and x.has_side_effect]
            began = max(builder.core.last_statement, builder.statement_began)
            if not (
                any(map(operand.contains, calls))
                or ir.has_barrier(operand)
                or ir.repeats_call(operand, began)
            ):
                ir.defer(operand, began)
