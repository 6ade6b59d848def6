"""The emulator's time on one core for the basic GEMM, and how time and memory grow with the grid.

Each case runs in a process of its own, so that its peak memory can be read.
"""

from __future__ import annotations

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import warpsmith as ws
from warpsmith import T
from warpsmith.kernels.gemm import basic

Case = tuple[ws.Executable, tuple[Any, ...], Callable[[], bool]]


@T.prim_func
def count_blocks(x: T.Buffer((128,), "int32"), total: T.Buffer((1,), "int32"), blocks: T.int32):
    """The grid grows and the data does not."""
    T.device_entry()
    T.cta_id([blocks])
    tx = T.thread_id([128])
    tile = T.alloc_shared((128,), "int32")
    tile[tx] = x[tx]
    T.cuda.cta_sync()
    if tx == 0:
        T.cuda.atomic_add(total.ptr_to([0]), tile[127])


def gemm(m: int, n: int, k: int) -> Case:
    a, b = (
        np.random.default_rng(0).integers(-2, 3, (rows, k), "int8").astype("bfloat16")
        for rows in (m, n)
    )
    c = np.zeros((m, n), "bfloat16")

    def is_right() -> bool:
        return bool((c == (a.astype("float32") @ b.astype("float32").T).astype("bfloat16")).all())

    return ws.compile(basic.gemm, arch="sm_90a"), (a, b, c, 132), is_right


def counter(blocks: int) -> Case:
    total = np.zeros(1, "int32")
    arguments = np.ones(128, "int32"), total, blocks
    return ws.compile(count_blocks, arch="sm_90a"), arguments, lambda: total[0] == blocks


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(make: Callable[..., Case], sizes: tuple[int, ...], check: bool) -> tuple[float, float]:
    """Seconds of CPU time, and megabytes added to the process's peak."""
    kernel, arguments, is_right = make(*sizes)
    before, began = peak_megabytes(), time.thread_time()
    kernel.emulate(*arguments, check=check, threads=1)
    measured = time.thread_time() - began, peak_megabytes() - before
    assert is_right()
    return measured


def main() -> None:
    cases = [(gemm, (m, 1024, 1024)) for m in (256, 1024, 4096)]
    cases += [(counter, (blocks,)) for blocks in (1_000, 10_000, 100_000)]
    print(f"{'':28}{'unchecked':>20}{'checked':>20}")
    for make, sizes in cases:
        line = f"{make.__name__} {' x '.join(map(str, sizes))}".ljust(28)
        for check in (False, True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, megabytes = process.submit(measure, make, sizes, check).result()
            line += f"{seconds:9.2f} s{megabytes:6.0f} MB"
        print(line, flush=True)


if __name__ == "__main__":
    main()
