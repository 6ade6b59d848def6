"""Whole functions: a kernel's signature, and the expansion of an inline call."""

from __future__ import annotations

import ast
import contextlib
import gc
import inspect
from collections.abc import Iterator
from typing import Any

from warpsmith._core import expr, ir
from warpsmith._core.expr import Expr
from warpsmith._core.support import Span
from warpsmith.builder.buffers import Buffer
from warpsmith.builder.builder import Builder, Dialect, current, is_library
from warpsmith.builder.dtypes import Optional, constexpr, type_of
from warpsmith.builder.function import PrimFunc
from warpsmith.builder.scalars import as_value, current_value
from warpsmith.builder.state import Watch
from warpsmith.builder.tile_values import TileValue, named_tile
from warpsmith.errors import CompileError
from warpsmith.parser.assignment import once
from warpsmith.parser.diagnostics import located, note_call
from warpsmith.parser.expressions import Evaluator
from warpsmith.parser.returns import Returns
from warpsmith.parser.scope import Scope
from warpsmith.parser.source import Definition, span_of
from warpsmith.parser.statements import Walker
from warpsmith.parser.targets import MetaVar, give_name

MAX_INLINE_DEPTH = 50


def _arguments(definition: Definition) -> list[ast.arg]:
    args = definition.node.args
    if variadic := args.vararg or args.kwarg:
        raise CompileError(
            "a kernel cannot take * or ** parameters", span_of(definition.file, variadic)
        )
    return [*args.posonlyargs, *args.args, *args.kwonlyargs]


def _annotation(definition: Definition, arg: ast.arg, scope: Scope) -> Any:
    if arg.annotation is None:
        raise CompileError(
            f"the parameter {arg.arg} has no annotation",
            help="annotate it with T.Buffer(shape, dtype), T.handle, or a dtype such as T.int32",
        )
    value = definition.function.__annotations__[arg.arg]
    if isinstance(value, str):
        value = Evaluator(definition.file, scope).value(arg.annotation)
    if not isinstance(value, str):
        return value
    with contextlib.suppress(CompileError):
        return expr.Type(value)  # The name of a dtype; any other text is a quoted annotation.
    return eval(value, scope)


def static_parameters(definition: Definition) -> tuple[dict[str, Any], set[str]]:
    """The T.constexpr parameters with their defaults, and the T.Optional ones."""
    defaults, optional = {}, set()
    for arg in _arguments(definition):
        # Other annotations may mention the constants, so only the head of each is evaluated.
        head = arg.annotation.func if isinstance(arg.annotation, ast.Call) else arg.annotation
        given = definition.function.__annotations__.get(arg.arg)
        try:
            if isinstance(given, str) and isinstance(head, ast.Name | ast.Attribute):
                given = Evaluator(definition.file, definition.scope(for_signature=True)).value(head)
        except Exception as error:
            raise located(error, span_of(definition.file, arg)) from None
        if given is constexpr:
            defaults[arg.arg] = definition.signature.parameters[arg.arg].default
        elif given is Optional or isinstance(given, Optional):
            optional.add(arg.arg)
    return defaults, optional


def dtype_names(definition: Definition) -> dict[str, str]:
    """For each tensor parameter whose annotation has a name for its dtype, that name."""
    names = {}
    for arg in _arguments(definition):
        given = definition.function.__annotations__.get(arg.arg)
        if isinstance(given, str):  # It may mention the constants, so it cannot be evaluated yet.
            name = _dtype_name_in(arg.annotation)
        else:
            tensor = given.annotation if isinstance(given, Optional) else given
            name = tensor.dtype if isinstance(tensor, Buffer) else None
        if isinstance(name, str):
            names[arg.arg] = name
    return names


def _dtype_name_in(annotation: ast.expr | None) -> object:
    for node in ast.walk(annotation) if annotation else ():
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "Buffer":
            named = [keyword.value for keyword in node.keywords if keyword.arg == "dtype"]
            match [*node.args[1:2], *named]:
                case [ast.Name(id=name) | ast.Constant(value=name)]:
                    return name
    return None


def _parameter(builder: Builder, definition: Definition, arg: ast.arg, scope: Scope) -> Any:
    annotation = _annotation(definition, arg, scope)
    if annotation is constexpr:
        raise CompileError("only a @T.jit kernel can have T.constexpr parameters")
    if isinstance(annotation, Optional):
        annotation = annotation.annotation
    elif definition.signature.parameters[arg.arg].default is not inspect.Parameter.empty:
        raise CompileError(f"{arg.arg} is passed at each call, so it cannot have a default")
    return builder.param(
        arg.arg, annotation if isinstance(annotation, Buffer) else type_of(annotation)
    )


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A parse keeps most of what it allocates, so collections during it only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def parse_kernel(
    definition: Definition, statics: dict[str, Any], check_well_formed: bool, dialect: Dialect
) -> tuple[PrimFunc, Watch]:
    """The kernel, and the Python objects that it was made from.

    `statics` holds the values of the parameters that leave the signature.
    """
    span = Span(definition.file, definition.node.lineno, definition.node.col_offset)
    values = dict(statics)
    with _collector_paused(), Builder(definition.name, span, dialect) as builder:
        for name, value in statics.items():
            builder.watch.add(value, name, 0, is_outside=True)
        builder.parsing = 1
        builder.sizes.update(statics)  # A quoted extent that names a constant is that constant.
        for arg in _arguments(definition):
            if arg.arg in statics:
                continue
            builder.core.span = span_of(definition.file, arg)
            try:
                scope = _holding(values, definition.scope(for_signature=True), span)
                values[arg.arg] = _parameter(builder, definition, arg, scope)
            except Exception as error:
                raise located(error, builder.core.span) from None
        scope = _holding({**builder.sizes, **values}, definition.scope(), span)
        Walker(builder, definition.file, scope).walk_function(definition.node.body)
    try:
        return builder.finish(check_well_formed), builder.watch
    except CompileError as error:
        error.span = error.span or span
        raise


def _holding(parameters: dict[str, Any], frame: Scope, span: Span) -> Scope:
    """The scope of a body. The parameters lie just outside it, so it may bind their names anew."""
    for name, value in parameters.items():
        frame.declare(name, value, span)
    return Scope(frame)


def _bind_arguments(
    definition: Definition, args: tuple[Any, ...], named: dict[str, Any]
) -> dict[str, Any]:
    if current().parsing > MAX_INLINE_DEPTH:
        raise CompileError(f"inline calls nest deeper than the limit of {MAX_INLINE_DEPTH}")
    try:
        bound = definition.signature.bind(*args, **named)
    except TypeError as error:
        raise CompileError(f"{definition.name}(): {error}") from None
    bound.apply_defaults()
    values = dict(bound.arguments)
    if args and "__class__" in definition.function.__code__.co_freevars:
        # Python's `super()` finds these two in the frame of a running method.
        implied = definition.scope()["__class__"], args[0]
        values["super"] = lambda *given: super(*given or implied)
    return values


@contextlib.contextmanager
def _expanding(definition: Definition, builder: Builder) -> Iterator[Span]:
    call, began = builder.here().span, builder.statement_began
    if builder.ran_python and builder.depth:
        builder.check_state()
    builder.parsing += 1
    try:
        yield call
    except CompileError as error:
        if not is_library(definition.file):
            note_call(error, definition.name, call)
        raise
    finally:
        builder.parsing -= 1
        builder.core.span, builder.statement_began = call, began


def _argument(builder: Builder, value: Any, name: str) -> Any:
    return once(builder, value.value if isinstance(value, MetaVar) else value, name)


def expand_inline(definition: Definition, args: tuple[Any, ...], named: dict[str, Any]) -> None:
    builder = current()
    given = _bind_arguments(definition, args, named)
    values = {name: _argument(builder, value, name) for name, value in given.items()}
    held = () if is_library(definition.file) else tuple(values.values())
    holder = builder.hold(held, ir.Holder.inline_argument)
    with _expanding(definition, builder) as call:
        scope = _holding(values, definition.scope(), call)
        Walker(builder, definition.file, scope, is_inline=True).walk_function(definition.node.body)
    builder.core.release(holder)


def call_function(definition: Definition, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Expands a call of a @T.func, and gives its result."""
    builder = current()
    values = _bind_arguments(definition, args, named)
    for name, given in values.items():
        value = values[name] = _argument(builder, current_value(given), name)
        is_number = expr.is_literal(value) or (
            isinstance(value, Expr) and value.dtype not in ("handle", "tensormap", "void")
        )
        if is_number and name in definition.assigned_names:
            values[name] = builder.variable(value)
            give_name(values[name], name)
        elif isinstance(value, TileValue):
            values[name] = named_tile(value, name in definition.changing_names)
        elif is_number and isinstance(value, Expr) and not builder.follows_python:
            values[name] = value if value.is_constant else builder.let(value, name)
        else:
            values[name] = as_value(value)
    with _expanding(definition, builder) as call:
        frame = definition.scope(hidden=definition.local_names)
        frame.is_in_func = True
        returns = Returns(builder, definition.node)
        walker = Walker(builder, definition.file, _holding(values, frame, call), returns=returns)
        walker.walk_function(definition.node.body)
        return returns.result()
