"""The decorators that turn Python functions into kernels, and the marks that guide the parser."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from warpsmith._core.expr import Type, is_dtype
from warpsmith.builder.builder import Dialect
from warpsmith.builder.function import PrimFunc
from warpsmith.builder.scalars import adopt_field
from warpsmith.builder.state import Watch
from warpsmith.errors import hides_internal_frames
from warpsmith.parser.functions import (
    call_function,
    dtype_names,
    expand_inline,
    parse_kernel,
    static_parameters,
)
from warpsmith.parser.source import Definition
from warpsmith.parser.targets import MetaVar

__all__ = ["func", "inline", "jit", "meta_class", "meta_var", "prim_func"]

_Function = Callable[..., Any]
_Class = TypeVar("_Class", bound=type)
_MAX_KEY_DEPTH = 16


class _Options(NamedTuple):
    check_well_formed: bool
    dialect: Dialect


def _parse(
    definition: Definition, statics: dict[str, Any], options: _Options
) -> tuple[PrimFunc, Watch]:
    return parse_kernel(definition, statics, options.check_well_formed, options.dialect)


@overload
def prim_func(function: _Function) -> PrimFunc: ...
@overload
def prim_func(
    *, check_well_formed: bool = ..., dialect: Dialect = ...
) -> Callable[[_Function], PrimFunc]: ...
@hides_internal_frames
def prim_func(
    function: _Function | None = None,
    *,
    check_well_formed: bool = True,
    dialect: Dialect = "python",
) -> Any:
    """Parses the function, at once, as a kernel.

    `check_well_formed=False` is for the body of a tile variant, which uses names that it does not
    declare. `dialect="tirx"` gives values and dtypes the meanings that they have in TIRx.
    """
    options = _Options(check_well_formed, dialect)
    if function is None:
        return functools.partial(prim_func, **options._asdict())
    return _parse(Definition.of(function), {}, options)[0]


class Jit:
    """A kernel with `T.constexpr` parameters, parsed for each set of their values.

    It is parsed again when a Python object that it was made from has changed.
    """

    def __init__(self, function: _Function, options: _Options) -> None:
        self._definition = Definition.of(function)
        self._options = options
        self._kernels: dict[Any, tuple[PrimFunc, Watch]] = {}
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _parameters(self) -> tuple[dict[str, Any], set[str]]:
        return static_parameters(self._definition)

    @hides_internal_frames
    def specialize(self, **values: Any) -> PrimFunc:
        """The kernel for these values, which leave its signature."""
        defaults, optional = self._parameters
        name = self._definition.name
        for key, value in values.items():
            if key in optional and value is not None:
                raise TypeError(f"{name}: the optional parameter {key} can only be set to None")
            if key not in optional and key not in defaults:
                raise TypeError(f"{name} has no T.constexpr parameter {key}")
        values = {**defaults, **values}
        if missing := [key for key, value in values.items() if value is inspect.Parameter.empty]:
            raise TypeError(f"{name} needs a value for {', '.join(missing)}")
        identity = frozenset((key, _identity(key, value)) for key, value in values.items())
        known = self._kernels.get(identity)
        if known and known[1].is_unchanged():
            return known[0]
        kernel, watch = _parse(self._definition, values, self._options)
        if known and (known[0].script(), known[0].attrs) == (kernel.script(), kernel.attrs):
            kernel = known[0]  # which may be compiled already
        self._kernels[identity] = kernel, watch.inputs()
        return kernel

    @functools.cached_property
    @hides_internal_frames
    def _open_dtypes(self) -> dict[str, str]:
        """The constants with no default that are a tensor parameter's dtype, by that parameter."""
        defaults, names = self._parameters[0], dtype_names(self._definition)
        return {
            p: name for p, name in names.items() if defaults.get(name) is inspect.Parameter.empty
        }

    def passed_with(self, values: Collection[str]) -> list[str]:
        """The parameters that a call passes by position, if it gives these by keyword."""
        constants, parameters = self._parameters[0], self._definition.signature.parameters
        return [name for name in parameters if name not in constants and name not in values]

    @hides_internal_frames
    def constants_for(self, args: Sequence[Any], /, **values: Any) -> dict[str, Any]:
        """`values`, with each dtype that they leave open taken from its first tensor."""
        if self._open_dtypes:
            for name, arg in zip(self.passed_with(values), args, strict=False):
                if name in self._open_dtypes and is_dtype(dtype := getattr(arg, "dtype", None)):
                    values.setdefault(self._open_dtypes[name], Type(dtype).dtype)
        return values

    def __call__(self, *args: Any, **values: Any) -> None:
        """Specializes on the keyword arguments and the tensors' dtypes, and launches."""
        if self._open_dtypes:
            values = self.constants_for(args, **values)
        self.specialize(**values)(*args)

    def __reduce__(self) -> str:
        return self._definition.function.__qualname__  # By name, as a function is pickled.


def _identity(name: str, value: Any) -> Any:
    """A key under which 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"{name} must be hashable, but is a {type(value).__name__}") from None
    return _structure(value, 0)


def _structure(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in (int, str, bool) or depth > _MAX_KEY_DEPTH:
        return kind, value
    if isinstance(value, float | complex | np.inexact):
        return kind, repr(value)
    if isinstance(value, tuple | list):
        return kind, tuple(_structure(item, depth + 1) for item in value)
    if isinstance(value, frozenset | set):
        return kind, frozenset(_structure(item, depth + 1) for item in value)
    if isinstance(value, dict):
        return kind, _structure([*value.items()], depth + 1)
    has_equality = inspect.isfunction(kind.__eq__)
    if has_equality and dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return kind, _structure(fields, depth + 1)
    if has_equality and not kind.__module__.startswith("warpsmith."):
        return kind, value, _structure(getattr(value, "__dict__", None), depth + 1)
    return kind, value if kind.__hash__ is not None else id(value)


@overload
def jit(function: _Function) -> Jit: ...
@overload
def jit(*, check_well_formed: bool = ..., dialect: Dialect = ...) -> Callable[[_Function], Jit]: ...
@hides_internal_frames
def jit(
    function: _Function | None = None,
    *,
    check_well_formed: bool = True,
    dialect: Dialect = "python",
) -> Any:
    """Makes a kernel that is parsed by `.specialize(**constants)`. Options are `T.prim_func`'s."""
    options = _Options(check_well_formed, dialect)
    if function is None:
        return functools.partial(jit, **options._asdict())
    return Jit(function, options)


class Inline:
    """A function of the kernel language, whose body is expanded at each call."""

    @hides_internal_frames
    def __init__(self, function: _Function) -> None:
        self._definition = Definition.of(function)
        functools.update_wrapper(self, function)

    def __get__(self, instance: object, owner: type | None = None) -> _Function:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        expand_inline(self._definition, args, named)


class Func(Inline):
    """The same, with Python's rules for arguments, local names and results."""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return call_function(self._definition, args, named)


def func(function: _Function) -> Func:
    """Makes a function or method in the kernel language, which is called as Python's are."""
    return Func(function)


@overload
def inline(function: _Function) -> Inline: ...
@overload
def inline() -> type[Inline]: ...
def inline(function: _Function | None = None) -> Inline | type[Inline]:
    """Makes a function or method in the kernel language, whose body is expanded at each call."""
    return Inline if function is None else Inline(function)


def meta_class(cls: _Class) -> _Class:
    """Marks a class whose instances hold buffers and scalars, which are named after them."""
    set_field = cls.__setattr__

    def __setattr__(self: object, name: str, value: Any) -> None:
        adopt_field(self, name, value)
        set_field(self, name, value)  # type: ignore[call-arg, arg-type]

    cls.__setattr__ = __setattr__  # type: ignore[method-assign, assignment]
    cls._is_meta_class = True  # type: ignore[attr-defined]
    return cls


def meta_var(value: Any) -> Any:
    """Has a name, or an inline argument, stand for `value`, which is computed at each use."""
    return MetaVar(value)
