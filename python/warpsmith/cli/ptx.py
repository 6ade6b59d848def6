"""Show the syntax, operands and floors of a PTX instruction.

NAME is an opcode or its beginning, such as tcgen05.mma or ld.global.v4, or the name of an entry.
Without one, lists the instructions.
"""

from __future__ import annotations

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("name", nargs="?", metavar="NAME")
    choice.add_argument("--markdown", action="store_true", help="print the reference page")
    choice.add_argument("--stubs", action="store_true", help="print the type stubs of T.ptx")


def run(options: argparse.Namespace) -> int:
    from warpsmith.ptx import reference

    if options.markdown:
        text = reference.markdown()
    elif options.stubs:
        text = reference.stubs()
    else:
        text = reference.manual(options.name) if options.name else reference.index()
    print(text, end="")
    return 0
