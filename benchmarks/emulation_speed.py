"""The emulator's checked speed on memory-heavy kernels, on one core and on two.

It uses only names that every release has. To compare two versions, run it under the older with
`--save FILE`, and under the newer with `--against FILE`.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import statistics
import time
from collections.abc import Callable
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


def seconds(case: Case, cores: list[int], clock: Callable[[], float]) -> float:
    run, expected = case
    out = np.full(expected.shape, 0, "float32")
    os.sched_setaffinity(0, cores)
    began = clock()
    run(out)
    elapsed = clock() - began
    np.testing.assert_allclose(out, expected, rtol=1e-4)
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the kernels to run (default: all)")
    parser.add_argument("--rows", type=int, default=4096, help="a multiple of 32")
    parser.add_argument("--rounds", type=int, default=5, help="the median is reported")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; one core only")
    parser.add_argument("--save", type=Path, help="write the times on one core to this file")
    parser.add_argument("--against", type=Path, help="compare with what --save wrote")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    choices = [cores[:1]] if options.cpu_time else [cores[:1], cores[:2]]
    clock = time.process_time if options.cpu_time else time.perf_counter
    before = json.loads(options.against.read_text()) if options.against else {}
    times = {}
    print(f"{'':20}{'before':>10}{'one core':>10}{'gain':>7}{'two cores':>11}{'gain':>7}")
    for name, case in cases(options.rows).items():
        if options.names and name not in options.names:
            continue
        rounds = [[seconds(case, each, clock) for each in choices] for _ in range(options.rounds)]
        one, *two = map(statistics.median, zip(*rounds, strict=True))
        times[name] = one
        old, gain = (f"{before[name]:.3f} s", f"{before[name] / one:.2f}") if before else ("", "")
        threaded = "".join(f"{each:9.3f} s{one / each:7.2f}" for each in two)
        print(f"{name:20}{old:>10}{one:8.3f} s{gain:>7}{threaded}", flush=True)
    if options.save:
        options.save.write_text(json.dumps(times))


if __name__ == "__main__":
    main()
