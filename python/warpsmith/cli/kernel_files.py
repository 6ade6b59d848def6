"""The options that name a kernel in a file and say how to compile it, for several commands."""

from __future__ import annotations

import argparse
import ast
import runpy
import sys
from pathlib import Path
from typing import Any

import warpsmith as ws
from warpsmith._core.support import Span
from warpsmith.parser.decorators import Jit


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kernel",
        metavar="FILE.py:KERNEL",
        help="the name may be left out if the file has one kernel",
    )
    parser.add_argument(
        "--arch", help="such as sm_100a (default: the GPU's, or the lowest that will do)"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=constant,
        metavar="NAME=VALUE",
        help="a T.constexpr parameter of a @T.jit kernel",
    )
    parser.add_argument("--fast-math", action="store_true", help="allow NVRTC's shortcuts")


def compile_named(options: argparse.Namespace) -> ws.Executable:
    """Leaves all that the file defines in `options.names`."""
    place = options.kernel
    file, name = (place, "") if place.endswith(".py") or ":" not in place else place.rsplit(":", 1)
    options.names = _run_file(file)
    kernel = _specialized(_find(file, name, _kernels_of(options.names)), dict(options.set))
    return ws.compile(kernel, options.arch, fast_math=options.fast_math)


def constant(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _run_file(file: str) -> dict[str, Any]:
    """Runs the file as `python FILE.py` would, but not as `__main__`."""
    if not Path(file).is_file():
        raise ws.ArgumentError(f"there is no file {file}")
    sys.path.insert(0, str(Path(file).parent))
    arguments, sys.argv = sys.argv, [file]
    try:
        return runpy.run_path(file)
    except SyntaxError as error:
        raise ws.CompileError(error.msg, Span(error.filename or file, error.lineno or 1)) from None
    except SystemExit:
        raise ws.ArgumentError(
            f'{file} exits as it is loaded; put that code under `if __name__ == "__main__":`'
        ) from None
    finally:
        sys.argv = arguments


def _kernels_of(names: dict[str, Any]) -> dict[str, ws.PrimFunc | Jit]:
    from warpsmith.tools.tuning import Tuned  # which loads rich

    return {
        name: value.kernel if isinstance(value, Tuned) else value
        for name, value in names.items()
        if isinstance(value, ws.PrimFunc | Jit | Tuned)
    }


def _find(file: str, name: str, kernels: dict[str, ws.PrimFunc | Jit]) -> ws.PrimFunc | Jit:
    if not name and len(kernels) == 1:
        [name] = kernels
    if name not in kernels:
        raise ws.ArgumentError(
            f"name one of the kernels in {file}, which has {', '.join(kernels) or 'none'}"
        )
    return kernels[name]


def _specialized(kernel: ws.PrimFunc | Jit, constants: dict[str, Any]) -> ws.PrimFunc:
    if isinstance(kernel, ws.PrimFunc):
        if constants:
            raise ws.ArgumentError(
                f"{kernel.name} is not a @T.jit kernel, so it has nothing to --set"
            )
        return kernel
    try:
        return kernel.specialize(**constants)
    except TypeError as error:
        raise ws.ArgumentError(f"{error}: use --set NAME=VALUE") from None
