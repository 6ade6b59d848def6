"""Measures Warpsmith beside its peers. Needs Triton and matplotlib; on a GPU, torch as well.

Each suite is a module whose `measure()` yields rows. Results are checked before they are timed.
"""

from __future__ import annotations

import argparse
import importlib
import platform
from pathlib import Path

import report

import warpsmith as ws

SUITES = [
    "linear_layers",
    "matmul",
    "random_matmul",
    "grouped",
    "tile_gemm",
    "tile_examples",
    "attention",
    "decoding",
    "attention_backward",
    "rows",
    "llama",
    "launch_cost",
    "compile_cost",
]
NEED_NO_GPU = ["compile_cost"]
ONLY_BY_NAME = ["llama"]  # It needs transformers, and most of an H100's memory.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"of {', '.join(SUITES)} (default: all that can run)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/benchmarks"),
        help="folder for the JSON and the plot",
    )
    options = parser.parse_args()
    possible = SUITES if ws.gpu.available() else NEED_NO_GPU
    for suite in options.suites:
        if suite not in possible:
            parser.error(
                f"{suite} needs a GPU" if suite in SUITES else f"there is no suite {suite}"
            )

    machine = {
        "gpu": ws.gpu.current().name if ws.gpu.available() else "no GPU",
        "nvrtc": "{}.{}".format(*ws.nvrtc.version()),
        "python": platform.python_version(),
    }
    print(machine, "'speed' is the peer's time over ours.\n", sep="\n")
    rows = []
    for suite in options.suites or [each for each in possible if each not in ONLY_BY_NAME]:
        measured = list(importlib.import_module(suite).measure())
        for title, table in report.tables(measured).items():
            report.print_table(title, table)
        rows += measured
    options.out.mkdir(parents=True, exist_ok=True)
    report.write_json(rows, machine, options.out / "results.json")
    report.write_plot(rows, machine["gpu"], options.out / "results.png")
    print(f"wrote results.json and results.png to {options.out}")


if __name__ == "__main__":
    main()
