"""`warpsmith COMMAND`, or `python -m warpsmith COMMAND`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import warpsmith
from warpsmith.cli import COMMANDS


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and gives its exit status."""
    parser = argparse.ArgumentParser(prog="warpsmith", description=warpsmith.__doc__)
    parser.add_argument("--version", action="version", version=warpsmith.__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in COMMANDS:
        summary = (module.__doc__ or "").partition("\n")[0]
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        status = int(options.run(options))
        sys.stdout.flush()
        return status
    except (
        warpsmith.CompileError,
        warpsmith.ArgumentError,
        warpsmith.DeviceError,
        warpsmith.EmulationError,
        MemoryError,
    ) as error:
        print(f"warpsmith: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would fail again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


if __name__ == "__main__":
    sys.exit(main())
