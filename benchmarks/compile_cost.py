"""The time from Python source to an sm_90a cubin, with no cache, in a warm process.

The part before NVRTC is in CPU time. If TVM_PYTHON names a Python that has `apache-tvm`, that part
is measured for TVM too, on the same source.
"""

from __future__ import annotations

import importlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from unittest import mock

import triton
import triton_kernels
import vector_add
from report import OURS, Row
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import warpsmith as ws
from warpsmith.kernels.gemm import basic


def measure() -> Iterator[Row]:
    pointers = dict.fromkeys("xyz", "*fp32")
    add = ASTSource(
        triton_kernels.add, {**pointers, "n": "i32", "BLOCK": "constexpr"}, {"BLOCK": 256}
    )
    blocks = {"a": (128, 64), "b": (256, 64), "c": (128, 256)}
    gemm = ASTSource(
        triton_kernels.tma_matmul,
        {name: f"tensordesc<bf16[{rows}, {columns}]>" for name, (rows, columns) in blocks.items()}
        | dict.fromkeys("mnk", "i32")
        | dict.fromkeys("MNK", "constexpr"),
        {"M": 128, "N": 256, "K": 64},
    )
    with tempfile.TemporaryDirectory() as folder:
        no_cache = {
            "WARPSMITH_CACHE_BYTES": "0",
            "TRITON_ALWAYS_COMPILE": "1",
            "TRITON_CACHE_DIR": folder,
        }
        with mock.patch.dict(os.environ, no_cache):
            yield from _rows("vector add", vector_add, "add", add, {})
            yield from _rows("TMA GEMM", basic, "gemm", gemm, {"num_warps": 8, "num_stages": 3})
    for statements in (500, 5000):
        text = _long_kernel(statements)
        times = _median_times(
            {OURS: lambda text=text: ws.compile(ws.from_source(text))}, time.process_time
        )
        yield Row("compile", f"{statements} statements, before NVRTC", times)


def _long_kernel(statements: int) -> str:
    head = [
        "@T.prim_func",
        'def long(X: T.Buffer((1 << 20,), "float32")):',
        "    T.device_entry()",
        "    T.cta_id([1])",
        "    i = T.thread_id([128])",
    ]
    body = [f"    X[i + {128 * (j + 1)}] = X[i + {128 * j}] * 0.5 + {j}" for j in range(statements)]
    return "\n".join(head + body)


def _rows(
    case: str, module: ModuleType, name: str, peer: ASTSource, options: dict[str, int]
) -> Iterator[Row]:
    def parsed() -> ws.PrimFunc:
        return getattr(importlib.reload(module), name)

    whole = _median_times(
        {
            OURS: lambda: ws.compile(parsed(), arch="sm_90a"),
            "Triton": lambda: triton.compile(peer, GPUTarget("cuda", 90, 32), options),
        }
    )
    yield Row("compile", case, whole)
    ours = _median_times({OURS: lambda: ws.compile(parsed())}, time.process_time)
    if python := os.environ.get("TVM_PYTHON"):
        script = Path(__file__).with_name("tvm_compile_cost.py")
        ours["TVM"] = float(subprocess.check_output([python, script, module.__file__, name]))
    yield Row("compile", f"{case}, before NVRTC", ours)


def _median_times(
    jobs: dict[str, Callable[[], object]], clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(6):
        for name, job in jobs.items():
            began = clock()
            job()
            samples[name].append((clock() - began) * 1e6)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}
