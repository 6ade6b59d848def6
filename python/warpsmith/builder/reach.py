"""What a Python object leads to, and how to read the parts of it that can change."""

from __future__ import annotations

import array
import collections
import collections.abc
import contextlib
import contextvars
import dis
import functools
import gc
import importlib.util
import io
import operator
import os
import queue
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from warpsmith.builder.scalars import is_made_by_class

Probe = Callable[[], Iterable[Any]]

# Like the standard library's, their objects keep caches and logs, and no state of a kernel's.
_OPAQUE = {"_pytest", "cupy", "jax", "numpy", "pytest", "torch", "tvm"}
# Standard modules whose objects, like its containers, only hold data.
_RECORDS = ("types", "argparse", "queue", "_thread")
STATEFUL = ("os", "sys", "random", "numpy", "numpy.random")  # Such modules have state of their own.
GENERATORS = random.Random | np.random.Generator | np.random.RandomState
_VIEWS = types.MappingProxyType, collections.abc.MappingView
_SEE_GLOBALS = {"globals", "eval", "exec"}
_FIND_MODULES = {"import_module", "__import__", "modules"}


@functools.lru_cache(maxsize=1024)
def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:  # A user's file may have such a name too.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is not None and not file.startswith(sysconfig.get_path("stdlib"))
    return package != "warpsmith" and package not in _OPAQUE


def is_users_class(cls: type) -> bool:
    """A class that `exec` has made says that it comes from `builtins`."""
    return is_made_by_class(cls) and (cls.__module__ == "builtins" or _is_users(cls.__module__))


class _Mentions(NamedTuple):
    """What a function's code names, with that of the functions inside it."""

    globals: tuple[str, ...]
    names: frozenset[str]  # Attributes too.
    imports: tuple[str, ...]  # A relative one begins with dots.


@functools.lru_cache(maxsize=1024)
def _mentions(code: types.CodeType) -> _Mentions:
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    found = [each.argval for each in instructions if each.opname.endswith("_GLOBAL")]
    names, imports = set(code.co_names), []
    for index, each in enumerate(instructions):
        if each.opname == "IMPORT_NAME":
            level, taken = (x.argval for x in instructions[index - 2 : index])
            module = "." * level + each.argval
            imports += [module, *(f"{module}{'.' * bool(each.argval)}{x}" for x in taken or ())]
            imports += [] if taken else [module.partition(".")[0]]
    if names & _FIND_MODULES:
        imports += [constant for constant in code.co_consts if isinstance(constant, str)]
    for inner in (_mentions(x) for x in code.co_consts if isinstance(x, types.CodeType)):
        found += inner.globals
        names |= inner.names
        imports += inner.imports
    return _Mentions(tuple(dict.fromkeys(found)), frozenset(names), tuple(imports))


def globals_of(function: types.FunctionType) -> tuple[str, ...]:
    """The global names that a user's function may read."""
    return _mentions(function.__code__).globals if _is_users(function.__module__) else ()


def imported(function: types.FunctionType) -> list[str]:
    """The modules that a user's function may import when it runs."""
    modules = []
    for name in _mentions(function.__code__).imports if _is_users(function.__module__) else ():
        with contextlib.suppress(ImportError):
            package = function.__globals__.get("__package__")
            modules.append(importlib.util.resolve_name(name, package))
    return modules


def members(module: Any, names: Collection[str]) -> Iterator[Any]:
    """The state behind those of `names` that a module such as `os` or `random` has."""
    if type(module) is not types.ModuleType or module.__name__ not in STATEFUL:
        return
    for name in names:
        member = np.random if (module, name) == (np, "random") else vars(module).get(name)
        if type(member) is types.ModuleType:
            yield from members(member, names) if module is np else ()
        elif module is not np and (module is not sys or name == "argv"):
            yield member


def fixed_parts(value: Any) -> Iterable[Any]:
    """What `value` leads to, and will always lead to."""
    if isinstance(value, tuple | frozenset):
        return (*value, type(value))
    if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        return value.__self__, getattr(value, "__func__", None)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.FunctionType):
        if value is os.getenv:
            return (os.environ,)
        parts = [value.__defaults__, value.__kwdefaults__]
        if _is_users(value.__module__):
            mentions = _mentions(value.__code__)
            modules = [*map(value.__globals__.get, mentions.globals)]
            modules += map(sys.modules.get, mentions.imports)
            parts += [part for module in modules for part in members(module, mentions.names)]
        return parts
    if isinstance(value, _VIEWS):
        return gc.get_referents(value)
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
        return (value.__wrapped__,)
    if isinstance(value, type):
        return value.__bases__ if is_users_class(value) else ()
    return (type(value),)


def _items(mapping: Any) -> Probe:
    return lambda: (*mapping, *mapping.values())


def probes(value: Any) -> Iterator[tuple[Probe, Any]]:
    """For each part of `value` that can change: what reads it, and whose fields those are."""
    module = type(value).__module__
    if isinstance(value, list | set | collections.deque | bytearray):
        yield value.__iter__, None
    elif isinstance(value, dict):
        yield _items(value), None
    elif isinstance(value, types.FunctionType):
        if _is_users(value.__module__):
            mentions, table = _mentions(value.__code__), value.__globals__
            yield functools.partial(map, table.get, mentions.globals), None
            if (
                _SEE_GLOBALS.intersection(mentions.globals)
                or {"modules", "__name__"} <= mentions.names
            ):
                yield _items(table), value
        if cells := value.__closure__:
            yield functools.partial(gc.get_referents, *cells), None
    elif isinstance(value, type | types.ModuleType):
        if is_users_class(value) if isinstance(value, type) else _is_users(value.__name__):
            yield _items(vars(value)), value
        return
    elif isinstance(value, types.GeneratorType):
        yield (lambda: _frame_state(value.gi_frame)), None
    elif isinstance(value, np.ndarray | array.array | memoryview):
        yield (lambda: (value.tobytes(),)), None
    elif isinstance(value, io.StringIO | io.BytesIO):
        yield (lambda: () if value.closed else (value.getvalue(), value.tell())), None
    elif isinstance(value, queue.SimpleQueue):
        yield (lambda: (value.qsize(),)), None
    elif isinstance(value, contextvars.ContextVar):
        yield (lambda: (value.get(None),)), None
    elif type(value) is random.Random:
        yield (lambda: (hash(value.getstate()),)), None
    elif isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
        yield (lambda: (repr(getattr(value, "bit_generator", value).__reduce__()[2]),)), None
    elif isinstance(value, Iterator) and module in ("builtins", "itertools"):
        yield (lambda: (operator.length_hint(value), repr(value), *gc.get_referents(value))), None
    holds_data = module in _RECORDS or (
        module.partition(".")[0] in sys.stdlib_module_names and isinstance(value, Collection)
    )
    if is_users_class(type(value)) or holds_data or module.startswith("warpsmith.kernels"):
        if isinstance(getattr(value, "__dict__", None), dict):
            yield _items(vars(value)), value
        if slots := [x for cls in type(value).__mro__ for x in _slots(cls)]:
            yield (lambda: [*slots, *(getattr(value, name, None) for name in slots)]), value


def _slots(cls: type) -> list[str]:
    return [
        k for k, v in vars(cls).items() if type(v) is types.MemberDescriptorType and k[:2] != "__"
    ]


def _frame_state(frame: types.FrameType | None) -> tuple[Any, ...]:
    return (frame.f_lasti, *frame.f_locals.values(), *gc.get_referents(frame)) if frame else ()
