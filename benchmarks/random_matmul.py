"""`ws.kernels.matmul` beside cuBLAS, on random shapes and operand orders."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from functools import partial

import torch
from report import OURS, Row
from sustained import race, rotating

from warpsmith.kernels import matmul


def measure(count: int = 48) -> Iterator[Row]:
    torch.manual_seed(0)
    rng = random.Random(0)
    for _ in range(count):
        # Multiples of 8, since cuBLAS falls back to a slow kernel on any other.
        m, n, k = _size(rng, 8, 8192), _size(rng, 256, 16384), _size(rng, 256, 16384)
        orders = rng.choice(["rc", "rc", "rr", "cr", "cc"])
        inputs = rotating(partial(_operands, m, n, k, orders))
        case, implementations = f"{m}x{n}x{k} {orders}", {OURS: matmul, "cuBLAS": torch.matmul}
        yield race("bf16, random shapes", case, implementations, inputs, 2 * m * n * k)


def _operands(m: int, n: int, k: int, orders: str) -> tuple[torch.Tensor, torch.Tensor]:
    return _matrix(m, k, orders[0]), _matrix(k, n, orders[1])


def _size(rng: random.Random, least: int, most: int) -> int:
    step = rng.choice([8, 64, 128])
    size = math.exp(rng.uniform(math.log(least), math.log(most)))
    return max(least, round(size / step) * step)


def _matrix(rows: int, columns: int, order: str) -> torch.Tensor:
    """Row-major for "r", column-major for "c"."""
    x = torch.randn(rows, columns, device="cuda", dtype=torch.bfloat16)
    return x if order == "r" else x.T.contiguous().T
