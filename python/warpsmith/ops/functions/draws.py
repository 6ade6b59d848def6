"""Finds random draws in a user's function, which runs once a call and not once an element."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from warpsmith.builder.reach import GENERATORS
from warpsmith.errors import ArgumentError
from warpsmith.ops.functions.closures import Follower
from warpsmith.ops.functions.values import constant_when_compiling


def complaint(draw: str) -> str:
    return (
        f"calls {draw}, but a random draw would be made once for all elements: draw a tensor "
        "outside the function, and index it"
    )


@constant_when_compiling
def torch_draw(function: Any) -> str:
    """The name of a function of torch that draws random numbers. For any other, it is empty."""
    name = getattr(function, "__name__", "")
    return name if _is_seeded(name) else ""


@functools.cache
def _is_seeded(name: str) -> bool:
    torch = sys.modules["torch"]
    packet: Any = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()
    return any(torch.Tag.nondeterministic_seeded in getattr(packet, x).tags for x in overloads)


@functools.cache
def _watcher_class() -> Any:
    class Watcher(sys.modules["torch"].overrides.TorchFunctionMode):  # type: ignore[misc]
        found = ""

        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            self.found = self.found or torch_draw(function)
            return function(*args, **(kwargs or {}))

    return Watcher


@contextlib.contextmanager
def refusing_torchs(name: str) -> Iterator[None]:
    """Refuses the function `name` if this thread draws from torch within the block."""
    if "torch" not in sys.modules:
        yield
        return
    with _watcher_class()() as watcher:
        yield
    if watcher.found:
        raise ArgumentError(f"'{name}' {complaint(watcher.found)}")


class Finder(Follower):
    """Follows a function to the generators of Python, NumPy and CuPy, and notes a call of one."""

    found = ""

    def is_left_alone(self, value: Any) -> bool:
        return value is not np and value is not np.random and super().is_left_alone(value)

    def callable(self, value: Any) -> Callable[..., Any]:
        owner = getattr(value, "__self__", None)
        home = getattr(value, "__module__", None) or ""
        if isinstance(owner, GENERATORS) or home.startswith(("numpy.random", "cupy.random")):
            self.found = self.found or value.__name__
        return super().callable(value)
