"""Follows a function to the NumPy and CuPy arrays, and the functions of T, that it uses.

Unlike torch, these cannot be given a stand-in. So a copy of the function runs, whose closure,
globals and defaults hold proxies. Whatever is taken from a proxy is one too.
"""

from __future__ import annotations

import enum
import functools
import numbers
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from warpsmith.builder import reach
from warpsmith.builder.dtypes import DType
from warpsmith.ops.functions.spellings import T_FUNCTIONS, cast
from warpsmith.ops.functions.values import (
    SPELLINGS,
    Indexed,
    Recording,
    StandIn,
    is_array,
    recording_of,
)
from warpsmith.parser.decorators import Inline

_PLAIN = (numbers.Number, str, bytes, range, slice, types.NoneType, enum.Enum, np.generic, np.dtype)
_T_NAMES = {id(function): name for name, function in T_FUNCTIONS}


class Follower:
    """Makes the proxies of one recording."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._proxies: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, (StandIn, _Proxy, *_PLAIN)):
            return value
        if type(value) is tuple:
            return tuple(map(self, value))
        if is_array(value) and not isinstance(value, type):
            takes_stand_ins = hasattr(value, "__torch_function__")
            return value if takes_stand_ins else _Array(self, value)
        if isinstance(value, DType):
            return _DType(self.recording, value.dtype)
        if name := _T_NAMES.get(id(value)):
            return lambda *args, **named: self.recording.call(name, args, named)
        if isinstance(value, Inline):
            value = vars(value)["__wrapped__"]
        if self.is_left_alone(value):
            return value
        if id(value) not in self._proxies:
            self._proxies[id(value)] = _Proxy(self, value)
        return self._proxies[id(value)]

    def is_left_alone(self, value: Any) -> bool:
        """torch and NumPy take stand-ins, and other libraries' classes hold no arrays."""
        if isinstance(value, type):
            return not reach.is_users_class(value)
        if isinstance(value, types.ModuleType):
            return value.__name__.partition(".")[0] in ("torch", "numpy")
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(value, torch.dtype | torch.device)

    def callable(self, value: Any) -> Callable[..., Any]:
        """What calling the proxy of `value` calls."""
        if isinstance(value, types.FunctionType):
            return self._copy(value)
        if isinstance(value, types.MethodType):
            return functools.partial(self(value.__func__), self(value.__self__))
        if isinstance(value, functools.partial):
            keywords = {name: self(x) for name, x in value.keywords.items()}
            return functools.partial(self(value.func), *self(value.args), **keywords)
        if isinstance(method := type(value).__call__, types.FunctionType):
            return functools.partial(self(method), self(value))
        return functools.partial(self._call_builtin, value)

    def _call_builtin(self, function: Any, /, *args: Any, **named: Any) -> Any:
        """Those of `math` and CuPy are known by their names."""
        name = getattr(function, "__name__", "").removeprefix("cupy_")
        home = getattr(function, "__module__", None) or type(function).__module__
        if home.partition(".")[0] in ("math", "cupy") and name in SPELLINGS and recording_of(args):
            return self.recording.call(name, args, named)
        return function(*(x._value if type(x) is _Proxy else x for x in args), **named)

    def _copy(self, function: types.FunctionType) -> types.FunctionType:
        table, code = function.__globals__, function.__code__
        if names := reach.globals_of(function):
            table = {**table, **{name: self(table[name]) for name in names if name in table}}
        cells = [
            cell if name == "__class__" else self._cell(cell)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        copy = types.FunctionType(code, table, None, self(function.__defaults__), tuple(cells))
        copy.__kwdefaults__ = {name: self(x) for name, x in (function.__kwdefaults__ or {}).items()}
        return copy

    def _cell(self, cell: types.CellType) -> types.CellType:
        try:
            return types.CellType(self(cell.cell_contents))
        except ValueError:  # It is not bound yet.
            return cell


class _DType:
    def __init__(self, recording: Recording, name: str) -> None:
        self._recording, self._name = recording, name

    def __call__(self, x: Any) -> Any:
        return cast(self._recording, float(x) if isinstance(x, str) else x, self._name)

    def __str__(self) -> str:
        return self._name


class _Array(Indexed):
    """An array, which also has the attributes and the slices of the real one."""

    def __init__(self, follow: Follower, array: Any) -> None:
        super().__init__(follow.recording, array, ())
        self._follow = follow

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if recording_of(parts) or all(isinstance(x, int | np.integer) for x in parts):
            return super().__getitem__(key)
        return self._follow(self.tensor[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._follow(getattr(self.tensor, name))

    def __len__(self) -> int:
        return int(self.tensor.shape[0])


class _Proxy:
    """A function, a container, a module or any other object."""

    def __init__(self, follow: Follower, value: Any) -> None:
        self._follow, self._value = follow, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def __getattr__(self, name: str) -> Any:
        return self._follow(getattr(self._value, name))

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._follow(self._follow.callable(self._value)(*args, **named))

    def __getitem__(self, key: Any) -> Any:
        return self._follow(self._value.__getitem__)(key)

    def __iter__(self) -> Iterator[Any]:
        return map(self._follow, self._value)

    def __len__(self) -> int:
        return len(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __eq__(self, other: object) -> Any:
        return self._value == (other._value if type(other) is _Proxy else other)

    def __hash__(self) -> int:
        return hash(self._value)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._value)
