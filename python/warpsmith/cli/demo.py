"""Compile a Hopper GEMM written in PTX instructions, run it, check it and time it.

Without a Hopper GPU, the same kernel runs in the emulator at a small size.
"""

from __future__ import annotations

import argparse
import time
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import warpsmith as ws

ARCH = "sm_90a"
TOLERANCE = 2.0**-8  # rounding to bfloat16 alone costs up to this, relative to an element
CHECKED_ROWS = 256


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size", type=_size, help="M, N and K (default: 4096 on a GPU, 384 in the emulator)"
    )


def run(options: argparse.Namespace) -> int:
    from warpsmith.kernels.gemm import basic

    began = time.perf_counter()
    kernel = ws.compile(basic.gemm, arch=ARCH)
    milliseconds = (time.perf_counter() - began) * 1e3
    used = kernel.resources
    print(f"kernel    bf16 GEMM: persistent, warp-specialised, TMA and wgmma ({basic.__file__})")
    print(f"compiled  for {ARCH} in {milliseconds:.0f} ms")
    print(
        f"uses      {used.registers} registers, {used.shared_bytes} bytes of shared memory, "
        f"{used.spill_bytes} bytes of spills"
    )
    for warning in used.warnings:
        print(f"warning   {warning}")

    gpu = ws.gpu.current() if ws.gpu.available() else None
    if gpu is not None and gpu.arch == ARCH:
        return _run_on(gpu, kernel, options.size or 4096)
    reason = "there is no GPU" if gpu is None else f"the {gpu.name} is not a Hopper GPU"
    return _emulate(kernel, options.size or 384, reason)


def _run_on(gpu: ws.gpu.Gpu, kernel: ws.Executable, size: int) -> int:
    a, b, c = _matrices(size)
    arguments = ws.tensor(a), ws.tensor(b), ws.tensor(c), gpu.multiprocessors
    kernel(*arguments)
    print(f"ran       {size} x {size} x {size} on the {gpu.name}")
    if not _check(a, b, arguments[2].numpy()):
        return 1
    microseconds = ws.bench({"gemm": lambda: kernel(*arguments)})["impls"]["gemm"]
    teraflops = 2 * size**3 / microseconds / 1e6
    print(f"time      {microseconds:.1f} us, {teraflops:.0f} TFLOP/s, with L2 flushed")
    return 0


def _emulate(kernel: ws.Executable, size: int, reason: str) -> int:
    a, b, c = _matrices(size)
    kernel.emulate(a, b, c, 2)
    print(f"emulated  {size} x {size} x {size} on the CPU, with no race or hazard found")
    agrees = _check(a, b, c)
    print(f"time      not measured: {reason}, so nothing ran on a GPU")
    return 0 if agrees else 1


def _matrices(size: int) -> list[NDArray[Any]]:
    a, b = np.random.default_rng(0).standard_normal((2, size, size), dtype=np.float32)
    return [x.astype(ml_dtypes.bfloat16) for x in (a, b, np.full((size, size), np.nan))]


def _check(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> bool:
    rows = np.random.default_rng(1).permutation(len(a))[:CHECKED_ROWS]
    exact = a[rows].astype(np.float64) @ b.astype(np.float64).T
    error = np.linalg.norm(c[rows].astype(np.float64) - exact) / np.linalg.norm(exact)
    agrees = bool(error <= TOLERANCE and np.isfinite(c).all())
    verdict = "agrees with" if agrees else "DIFFERS from"
    print(f"checked   {verdict} float64 NumPy on {len(rows)} rows: relative error {error:.1e}")
    return agrees


def _size(text: str) -> int:
    if not text.isdecimal() or int(text) == 0 or int(text) % 8:
        raise argparse.ArgumentTypeError(f"must be a positive multiple of 8, not {text}")
    return int(text)
