"""The time from Python source to an sm_90a cubin, with no cache, in a warm process.

The part before NVRTC is in CPU time. If TVM_PYTHON names a Python that has `apache-tvm`, that part
is measured for TVM too, on the same source.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE, Popen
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
from warpsmith.ops import DeviceInfo, dense

# Each round's source ends in a new comment, so that no syntax tree is kept from the last.
_serials = itertools.count()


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
    yield Row("compile", "ws.kernels.matmul, before NVRTC", _medians({OURS: _library_gemm_cost}))
    for statements in (500, 5000):
        times = _medians({OURS: functools.partial(_long_kernel_cost, statements)}, rounds=3)
        yield Row("compile", f"{statements} statements, before NVRTC", times)


def _library_gemm_cost() -> float:
    """The kernel of 4096^3, for a new number of SMs each time so that none has been parsed."""
    op, matrix = ws.kernels.Matmul(), dense((4096, 4096), "bfloat16")
    operands = matrix, dense(matrix.shape, "bfloat16", "F"), 1.0, None, None, None
    config = next(op.configs(DeviceInfo.of_target("sm_90a"), *operands, matrix))
    config = config._replace(num_sms=2 * next(_serials) + 2)
    return _timed(lambda: ws.compile(op.build(config)), time.process_time)


def _long_kernel_cost(statements: int) -> float:
    head = [
        "@T.prim_func",
        'def long(X: T.Buffer((1 << 20,), "float32")):',
        "    T.device_entry()",
        "    T.cta_id([1])",
        "    i = T.thread_id([128])",
    ]
    body = [f"    X[i + {128 * (j + 1)}] = X[i + {128 * j}] * 0.5 + {j}" for j in range(statements)]
    text = "\n".join([*head, *body, f"# {next(_serials)}"])
    return _timed(lambda: ws.compile(ws.from_source(text)), time.process_time)


def _rows(
    case: str, module: ModuleType, name: str, peer: ASTSource, options: dict[str, int]
) -> Iterator[Row]:
    text = Path(module.__file__).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def new_file() -> str:
            number = next(_serials)
            path = Path(folder, f"kernel{number}.py")
            path.write_text(f"{text}# {number}\n", encoding="utf-8")
            return str(path)

        def ours(arch: str | None, clock: Callable[[], float]) -> float:
            path = new_file()
            return _timed(lambda: ws.compile(runpy.run_path(path)[name], arch), clock)

        def tritons() -> float:
            return _timed(lambda: triton.compile(peer, GPUTarget("cuda", 90, 32), options))

        whole = {OURS: lambda: ours("sm_90a", time.perf_counter), "Triton": tritons}
        yield Row("compile", case, _medians(whole))

        before_nvrtc = {OURS: lambda: ours(None, time.process_time)}
        if python := os.environ.get("TVM_PYTHON"):
            command = [python, Path(__file__).with_name("tvm_compile_cost.py"), name]
            tvm = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))

            def tvms() -> float:
                print(new_file(), file=tvm.stdin, flush=True)
                return float(tvm.stdout.readline())

            before_nvrtc["TVM"] = tvms
        yield Row("compile", f"{case}, before NVRTC", _medians(before_nvrtc))


def _timed(job: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    job()
    return (clock() - began) * 1e6


def _medians(jobs: dict[str, Callable[[], float]], rounds: int = 9) -> dict[str, float]:
    """The jobs take turns, so that all see the same load. The first round only warms them up."""
    samples = [[job() for job in jobs.values()] for _ in range(rounds + 1)][1:]
    return dict(zip(jobs, map(statistics.median, zip(*samples, strict=True)), strict=True))
