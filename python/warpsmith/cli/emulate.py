"""Run a program that was written for a GPU, and check its kernels on the CPU.

Its Triton, Gluon and Warpsmith kernels run in the emulator, and the rest of it on torch's CPU
tensors. A summary follows on standard error. The exit status is the program's own, or 1 if it
succeeded but a kernel had a finding.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

import warpsmith as ws


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module) [arguments ...]"
    parser.add_argument("--arch", default="sm_90a", help="the GPU's target (default: sm_90a)")
    parser.add_argument(
        "--autotune",
        choices=["first", "all"],
        default="first",
        help="run Triton's first configuration that fits (the default), or all and compare them",
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the order in which warps run")
    parser.add_argument(
        "--max-steps", type=int, metavar="N", help="the steps that one block may take"
    )
    parser.add_argument("--profile", action="store_true", help="count what each line does")
    parser.add_argument("--html", metavar="FILE", help="write the profile there, as a page")
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments"
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script, and its arguments")


def run(options: argparse.Namespace) -> int:
    from warpsmith.cli.emulated.gpu import EmulatedGpu

    is_module = options.module is not None
    command = [*(options.module or []), *options.script]
    if not is_module and command[:1] == ["--"]:
        del command[0]
    if not command:
        raise ws.ArgumentError("emulate needs a script, or -m and a module")
    sys.path.insert(0, os.getcwd() if is_module else str(Path(command[0]).resolve().parent))
    if is_module and not importlib.util.find_spec(command[0].partition(".")[0]):
        raise ws.ArgumentError(f"there is no module named {command[0]}")
    if not is_module and not os.path.exists(command[0]):
        raise ws.ArgumentError(f"there is no file {command[0]}")
    page = Path(options.html).resolve() if options.html else None
    if page and (page.is_dir() or not page.parent.is_dir()):
        raise ws.ArgumentError(f"cannot write a page to {options.html}")

    steps = ws.emulator.DEFAULT_MAX_STEPS if options.max_steps is None else options.max_steps
    with ws.emulating(options.arch, seed=options.seed, max_steps=steps):
        gpu = EmulatedGpu(options.arch, options.seed, steps, options.profile or bool(page))
        gpu.watch_warpsmith()
        if importlib.util.find_spec("torch"):
            from warpsmith.cli.emulated import torch_cuda

            torch_cuda.install(gpu)
            if importlib.util.find_spec("triton"):
                from warpsmith.cli.emulated import triton_driver, triton_tuning

                triton_driver.install(gpu)
                triton_tuning.install(gpu, compare=options.autotune == "all")
        status = _run_program(command, is_module, lambda: gpu.findings)
        # As Python does at its exit, wait for the program's threads: they may yet launch.
        vars(threading)["_shutdown"]()

    if options.profile and gpu.profiled:
        print(ws.emulator.Profile(gpu.profiled))
    if page and gpu.profiled:
        ws.emulator.Profile(gpu.profiled).to_html(page)
    sys.stdout.flush()
    print(gpu.summary(), file=sys.stderr)
    return status or int(bool(gpu.findings))


def _run_program(command: list[str], is_module: bool, findings: Callable[[], list[str]]) -> int:
    """Runs it as Python would, and gives its exit status."""
    sys.argv = command
    try:
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except (Exception, KeyboardInterrupt) as error:
        report = traceback.TracebackException.from_exception(error)
        ours = str(Path(ws.__file__).parent), "<frozen runpy>", runpy.__file__
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
        lines = list(report.format())
        if isinstance(error, ws.EmulationError) and str(error.findings[0]) in findings():
            lines[-1] = "EmulationError: see the findings below\n"
        sys.stdout.flush()
        print(*lines, sep="", end="", file=sys.stderr)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
