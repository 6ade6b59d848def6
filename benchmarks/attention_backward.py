"""`ws.kernels.attention_backward`, with all its launches, beside cuDNN's as torch calls it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from report import OURS, Row
from sustained import race, rotating

import warpsmith as ws

# (batch, heads, kv_heads, length, causal)
CASES = [
    (4, 16, 16, 4096, False),
    (4, 16, 16, 4096, True),
    (1, 32, 8, 8192, True),
    (16, 16, 16, 1024, True),
]
HEAD_DIMS = [128, 64]


def measure() -> Iterator[Row]:
    if ws.gpu.current().arch != "sm_90a":
        return
    torch.manual_seed(0)
    for head_dim in HEAD_DIMS:
        for case in CASES:
            yield _row(*case, head_dim)


def _row(batch: int, heads: int, kv_heads: int, length: int, causal: bool, head_dim: int) -> Row:
    def make() -> list[torch.Tensor]:
        grad, q, k, v = (
            torch.randn(batch, length, n, head_dim, device="cuda").bfloat16().transpose(1, 2)
            for n in (heads, heads, kv_heads, kv_heads)
        )
        out, lse = torch.ops.aten._scaled_dot_product_cudnn_attention(
            q, k, v, None, True, 0.0, causal
        )[:2]
        return [grad, q, k, v, out, lse.view(batch, heads, length)]

    unused = torch.zeros((), dtype=torch.int64, device="cuda")  # dropout's seed and offset

    def cudnn(*tensors: torch.Tensor) -> object:
        *arrays, lse = tensors
        return torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
            *arrays, lse[..., None], unused, unused, None, None, None, length, length, 0.0, causal
        )

    implementations = {OURS: partial(ws.kernels.attention_backward, causal=causal), "cuDNN": cudnn}
    case = f"{batch}x{heads}/{kv_heads}x{length}x{head_dim}" + (", causal" if causal else "")
    flop = 10 * batch * heads * length**2 * head_dim / (2 if causal else 1)
    return race("attention_backward", case, implementations, rotating(make), flop)
