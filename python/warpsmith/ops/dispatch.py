"""The way from a function of the library to its operator."""

from __future__ import annotations

import dataclasses
from typing import Any

from warpsmith.ops.functions.traced import Traced
from warpsmith.ops.op import Op
from warpsmith.ops.runner import Runner

# With each runner, the positions of the options that read tensors.
_runners: dict[tuple[type[Op[Any]], tuple[Any, ...]], tuple[Runner, list[int]]] = {}


def run(
    kind: type[Op[Any]],
    options: tuple[Any, ...],
    *operands: Any,
    out: Any = None,
    emulate: str | None = None,
) -> Any:
    """Calls the operator `kind(*options)` as a `Runner` does, with one runner for equal options."""
    runner, readers = _runners.get((kind, options)) or _add_runner(kind, options)
    captured = [tensor for k in readers for tensor in options[k].tensors] if readers else ()
    return runner(*operands, out=out, emulate=emulate, captured=captured)


def _add_runner(kind: type[Op[Any]], options: tuple[Any, ...]) -> tuple[Runner, list[int]]:
    readers = [k for k, each in enumerate(options) if isinstance(each, Traced) and each.kinds]
    # The table and the configurations must not keep a call's tensors alive.
    options = tuple(
        dataclasses.replace(each, tensors=()) if k in readers else each
        for k, each in enumerate(options)
    )
    return _runners.setdefault((kind, options), (Runner(kind(*options)), readers))
