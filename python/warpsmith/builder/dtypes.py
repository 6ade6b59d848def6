"""The types that kernels write in annotations and casts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from warpsmith._core import expr
from warpsmith._core.expr import Expr, Type
from warpsmith.builder.lifting import lifted
from warpsmith.errors import CompileError

__all__ = [
    "Optional",
    "TensorMap",
    "constexpr",
    "infinity",
    "max_value",
    "min_value",
]


class LocalArray(NamedTuple):
    """The annotation `T.f32[4]`."""

    dtype: str
    shape: Any


class SymbolicSize(Expr):
    """What `T.int32()` gives: a size that the tensors of each call define."""


class DType:
    """`T.float32` and its kin: an annotation, a constant maker and a cast."""

    def __init__(self, name: str) -> None:
        self.type = Type(name)
        self.dtype = name

    @lifted
    def __call__(self, value: Any = None) -> Expr:
        """`value` in this dtype or, with no argument, a new symbolic size."""
        if value is None:
            return SymbolicSize(expr.var("", self.type))
        if isinstance(value, str) and self.type.is_float:
            value = float(value)
        return expr.cast(value, self.dtype)

    def __getitem__(self, shape: Any) -> LocalArray:
        return LocalArray(self.dtype, shape)

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


class Handle:
    """`T.handle`, an untyped pointer; `T.handle("float32", "shared")` is a typed one."""

    type = Type("handle")

    def __call__(self, dtype: Any = None, storage_scope: str = "") -> Type:
        pointee = Type("void" if dtype is None or (isinstance(dtype, str) and not dtype) else dtype)
        return pointee if pointee.dtype == "tensormap" else Type(pointee.dtype, storage_scope)


def TensorMap() -> Type:
    """The type of a 128-byte tensor map, which a kernel receives by value."""
    return Type("tensormap")


class Let(NamedTuple):
    """The annotation `T.let`, or `T.let[type]`: an immutable value, evaluated where it stands."""

    declared: Type | None = None

    def __getitem__(self, annotation: Any) -> Let:  # type: ignore[override]
        return Let(type_of(annotation))

    def converted(self, value: Any) -> Any:
        declared = self.declared
        if declared is None:
            return value
        if declared.dtype != "handle":
            return expr.cast(value, declared.dtype)
        known_scope = expr.convert(value).type.scope
        scope = declared.scope if known_scope == "generic" else known_scope
        return expr.reinterpret(Type(declared.pointee, scope), value)


class Optional(NamedTuple):
    """Annotates a parameter of a `@T.jit` kernel that `specialize(name=None)` may remove."""

    annotation: Any


if TYPE_CHECKING:
    constexpr: TypeAlias = Any  # Such a parameter holds whatever it is given.
else:

    class constexpr:
        """Annotates a parameter of a `@T.jit` kernel that `specialize` fixes."""


def type_of(annotation: Any) -> Type:
    if annotation is TensorMap:
        return Type("tensormap")
    found = getattr(annotation, "type", annotation)
    if not isinstance(found, Type) and expr.is_dtype(annotation):
        found = Type(annotation)
    if not isinstance(found, Type):
        raise CompileError(
            f"{annotation!r} is not a type of the kernel language",
            help="use T.int32, T.float32, T.handle and the like",
        )
    return found


def max_value(dtype: Any) -> Expr:
    """The largest finite value of `dtype`."""
    kind = Type(dtype)
    if kind.is_float:
        return expr.cast(kind.largest_finite, dtype)
    return expr.cast(2 ** (kind.bits - kind.dtype.startswith("int")) - 1, dtype)


def min_value(dtype: Any) -> Expr:
    """The smallest finite value of `dtype`, which is negative if it has a sign."""
    kind = Type(dtype)
    if kind.is_float:
        return expr.cast(0.0 if "e8m0" in kind.dtype else -kind.largest_finite, dtype)
    return expr.cast(-(2 ** (kind.bits - 1)) if kind.dtype.startswith("int") else 0, dtype)


def infinity(dtype: Any) -> Expr:
    """Positive infinity, in a float dtype of at least 16 bits."""
    if not Type(dtype).is_float or Type(dtype).bits < 16:
        raise CompileError(f"no cast to {dtype} gives an infinity", help="use T.max_value")
    return expr.cast(math.inf, dtype)
