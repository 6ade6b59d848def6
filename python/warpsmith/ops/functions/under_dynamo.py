"""Tracing while torch.compile reads it. Dynamo then follows the closures, and guards them.

Dynamo mishandles an object of a user's class beside a symbolic number or among a tensor's indices.
So the function gets a meta tensor for each value, and a mode records what it does with those.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer
from torch.fx.experimental.symbolic_shapes import guard_scalar

from warpsmith.builder.intrinsics import call_intrinsic
from warpsmith.ops.functions import draws
from warpsmith.ops.functions.spellings import T_FUNCTIONS
from warpsmith.ops.functions.values import (
    SPELLINGS,
    Recording,
    StandIn,
    Value,
    constant_when_compiling,
    torch_name,
)

# `+=` and its kin give a new value, as they do without torch.compile.
_AUGMENTED = {
    spelling: name
    for name in ("add", "sub", "mul", "div", "floor_divide", "remainder", "pow", "and", "or", "xor")
    for spelling in (f"{name}_", f"i{name}")
}
_origins: list[tuple[int | None, tuple[str, ...]]] = []


class _Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording
        self.stand_ins: list[StandIn] = []
        self.changed: list[int] = []

    def disguised(self, x: Any) -> Any:
        if not isinstance(x, StandIn):
            return x
        self.stand_ins.append(x)
        dtype = x.dtype if isinstance(x, Value) else None
        return torch.full((), len(self.stand_ins) - 1, dtype=dtype, device="meta")

    def revealed(self, x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple([self.revealed(each) for each in x])
        if isinstance(x, torch.Tensor) and x.is_meta:
            position, names = _origin(x)
            if position is None:
                self.recording.refuse("does something that torch.compile hides from the library")
            if position in self.changed:
                self.recording.refuse("uses a value again that it has changed in place")
            x = self.stand_ins[position]
            for name in names:
                x = self.recording.call(name, (x,), {})
        return x

    def call(self, name: str, args: Any, named: Any) -> Any:
        args = [_fixed(self.revealed(x)) for x in args]
        named = {key: _fixed(self.revealed(x)) for key, x in named.items()}
        return self.disguised(self.recording.call(name, args, named))

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = kwargs or {}
        is_ours = _has_meta((*args, *named.values()))
        if is_ours and (name := torch_name(function)) != "get":  # which reads an attribute
            result = self.call(_AUGMENTED.get(name, name), args, named)
            if name in _AUGMENTED:
                self.changed.append(_origin(args[0])[0])
            return result
        if draw := draws.torch_draw(function):
            self.recording.refuse(draws.complaint(draw))
        return function(*args, **named)


def _has_meta(x: Any) -> bool:
    if isinstance(x, tuple):
        return any([_has_meta(each) for each in x])  # noqa: C419
    return isinstance(x, torch.Tensor) and x.is_meta


def _origin(x: Any) -> tuple[Any, tuple[str, ...]]:
    """The number of the meta tensor that `x` was made from, and the functions on the way."""
    comptime(_find_origin)
    return _found_origin()


def _find_origin(context: Any) -> None:
    """Some functions of one argument, such as `abs`, go into the graph past the mode."""
    node = context.get_local("x").as_proxy().node
    names: list[str] = []
    while node.op == "call_function" and len(node.args) == 1 and not node.kwargs:
        names.insert(0, torch_name(node.target))
        node = node.args[0]
    _origins.append((node.args[1] if node.target is torch.full else None, tuple(names)))


@constant_when_compiling
def _found_origin() -> tuple[int | None, tuple[str, ...]]:
    return _origins.pop()


def _fixed(x: Any) -> Any:
    """A number that Dynamo has made symbolic becomes a constant again, under a guard."""
    if isinstance(x, tuple):
        return tuple([_fixed(each) for each in x])
    return guard_scalar(x) if isinstance(x, (int, float)) else x


def adapted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, as one that Dynamo can run on stand-ins."""

    def run(*arguments: Value) -> Any:
        recorder = _Recorder(arguments[0].recording)
        tensors = [recorder.disguised(x) for x in arguments]
        with recorder:
            result = function(*tensors)
        return _fixed(recorder.revealed(result))

    # Under activation checkpointing, Dynamo would take entering the mode for a side effect.
    return lambda *arguments: _disable_side_effect_safety_checks_for_current_subtracer(
        run, *arguments
    )


def _substitute(function: Callable[..., Any], name: str | None) -> None:
    original = torch.compiler.disable(lambda *args, **named: function(*args, **named))

    def either(*args: Any, **named: Any) -> Any:
        mode = torch.overrides._get_current_function_mode()
        if not isinstance(mode, _Recorder):
            return original(*args, **named)
        if name is None:
            return mode.call(args[0]._name, args[1:], named)
        return mode.call(name, args, named)

    torch.compiler.substitute_in_graph(function, skip_signature_check=True)(either)


_substitute(call_intrinsic, None)
for _name, _function in T_FUNCTIONS:
    if _name in SPELLINGS and inspect.isroutine(_function):
        _substitute(inspect.unwrap(_function), _name)
