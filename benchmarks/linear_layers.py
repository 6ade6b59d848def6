"""`ws.kernels.matmul` beside cuBLAS and cuBLASLt, on the linear layers of real models.

The tiling model was fitted to none of these weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from matmul import float8_row, operands
from report import OURS, Row
from sustained import race, rotating

from warpsmith.kernels import matmul

WEIGHTS = {  # (n, k)
    "Llama 3 8B, QKV": (6144, 4096),
    "Llama 3 8B, down": (4096, 14336),
    "Qwen2 7B, gate and up": (37888, 3584),
    "Llama 3 70B, an eighth of O": (8192, 1024),
    "DeepSeek V3, Q down": (1536, 7168),
}
ROWS = {"bf16": (1, 24, 96, 333, 1100, 2500, 8192), "fp8": (24, 333, 8192)}


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    for name, (n, k) in WEIGHTS.items():
        for m in ROWS["bf16"]:
            inputs = rotating(partial(operands, m, n, k))
            implementations = {OURS: matmul, "cuBLAS": torch.matmul}
            yield race("bf16 linear layers", f"{name}, {m}", implementations, inputs, 2 * m * n * k)
    for name, (n, k) in WEIGHTS.items():
        for m in ROWS["fp8"]:
            yield float8_row("fp8 linear layers", f"{name}, {m}", m, n, k)
