"""Show what the compiler makes of a kernel.

It prints the IR, the choices of tile dispatch, the CUDA, the PTX or the SASS. Registers, spills and
the assembler's warnings follow on standard error.
"""

from __future__ import annotations

import argparse
import ast
import operator
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import warpsmith as ws
from warpsmith._core.support import Span
from warpsmith.script.decorators import Jit

_STAGES: dict[str, Callable[[ws.Executable], object]] = {
    "ir": lambda compiled: compiled.function.script(),
    "dispatch": lambda compiled: compiled.explain(),
    "cuda": operator.attrgetter("source"),
    "ptx": operator.attrgetter("ptx"),
    "sass": operator.attrgetter("sass"),
}


def configure(parser: argparse.ArgumentParser) -> None:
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
        type=_constant,
        metavar="NAME=VALUE",
        help="a T.constexpr parameter of a @T.jit kernel",
    )
    parser.add_argument("--fast-math", action="store_true")
    for stage in _STAGES:
        parser.add_argument(
            f"--{stage}",
            action="append_const",
            const=stage,
            dest="stages",
            help="the default" if stage == "cuda" else None,
        )


def run(options: argparse.Namespace) -> int:
    kernel = _load(options.kernel, dict(options.set))
    compiled = ws.compile(kernel, options.arch, fast_math=options.fast_math)
    for stage in options.stages or ["cuda"]:
        print(_STAGES[stage](compiled))
    used = compiled.resources
    print(
        f"{kernel.name} for {compiled.arch}: {used.registers} registers, "
        f"{used.spill_bytes} bytes of spills, {used.shared_bytes} bytes of shared memory",
        *used.warnings,
        sep="\n",
        file=sys.stderr,
    )
    return 0


def _constant(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _load(place: str, constants: dict[str, Any]) -> ws.PrimFunc:
    file, name = (place, "") if place.endswith(".py") or ":" not in place else place.rsplit(":", 1)
    if not Path(file).is_file():
        raise ws.ArgumentError(f"there is no file {file}")
    sys.path.insert(0, str(Path(file).parent))  # As for `python FILE.py`.
    try:
        names = runpy.run_path(file)
    except SyntaxError as error:
        raise ws.CompileError(error.msg, Span(file, error.lineno or 1)) from None
    kernels = {key: value for key, value in names.items() if isinstance(value, ws.PrimFunc | Jit)}
    if not name and len(kernels) == 1:
        [name] = kernels
    if name not in kernels:
        raise ws.ArgumentError(
            f"name one of the kernels in {file}, which has {', '.join(kernels) or 'none'}"
        )
    kernel = kernels[name]
    if isinstance(kernel, ws.PrimFunc):
        if constants:
            raise ws.ArgumentError(f"{name} is not a @T.jit kernel, so it has nothing to --set")
        return kernel
    try:
        return kernel.specialize(**constants)
    except TypeError as error:
        raise ws.ArgumentError(f"{error}: use --set NAME=VALUE") from None
