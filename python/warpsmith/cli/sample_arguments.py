"""The arguments with which a command runs a kernel: those that its file gives, or made-up ones."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import warpsmith as ws
from warpsmith._core import ir
from warpsmith._core.expr import Expr
from warpsmith.cli import kernel_files

_USUAL_SIZE = 1024
_ADVICE = "name a function of the file that returns the kernel's arguments, with --args FUNCTION"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        type=kernel_files.constant,
        metavar="NAME=VALUE",
        help=f"a symbolic extent or a scalar parameter, for a profile (default: {_USUAL_SIZE})",
    )
    parser.add_argument(
        "--args",
        metavar="FUNCTION",
        help="a function in the file that returns the arguments, for a profile "
        "(default: random floats and zeroed integers)",
    )


def for_kernel(function: ir.Function, options: argparse.Namespace) -> Sequence[object]:
    if options.args:
        make = options.names.get(options.args)
        arguments = make() if callable(make) else None
        if not isinstance(arguments, tuple | list):
            raise ws.ArgumentError(f"{options.args} gives no tuple of arguments: {_ADVICE}")
        return arguments
    values = _Values(dict(options.size))
    arguments = [values.for_parameter(param) for param in function.params]
    if unknown := values.given.keys() - values.used.keys():
        raise ws.ArgumentError(
            f"{function.name} has no size or scalar called {min(unknown)}; "
            f"it has {', '.join(values.used) or 'none'}"
        )
    if chosen := [f"{name}={x}" for name, x in values.used.items() if name not in values.given]:
        print(f"With {', '.join(chosen)}; --size sets others.", file=sys.stderr)
    return arguments


class _Values:
    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self.used: dict[str, Any] = {}

    def for_parameter(self, param: ir.Param) -> object:
        if param.buffer is not None:
            shape = [self._extent(extent, param.name) for extent in param.buffer.shape]
            if "float" not in param.buffer.dtype:
                return np.zeros(shape, param.buffer.dtype)
            return np.random.default_rng(0).random(shape, "float32").astype(param.buffer.dtype)
        dtype = param.var.dtype
        if dtype in ("handle", "tensormap"):
            raise ws.ArgumentError(f"{param.name} has no declared shape: {_ADVICE}")
        usual = 1.0 if "float" in dtype else False if dtype == "bool" else _USUAL_SIZE
        return self._value(param.name, usual)

    def _extent(self, extent: int | Expr, tensor: str) -> int:
        if isinstance(extent, int):
            return extent
        if not extent.is_var:
            raise ws.ArgumentError(f"{tensor} has the computed extent {extent}: {_ADVICE}")
        size = self._value(extent.name, _USUAL_SIZE)
        if not isinstance(size, int) or size < 0:
            raise ws.ArgumentError(f"{extent.name} is an extent, so it cannot be {size!r}")
        return size

    def _value(self, name: str, usual: object) -> object:
        return self.used.setdefault(name, self.given.get(name, usual))
