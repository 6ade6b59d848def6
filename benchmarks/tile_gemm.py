"""The example GEMM in tile primitives, beside the same design in `T.ptx` and beside cuBLAS."""

from __future__ import annotations

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from matmul import operands
from report import OURS, Row
from sustained import race, rotating

import warpsmith as ws
from warpsmith.kernels.gemm import basic

EXAMPLE = Path(__file__).parents[1] / "examples" / "hopper_gemm.py"
SHAPES = [(2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096)]


def measure() -> Iterator[Row]:
    if ws.gpu.current().arch != "sm_90a":
        return
    gemm = runpy.run_path(str(EXAMPLE))["gemm"]
    num_sms = ws.gpu.current().multiprocessors
    torch.manual_seed(0)

    def with_kernel(kernel: ws.PrimFunc, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        c = a.new_empty(a.shape[0], b.shape[1])
        kernel(a, b.T, c, num_sms)
        return c

    implementations = {
        OURS: partial(with_kernel, gemm),
        "T.ptx": partial(with_kernel, basic.gemm),
        "cuBLAS": torch.matmul,
    }
    for m, n, k in SHAPES:
        inputs = rotating(partial(operands, m, n, k))
        yield race(
            "GEMM in tile primitives", f"{m}x{n}x{k}", implementations, inputs, 2 * m * n * k
        )
