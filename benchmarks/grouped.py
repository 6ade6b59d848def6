"""Grouped products beside `torch._grouped_mm`, and block-scaled fp8 beside cuBLASLt."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from report import OURS, Row
from sustained import race, rotating

from warpsmith.kernels import grouped_matmul, matmul

# Groups, rows, n and k. The last is a decoding step, which only reads weights.
GROUPED = [
    (8, 8192, 14336, 4096),
    (128, 32768, 1536, 2048),
    (32, 16384, 4096, 7168),
    (128, 512, 1536, 2048),
]
BLOCK_SCALED = [(64, 7168, 2048), (4096, 7168, 2048), (4096, 4096, 7168)]  # m, n and k


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def uneven_offsets(groups: int, rows: int) -> torch.Tensor:
    """The most popular group gets up to six times the rows of the least."""
    torch.manual_seed(0)
    group_of_row = torch.multinomial(0.2 + torch.rand(groups), rows, replacement=True)
    return group_of_row.bincount(minlength=groups).cumsum(0).to("cuda", torch.int32)


def grouped(groups: int, rows: int, n: int, k: int) -> Row:
    offsets = uneven_offsets(groups, rows)
    implementations = {
        OURS: lambda a, weights: grouped_matmul(a, weights.mT, offsets),
        "torch": lambda a, weights: torch._grouped_mm(a, weights.mT, offsets),
    }
    inputs = rotating(lambda: (randn(rows, k), randn(groups, n, k)))
    case = f"{groups} groups, {rows} x {n} x {k}"
    return race("grouped bfloat16", case, implementations, inputs, 2 * rows * n * k)


def weight_gradient(groups: int, rows: int, n: int, k: int) -> Row:
    offsets = uneven_offsets(groups, rows)
    implementations = {
        OURS: lambda grad, a: grouped_matmul(grad.T, a, offsets),
        "torch": lambda grad, a: torch._grouped_mm(grad.T, a, offsets),
    }
    inputs = rotating(lambda: (randn(rows, n), randn(rows, k)))
    case = f"{groups} groups, {n} x {k} x {rows}"
    return race("groups along k", case, implementations, inputs, 2 * rows * n * k)


def block_scaled(m: int, n: int, k: int) -> Row:
    # cuBLASLt takes the scales in these orders only.
    scale_a = torch.rand(k // 128, m, device="cuda").T
    scale_b = torch.rand(n // 128, k // 128, device="cuda").T
    implementations = {
        OURS: lambda a, w: matmul(a, w.T, scale_a=scale_a, scale_b=scale_b),
        "cuBLASLt": lambda a, w: torch._scaled_mm(
            a, w.T, scale_a, scale_b, out_dtype=torch.bfloat16
        ),
    }
    inputs = rotating(lambda: [randn(rows, k).to(torch.float8_e4m3fn) for rows in (m, n)])
    return race("block-scaled fp8", f"{m} x {n} x {k}", implementations, inputs, 2 * m * n * k)


def measure() -> Iterator[Row]:
    for case in GROUPED:
        yield grouped(*case)
    for shape in BLOCK_SCALED:
        yield block_scaled(*shape)
    for case in GROUPED[:2]:
        yield weight_gradient(*case)
