"""Lets a function of numbers take tile values, and then work on each element."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Elementwise:
    """The base of `TileValue`, for the modules that it is itself built on."""

    __slots__ = ()

    @staticmethod
    @abc.abstractmethod
    def apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """The tile of `function` of the operands' elements."""


def lifted(function: _Function) -> _Function:
    """`function`, which gives a tile if any of its arguments is one."""

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        given = (*args, *named.values()) if named else args
        for tile in given:
            if isinstance(tile, Elementwise):
                return tile.apply(functools.partial(_call, function, len(args), [*named]), given)
        return function(*args, **named)

    return cast(_Function, call)


def _call(function: Callable[..., Any], count: int, names: list[str], *given: Any) -> Any:
    return function(*given[:count], **dict(zip(names, given[count:], strict=True)))
