"""Runs a program written for TVM's TIRx on Warpsmith, unchanged."""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

from warpsmith import CompileError, compat


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m warpsmith.compat",
        usage="%(prog)s [--emulate ARCH] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description=__doc__,
    )
    parser.add_argument("--emulate", metavar="ARCH", help="make tvm.cuda(0) an emulated GPU")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT")
    options = parser.parse_args()
    command = [*(options.module or ()), *options.script]
    if not command:
        parser.error("name a script, or a module after -m")
    if not options.module and not Path(command[0]).exists():
        parser.error(f"no such file: {command[0]}")
    try:
        compat.install(options.emulate)
    except CompileError as error:
        parser.error(str(error))

    sys.argv = command
    if options.module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(command[0]).resolve().parent))
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    main()
