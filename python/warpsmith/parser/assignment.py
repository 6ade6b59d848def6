"""What `=` means in a kernel: a store, a new scalar, or a name for an object."""

from __future__ import annotations

import ast
from typing import Any

from warpsmith._core import expr, ir
from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr
from warpsmith._core.support import Span
from warpsmith.builder.buffers import alloc_local
from warpsmith.builder.builder import Builder
from warpsmith.builder.dtypes import Let, LocalArray, SymbolicSize, type_of
from warpsmith.builder.register_tiles import PaddedTile
from warpsmith.builder.scalars import Scalar, check_sole_holder, current_value, held_by
from warpsmith.builder.tile_values import TileValue, TileVariable, named_tile
from warpsmith.errors import CompileError
from warpsmith.parser.expressions import OPERATORS, Evaluator
from warpsmith.parser.scope import Scope
from warpsmith.parser.targets import MetaVar, give_name, unpack


def storage(value: Any) -> Expr | None:
    """What assigning to a name or field that holds `value` stores to, if anything."""
    if (
        isinstance(value, Buffer)
        and all(isinstance(n, int) for n in value.shape)
        and value.shape == (1,)
    ):
        return value[0]  # type: ignore[no-any-return]
    return value if isinstance(value, Scalar) else None


class Assignment:
    """Runs one assignment statement."""

    def __init__(self, builder: Builder, file: str, scope: Scope, span: Span) -> None:
        self._builder = builder
        self._evaluate = Evaluator(file, scope).value
        self._scope = scope
        self._span = span
        self._first_serial = expr.next_serial()
        self._named: list[Scalar] = []  # The fresh scalars that a target has taken.

    def assign(self, node: ast.Assign) -> None:
        if len(node.targets) > 1:
            raise CompileError(
                "a kernel cannot chain assignments", help="write one for each target"
            )
        pairs = unpack(node.targets[0], self._evaluate(node.value))
        recomputes = not self._builder.follows_python
        if recomputes and len(pairs) > 1 and any(self._stores(*pair) for pair in pairs):
            # Even so, every value is read before any target is written.
            pairs = [
                (
                    target,
                    self._builder.let(value, "value")
                    if self._is_computed(value) and not value.is_constant
                    else value,
                )
                for target, value in pairs
            ]
        for target, value in pairs:
            self._assign(target, value)

    def augment(self, node: ast.AugAssign) -> None:
        combine = OPERATORS[type(node.op)]
        target = node.target
        if isinstance(target, ast.Subscript):
            holder, key = self._evaluate(target.value), self._evaluate(target.slice)
            return self._set_item(
                holder, key, combine(current_value(holder[key]), self._evaluate(node.value))
            )
        held = place = None
        if isinstance(target, ast.Attribute):
            holder = self._evaluate(target.value)
            if (held := storage(current_value(getattr(holder, target.attr)))) is None:
                raise _not_a_scalar(target)
            value = combine(ir.read_now(held), self._evaluate(node.value))
            return self._set_field(holder, target, value)
        if isinstance(target, ast.Name) and (place := self._scope.peek(target.id)) is not None:
            held = self._scope[target.id]
        if (place := storage(place)) is not None:
            old = ir.read_now(storage(held))  # type: ignore[arg-type]
            value = combine(old, self._evaluate(node.value))
            if isinstance(value, TileValue):
                return self._assign(target, value)
            return self._builder.store(place, value)
        if held is None or not isinstance(target, ast.Name):
            raise _not_a_scalar(target)
        self._assign(target, combine(held, self._evaluate(node.value)))

    def annotate(self, node: ast.AnnAssign) -> None:
        if not isinstance(node.target, ast.Name):
            raise CompileError("only a plain name can be declared with an annotation")
        name = node.target.id
        annotation = self._evaluate(node.annotation)
        value = None if node.value is None else self._evaluate(node.value)
        value = value.value if isinstance(value, MetaVar) else value
        declared: Any
        if isinstance(annotation, LocalArray):
            if node.value is not None:
                raise CompileError(
                    "a local array cannot have an initialiser",
                    help="assign its elements in a T.unroll loop",
                )
            declared = alloc_local(annotation.shape, annotation.dtype)
        elif isinstance(annotation, Let):
            if node.value is None:
                raise CompileError("T.let needs a value")
            declared = self._immutable(name, annotation.converted(value))
        elif type_of(annotation).dtype in ("handle", "tensormap"):
            raise CompileError(
                "a pointer cannot be a mutable scalar",
                help=f"write `{name}: T.let = ...`, or keep its bits in a T.uint64",
            )
        else:
            declared = self._builder.scalar(type_of(annotation).dtype)
            if node.value is not None:
                self._builder.store(declared, value)
        self._declare(name, declared)

    def _is_fresh(self, value: Any) -> bool:
        """Whether `value` is a scalar, id or size that this very statement has made."""
        if isinstance(value, Scalar):
            is_taken = value.is_value or any(value is each for each in self._named)
            return value.serial_at_creation > self._first_serial and not is_taken
        return (
            isinstance(value, Expr)
            and value.is_var
            and value.serial > self._first_serial
            and not value.name
        )

    def _is_computed(self, value: Any) -> bool:
        return isinstance(value, Expr) and not self._is_fresh(value)

    def _is_number(self, value: Any) -> bool:
        return self._is_computed(value) or expr.is_literal(value)

    def _stores(self, target: ast.expr, value: Any) -> bool:
        if not isinstance(target, ast.Name):
            return True
        if self._scope.is_replaceable(target.id):
            return False
        return self._is_number(value) and storage(self._scope.peek(target.id)) is not None

    def _assign(self, target: ast.expr, value: Any) -> None:
        plain = value.value if isinstance(value, MetaVar) else value
        if isinstance(target, ast.Subscript):
            self._set_item(self._evaluate(target.value), self._evaluate(target.slice), plain)
        elif isinstance(target, ast.Attribute):
            self._set_field(self._evaluate(target.value), target, plain)
        elif not isinstance(target, ast.Name):
            raise CompileError("too few values to unpack")
        elif isinstance(value, TileValue):
            self._assign_tile(target.id, value)
        elif self._stores(target, value):
            self._builder.store(storage(self._scope.peek(target.id)), value)  # type: ignore[arg-type]
            self._scope.overwritten(target.id)
        else:
            self._declare(target.id, self._bound(target.id, value))

    def _assign_tile(self, name: str, value: TileValue) -> None:
        """The block that declares a name may give it any tile, and an inner one stores to it."""
        scope, old = self._scope, self._scope.peek(name)
        if isinstance(old, TileVariable) and not scope.owns(name):
            old.write(value, name)
            return scope.overwritten(name)
        if isinstance(old, Buffer | Region) and not scope.is_replaceable(name):
            raise CompileError(
                f"{name} is a buffer, and this would write nothing to it",
                help=f"to store the tile, write `{name}[:] = ...`; to keep it, use another name",
            )
        if isinstance(old, Scalar) and not scope.is_replaceable(name):
            raise CompileError(
                f"{name} is a scalar, so it cannot hold {value!r}",
                help="begin it as a tile, with Tx.cta.full, or use another name",
            )
        self._declare(name, named_tile(value, scope.may_change(name)))

    def _bound(self, name: str, value: Any) -> Any:
        """What a new name stands for."""
        if isinstance(value, MetaVar):
            return once(self._builder, value.value, name)
        if isinstance(value, SymbolicSize) and self._is_fresh(value):
            return self._builder.name_size(name, value)
        if isinstance(value, Scalar) and self._is_fresh(value):
            value.make_place()
            self._named += [value] if self._builder.follows_python else []
            return value
        if not self._is_number(value):
            if not self._scope.is_in_func:
                self._builder.hold(value)
            return value
        number = expr.convert(value)
        if number.dtype in ("handle", "tensormap", "void"):
            return self._immutable(name, number)
        return self._builder.variable(value)

    def _immutable(self, name: str, value: Any) -> Expr:
        is_another_name = isinstance(value, Expr) and value.dtype == "tensormap" and value.is_var
        return value if is_another_name else self._builder.let(value, name)

    def _declare(self, name: str, value: Any) -> None:
        give_name(value, name)
        self._scope.declare(name, value, self._span)

    def _set_item(self, holder: Any, key: Any, value: Any) -> None:
        if isinstance(holder, Buffer | PaddedTile | TileValue):
            holder[key] = value
        elif isinstance(holder, Scalar) and holder.type.lanes > 1:
            pointer, offset = holder.args[:2]
            self._builder.store(expr.load(holder[key].dtype, pointer, offset + key), value)
        elif (place := storage(holder[key])) is not None:
            key = key % len(holder) if type(holder) is list else key
            check_sole_holder(place, holder, key, "this item")
            self._builder.store(place, value)
        else:
            raise CompileError(
                f"a kernel cannot assign to an item of a Python {type(holder).__name__}",
                help="use a local array, as in `values: T.f32[4]`",
            )

    def _set_field(self, holder: Any, target: ast.Attribute, value: Any) -> None:
        name = target.attr
        accessor = getattr(type(holder), name, None)
        is_property = isinstance(accessor, property)
        if isinstance(accessor, property) and accessor.fset and self._builder.follows_python:
            self._builder.ran_python = True
            accessor.fset(holder, value)
        elif not hasattr(holder, name) and not self._is_number(value):
            give_name(value, name)
            self._builder.hold(value)
            setattr(holder, name, value)
        elif (place := storage(held_by(holder, name))) is not None:
            if not is_property:
                check_sole_holder(place, holder, name, ast.unparse(target))
            self._builder.store(place, value)
        else:
            raise _not_a_scalar(target)


def _not_a_scalar(target: ast.expr) -> CompileError:
    return CompileError(
        f"{ast.unparse(target)} is not a mutable scalar",
        help="assign it a first value before this line"
        if isinstance(target, ast.Name)
        else "give the field a T.local_scalar, and its class @T.meta_class",
    )


def once(builder: Builder, value: Any, name: str) -> Any:
    """`value` as a name may stand for it: an atomic runs here, however often it is used."""
    runs_now = isinstance(value, Expr) and value.has_side_effect and value.dtype != "void"
    return builder.let(value, name) if runs_now else value
