"""Show what the compiler makes of a kernel.

It prints the IR, the choices of tile dispatch, the CUDA, the PTX, the SASS or a profile. Registers,
spills and the assembler's warnings follow on standard error.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

import warpsmith as ws
from warpsmith.cli import kernel_files, sample_arguments

# Each option's help, and how to get its text.
_STAGES: dict[str, tuple[str, Callable[[ws.Executable], object]]] = {
    "ir": ("the parsed kernel", lambda compiled: compiled.function.script()),
    "dispatch": ("what each tile call became", lambda compiled: compiled.explain()),
    "cuda": ("the CUDA C++ (the default)", lambda compiled: compiled.source),
    "ptx": ("what NVRTC made of it", lambda compiled: compiled.ptx),
    "sass": ("the machine code; needs nvdisasm", lambda compiled: compiled.sass),
}


def configure(parser: argparse.ArgumentParser) -> None:
    kernel_files.add_options(parser)
    for stage, (meaning, _) in _STAGES.items():
        parser.add_argument(
            f"--{stage}", action="append_const", const=stage, dest="stages", help=meaning
        )
    parser.add_argument(
        "--profile", action="store_true", help="what each line does, counted in the emulator"
    )
    parser.add_argument("--html", metavar="FILE", help="write the profile there, as a page")
    parser.add_argument("--device", help="the GPU to profile for, such as H200")
    sample_arguments.add_options(parser)


def run(options: argparse.Namespace) -> int:
    compiled = kernel_files.compile_named(options)
    profiles = options.profile or options.html
    for stage in options.stages or ([] if profiles else ["cuda"]):
        _, text_of = _STAGES[stage]
        print(text_of(compiled))
    if profiles:
        arguments = sample_arguments.for_kernel(compiled.function.ir, options)
        profile = compiled.profile(*arguments, device=options.device)
        print(profile)
        if options.html:
            profile.to_html(options.html)
    used = compiled.resources
    print(
        f"{compiled.function.ir.name} for {compiled.arch}: {used.registers} registers, "
        f"{used.spill_bytes} bytes of spills, {used.shared_bytes} bytes of shared memory",
        *used.warnings,
        sep="\n",
        file=sys.stderr,
    )
    return 0
