"""`ws.kernels.matmul` beside cuBLAS, cuBLASLt and Triton. B is column-major, as a weight is."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
import triton_kernels
from report import OURS, Row
from sustained import race, rotating

import warpsmith as ws
from warpsmith import T
from warpsmith.kernels import Matmul, matmul
from warpsmith.kernels.gemm import basic, sm80
from warpsmith.kernels.gemm.matmul import MatmulConfig
from warpsmith.kernels.gemm.spec import GemmSpec

SIDES = [1024, 2048, 4096, 8192]
BATCHES = [  # (count, m, n, k)
    (8, 2048, 2048, 2048),
    (32, 1024, 1024, 128),
    (32, 1024, 128, 1024),
    (64, 512, 512, 512),
    (16, 64, 4096, 1024),
    (128, 16, 512, 128),
    (96, 200, 200, 64),
    (1024, 64, 64, 64),
]


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    for side in SIDES:
        yield _square(side)
    for side in SIDES:
        yield float8_row("fp8, fast accumulation", f"{side}^3", side, side, side, fast=True)
    yield from _epilogues(4096)
    for shape in BATCHES:
        yield _batched(*shape)
    yield _mma_sync(4096)


def operands(*shape: int, dtype: torch.dtype = torch.bfloat16) -> tuple[torch.Tensor, torch.Tensor]:
    """A and B for a shape of (..., m, n, k)."""
    *batch, m, n, k = shape
    a, b = (torch.randn(*batch, rows, k, device="cuda").to(dtype) for rows in (m, n))
    return a, b.mT


def float8_row(table: str, case: str, m: int, n: int, k: int, fast: bool = False) -> Row:
    """With a scale on the device for each operand, beside cuBLASLt in the same mode."""
    scale = torch.tensor(0.5, device="cuda")
    scales = {"scale_a": scale, "scale_b": scale}
    implementations = {
        OURS: partial(matmul, fast_accumulation=fast, **scales),
        "cuBLASLt": partial(
            torch._scaled_mm, out_dtype=torch.bfloat16, use_fast_accum=fast, **scales
        ),
    }
    inputs = rotating(partial(operands, m, n, k, dtype=torch.float8_e4m3fn))
    return race(table, case, implementations, inputs, 2 * m * n * k)


def _square(side: int) -> Row:
    inputs = rotating(partial(operands, side, side, side))
    c, num_sms = torch.empty_like(inputs[0][0]), ws.gpu.current().multiprocessors
    launches = {
        str(tiling): triton_kernels.matmul(*inputs[0], c, tiling, num_sms)
        for tiling in triton_kernels.MATMUL_TILINGS
    }
    trial = ws.bench(launches, rounds=1, warmup=1, repeat=3)["impls"]
    tiling = min(triton_kernels.MATMUL_TILINGS, key=lambda each: trial[str(each)])

    def with_triton(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        triton_kernels.matmul(a, b, c, tiling, num_sms)()
        return c

    def with_basic(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        basic.gemm(a, b.T, c, num_sms)
        return c

    implementations = {
        OURS: partial(matmul, out=c),
        "cuBLAS": partial(torch.matmul, out=c),
        "Triton": with_triton,
    }
    if side >= 4096 and ws.gpu.current().arch == "sm_90a":
        implementations["basic.py"] = with_basic
    return race("bf16 squares", f"{side}^3", implementations, inputs, 2 * side**3, reference=_exact)


def _exact(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.double() @ b.double()


def _gelu(x, i, j):
    return 0.5 * x * (1 + T.erf(x * 0.5**0.5))


def _tanh_gelu(x, i, j):
    return 0.5 * x * (1 + T.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def _epilogues(side: int) -> Iterator[Row]:
    """Beside our own plain product, and cuBLASLt's fused bias or its bias and tanh GELU."""
    inputs = rotating(partial(operands, side, side, side))
    bias = torch.randn(side, device="cuda", dtype=torch.bfloat16)
    with_gelu = partial(torch._addmm_activation, bias, use_gelu=True)
    for case, epilogue, activation, peer in [
        ("bias", None, torch.clone, partial(torch.addmm, bias)),
        ("bias, GELU", _gelu, F.gelu, with_gelu),
        ("bias, tanh GELU", _tanh_gelu, partial(F.gelu, approximate="tanh"), with_gelu),
    ]:
        yield race(
            f"epilogues at {side}^3",
            case,
            {
                OURS: partial(matmul, bias=bias, epilogue=epilogue),
                "cuBLASLt": peer,
                "plain": matmul,
            },
            inputs,
            2 * side**3,
            reference=lambda a, b, activation=activation: activation(_exact(a, b) + bias),
            unchecked=["plain"],
        )


def _batched(count: int, m: int, n: int, k: int) -> Row:
    inputs = rotating(partial(operands, count, m, n, k))
    implementations = {OURS: matmul, "torch.bmm": torch.bmm}
    return race(
        "batches", f"{count} of {m}x{n}x{k}", implementations, inputs, 2 * count * m * n * k
    )


def _mma_sync(side: int) -> Row:
    spec = GemmSpec("bfloat16", "bfloat16", "bfloat16")
    kernel = Matmul().build(MatmulConfig(spec, sm80.Tiling(128), ws.gpu.current().multiprocessors))

    def held(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        c = torch.empty_like(a)
        kernel(a, b, 1.0, c)
        return c

    inputs = rotating(partial(operands, side, side, side))
    implementations = {OURS: held, "cuBLAS": torch.matmul}
    return race("bf16, held to mma.sync", f"{side}^3", implementations, inputs, 2 * side**3)
