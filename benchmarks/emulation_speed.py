"""The emulator's checked speed on memory-heavy kernels, on one core and on two.

It uses only names that every release has, so `--against` can run it under an older version too.
The versions take turns, and each figure is the least of its rounds, since a shared machine's speed
drifts.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import warpsmith as ws

Array = NDArray[np.float32]
# Fills the array that it is given; and what that must then hold.
Case = tuple[Callable[[Array], object], Array]
COLUMNS = 1024


def cases(rows: int) -> dict[str, Case]:
    source = Path(__file__).with_suffix(".cu").read_text(encoding="utf-8")
    ptx = ws.nvrtc.compile_ptx(source, "sm_90a")
    x, y = np.random.default_rng(0).integers(-2, 3, (2, rows, COLUMNS)).astype("float32")

    def launch(entry: str, out: Array) -> None:
        ctas = rows * (4 if entry == "add" else 1)
        ws.emulator.launch(ptx, entry, [x, y, out], grid=(ctas,), block=(256,))

    results = {
        "add": x + y,
        "add_in_place": x,
        "copy_vectors": x,
        "transpose": x.T,
        "stencil": np.roll(x, 1, 1) + x + np.roll(x, -1, 1),
        "center_rows": x - x.mean(1, keepdims=True),
        "softmax_rows": np.exp(x) / np.exp(x).sum(1, keepdims=True),
        "dot": (x * y).sum().reshape(1),
    }
    return {name: (functools.partial(launch, name), result) for name, result in results.items()}


def seconds(case: Case, cores: list[int]) -> float:
    run, expected = case
    out = np.full(expected.shape, 0, "float32")
    os.sched_setaffinity(0, cores)
    began = time.perf_counter()
    run(out)
    elapsed = time.perf_counter() - began
    np.testing.assert_allclose(out, expected, rtol=1e-4)
    return elapsed


@contextlib.contextmanager
def other_version(folder: str) -> Iterator[Callable[[str], float]]:
    """Gives a function that times a kernel on one core, in a process that imports from `folder`."""
    with subprocess.Popen(
        [sys.executable, *sys.argv, "--serve"],
        env={**os.environ, "PYTHONPATH": folder},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def measure(name: str) -> float:
            assert process.stdin
            assert process.stdout
            print(name, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the kernels to run (default: all)")
    parser.add_argument("--rows", type=int, default=4096, help="a multiple of 32")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--against", metavar="FOLDER", help="that holds another `warpsmith`")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cores, known = sorted(os.sched_getaffinity(0)), cases(options.rows)
    if options.serve:
        for name in sys.stdin:
            print(seconds(known[name.strip()], cores[:1]), flush=True)
        return
    timers: dict[str, Callable[[str], float]] = {
        "one core": lambda name: seconds(known[name], cores[:1]),
        "two cores": lambda name: seconds(known[name], cores[:2]),
    }
    with contextlib.ExitStack() as stack:
        if options.against:
            timers = {"before": stack.enter_context(other_version(options.against)), **timers}
        print(f"{'':14}", *(f"{label:>10}{'gain':>7}" for label in timers))
        for name in options.names or known:
            rounds = [[timer(name) for timer in timers.values()] for _ in range(options.rounds)]
            times = [min(each) for each in zip(*rounds, strict=True)]
            gains = ["", *(f"{a / b:.2f}" for a, b in itertools.pairwise(times))]
            cells = (f"{each:8.3f} s{gain:>7}" for each, gain in zip(times, gains, strict=True))
            print(f"{name:14}", *cells, flush=True)


if __name__ == "__main__":
    main()
