"""The host's time for one launch from Python, beside a bare driver call and Triton."""

from __future__ import annotations

import ctypes
import itertools
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import triton_kernels
import vector_add
from cuda import pathfinder
from report import OURS, Row

import warpsmith as ws
from warpsmith.kernels.gemm import basic

COUNT = 500  # launches in a burst: too few to fill the driver's queue
Burst = Callable[[], object]


def measure() -> Iterator[Row]:
    n = 1024
    x, y, z = torch.rand(3, n, device="cuda")
    add = ws.compile(vector_add.add)
    add(x, y, z)
    torch.testing.assert_close(z, x + y)
    yield _row(
        "three tensors",
        {
            OURS: _burst(add, x, y, z),
            "cuLaunchKernelEx": _bare_burst(add, x, y, z),
            "Triton": _burst(triton_kernels.add[(n // 256,)], x, y, z, n, 256),
        },
    )
    if ws.gpu.current().arch != "sm_90a":
        return
    a, b, c = torch.rand(3, 128, 128, device="cuda", dtype=torch.bfloat16)
    gemm = ws.compile(basic.gemm)
    triton_gemm = triton_kernels.matmul(a, b.T, c, triton_kernels.MATMUL_TILINGS[1], 1)
    yield _row("three tensor maps", {OURS: _burst(gemm, a, b, c, 1), "Triton": _burst(triton_gemm)})
    yield _row(
        "ws.kernels.matmul",
        {
            OURS: _burst(ws.kernels.matmul, a, b, c),
            "torch.matmul": _burst(partial(torch.matmul, out=c), a, b),
        },
    )
    yield _row(
        "ws.kernels.matmul, new result",
        {OURS: _burst(ws.kernels.matmul, a, b), "torch.matmul": _burst(torch.matmul, a, b)},
    )
    yield _new_shapes()


def _new_shapes(most_rows: int = 4096, width: int = 1024, rounds: int = 7) -> Row:
    """Each call has an m that no earlier one had, and its kernel is already compiled.

    The weight is small, so that the GPU keeps up and the host never waits for it.
    """
    a, c = torch.rand(2, most_rows, width, device="cuda", dtype=torch.bfloat16)
    b = torch.rand(width, width, device="cuda", dtype=torch.bfloat16)
    ws.kernels.precompile(b.T, max_rows=most_rows)
    ws.kernels.matmul(a, b.T, c)
    rows = random.Random(0).sample(range(1, most_rows), rounds * COUNT)
    calls = [(a[:m], b.T, c[:m]) for m in rows]

    def bursts(multiply: Callable[..., object]) -> Burst:
        remaining = iter(calls)

        def burst() -> None:
            for arguments in itertools.islice(remaining, COUNT):
                multiply(*arguments)

        return burst

    peer = bursts(lambda a, b, c: torch.matmul(a, b, out=c))
    return _row(
        "ws.kernels.matmul, new shapes",
        {OURS: bursts(ws.kernels.matmul), "torch.matmul": peer},
        rounds,
    )


def _burst(launch: Callable[..., object], *arguments: object) -> Burst:
    def burst() -> None:
        for _ in range(COUNT):
            launch(*arguments)

    return burst


def _bare_burst(kernel: ws.Executable, *tensors: torch.Tensor) -> Burst:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "bare_launch.so")
        headers = pathfinder.find_nvidia_header_directory("cudart")
        source = Path(__file__).with_name("bare_launch.c")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", f"-I{headers}", "-o", library, source], check=True
        )
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        launch_many = ctypes.CDLL(library).launch_many
    arguments = (
        kernel.cubin,
        kernel.name.encode(),
        *(ctypes.c_void_p(t.data_ptr()) for t in tensors),
    )

    def burst() -> None:
        if status := launch_many(*arguments, len(tensors[0]), COUNT):
            raise SystemExit(f"the bare launch failed with CUDA error {status}")

    return burst


def _row(case: str, bursts: dict[str, Burst], rounds: int = 21) -> Row:
    samples: dict[str, list[float]] = {name: [] for name in bursts}
    for _ in range(rounds):
        for name, burst in bursts.items():
            torch.cuda.synchronize()
            began = time.perf_counter()
            burst()
            samples[name].append((time.perf_counter() - began) * 1e6 / COUNT)
    return Row(
        "launch, host time", case, {name: statistics.median(t) for name, t in samples.items()}
    )
