"""The profile's counts of wavefronts and sectors, beside those of Nsight Compute.

It needs a GPU whose counters can be read, and `ncu` on the path.
"""

from __future__ import annotations

import collections
import csv
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import warpsmith as ws

SOURCE = Path(__file__).with_suffix(".cu").read_text(encoding="utf-8")
KERNELS = re.findall(r"^KERNEL\((\w+)\)", SOURCE, re.MULTILINE)
GRID, BLOCK = (32,), (256,)
# The metric of all wavefronts would also count barriers, and one at the start of each warp.
WAVEFRONTS = [
    f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum" for op in ("ld", "st", "atom")
]
SECTORS = ["l1tex__t_sectors.sum"]
NCU = ["ncu", "--csv", "--clock-control", "none", "--cache-control", "none"]
NCU += ["--metrics", ",".join(WAVEFRONTS + SECTORS)]


def arrays() -> list[NDArray[Any]]:
    size = 1 << 20
    indices = np.random.default_rng(0).integers(0, size, size).astype("int32")
    return [np.ones(size, "float32"), indices, np.zeros(size, "float32")]


def launch_on_gpu(cubin: bytes, tensors: Sequence[ws.Tensor]) -> None:
    for kernel in KERNELS:
        ws.gpu.launch(cubin, kernel, tensors, GRID, BLOCK)


def metrics_in(report: str) -> dict[str, dict[str, int]]:
    """For each kernel, from what ncu printed."""
    metrics: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        metrics[row["Kernel Name"]][row["Metric Name"]] = int(row["Metric Value"].replace(",", ""))
    return metrics


def compare(ptx: str, metrics: dict[str, dict[str, int]]) -> None:
    device, arguments = ws.emulator.Device("sm_90a"), arrays()
    print(f"{'':22}{'wavefronts':>11}{'ncu':>9}{'sectors':>11}{'ncu':>9}")
    agreeing = 0
    for kernel in KERNELS:
        total = device.profile(ptx, kernel, arguments, grid=GRID, block=BLOCK).total
        pairs = [
            (total.shared_wavefronts, sum(metrics[kernel][name] for name in WAVEFRONTS)),
            (total.global_sectors, sum(metrics[kernel][name] for name in SECTORS)),
        ]
        agrees = all(abs(ours - theirs) <= 0.05 * theirs for ours, theirs in pairs)
        agreeing += agrees
        cells = "".join(f"{ours:11,}{theirs:9,}" for ours, theirs in pairs)
        print(f"{kernel:22}{cells}{'' if agrees else '  differs'}")
    print(f"{agreeing} of {len(KERNELS)} kernels agree within 5% on both counts")


def main() -> None:
    binary = ws.nvrtc.compile(SOURCE, "sm_90a")
    if sys.argv[1:] == ["--launch"]:
        launch_on_gpu(binary.cubin, [ws.tensor(array) for array in arrays()])
        return
    ncu = subprocess.run(
        [*NCU, sys.executable, __file__, "--launch"], capture_output=True, text=True, check=False
    )
    if ncu.returncode != 0:
        sys.exit(ncu.stdout + ncu.stderr)
    print(ws.gpu.current().name)
    compare(binary.ptx, metrics_in(ncu.stdout))


if __name__ == "__main__":
    main()
