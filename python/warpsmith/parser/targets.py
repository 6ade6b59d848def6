"""The targets of `=`, `for` and `as`: how a value is dealt among them, and takes their names."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from warpsmith._core.buffer import Buffer
from warpsmith._core.expr import Expr
from warpsmith.builder.register_tiles import PaddedTile
from warpsmith.builder.scalars import Scalar
from warpsmith.builder.tile_values import Held, TileVariable
from warpsmith.errors import CompileError


class MetaVar:
    """A value that an assignment names as it is."""

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, MetaVar) else value

    def __iter__(self) -> Iterator[MetaVar]:
        return map(MetaVar, self.value)


def give_name(value: Any, name: str, depth: int = 0) -> None:
    """Names the variables and buffers in `value` that have no name yet."""
    if isinstance(value, TileVariable):
        value = value.storage
    if isinstance(value, Held):
        value = value.tile
    if isinstance(value, PaddedTile):
        value = value.buffer
    if isinstance(value, Buffer):
        value.name = value.name or name
        value = value.data
    if isinstance(value, Scalar):
        value = value.args[0]
    if isinstance(value, Expr):
        if value.is_var and not value.name:
            value.name = name
    elif isinstance(value, list | tuple) and depth < 4:
        for index, item in enumerate(value):
            give_name(item, f"{name}_{index}", depth + 1)
    elif getattr(type(value), "_is_meta_class", False) and depth < 4:
        for field, item in getattr(value, "__dict__", {}).items():
            give_name(item, f"{name}_{field.lstrip('_')}", depth + 1)


def unpack(target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
    """Pairs each name, field or element in `target` with its part of `value`."""
    if not isinstance(target, ast.Tuple | ast.List):
        return [(target, value)]
    # One id unpacks like a tuple of one, so that `(i,) = T.cta_id([n])` works.
    items: list[Any] = [value] if isinstance(value, Expr) else list(value)
    names = list(target.elts)
    for index, name in enumerate(names):
        if isinstance(name, ast.Starred) and len(items) >= len(names) - 1:
            stop = len(items) - (len(names) - index - 1)
            names[index] = name.value
            items[index:stop] = [
                [item.value if isinstance(item, MetaVar) else item for item in items[index:stop]]
            ]
    if len(names) != len(items):
        raise CompileError(f"cannot unpack {len(items)} values into {len(names)} names")
    return [pair for name, item in zip(names, items, strict=True) for pair in unpack(name, item)]


def named_parts(target: ast.expr, value: Any) -> list[tuple[str, Any]]:
    """As `unpack`, where only names can be bound."""
    if isinstance(target, ast.Name):
        return [(target.id, value)]
    if not isinstance(target, ast.Tuple | ast.List):
        raise CompileError("only plain names can be bound here")
    return [pair for part in unpack(target, value) for pair in named_parts(*part)]
