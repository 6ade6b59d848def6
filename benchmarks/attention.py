"""Attention's forward pass beside cuDNN, FlashAttention-3 and FlexAttention.

FlashAttention-3 joins in where the `fa3-fwd` package is installed. The result of every case must
also be at most twice as far from float64 as that of the first peer.
"""

from __future__ import annotations

import importlib
import importlib.util
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from report import OURS, Row
from sustained import Implementation, Inputs, race, rotating
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import warpsmith as ws

FA3 = importlib.util.find_spec("fa3_fwd_interface") and importlib.import_module("fa3_fwd_interface")

# (batch, heads, kv_heads, length, kv_length, head_dim, causal)
PREFILL = [
    (1, 32, 8, 700, 700, 128, True),
    (2, 32, 8, 3000, 3000, 128, True),
    (1, 28, 4, 8192, 8192, 128, True),
    (4, 16, 16, 4096, 4096, 128, False),
    (1, 24, 24, 4608, 4608, 128, False),
    (64, 12, 12, 197, 197, 64, False),
    (8, 12, 12, 1024, 1024, 64, True),
    (2, 20, 20, 4096, 77, 64, False),
    (2, 16, 8, 4096, 4096, 256, True),
    (4, 32, 32, 2048, 2048, 96, True),
]
# (sequences, shortest, longest, heads, kv_heads, head_dim), causal and with a cap of SOFTCAP
PACKED = [
    (8, 100, 4000, 32, 8, 128),
    (48, 20, 600, 32, 8, 128),
    (12, 256, 2048, 16, 16, 128),
    (8, 100, 4000, 16, 8, 256),
]
SOFTCAP = 30.0


def is_causal(b, h, i, j):
    return j <= i


def capped(score, b, h, i, j):
    return SOFTCAP * torch.tanh(score / SOFTCAP)


FLEX_SHAPE = 4, 16, 4096, 128
# name: (score_mod, mask_mod)
FLEX = {
    "ALiBi": (lambda score, b, h, i, j: score - (i - j) * (h + 1) / 256, is_causal),
    "soft cap": (capped, is_causal),
    "window of 1024": (None, lambda b, h, i, j: (j <= i) & (i - j <= 1024)),
    "documents of 700": (None, lambda b, h, i, j: (j <= i) & (i // 700 == j // 700)),
}


def measure() -> Iterator[Row]:
    if ws.gpu.current().arch != "sm_90a":
        return
    torch.manual_seed(0)
    yield from (prefill(*case) for case in PREFILL)
    yield from (packed(*case) for case in PACKED if FA3)
    yield from map(flex, FLEX)


def prefill(*case: Any) -> Row:
    causal = case[-1]
    peers = {"cuDNN": sdpa(SDPBackend.CUDNN_ATTENTION, causal), **fa3(causal)}
    row = dense("attention, prefill", partial(ws.kernels.attention, causal=causal), peers, *case)
    row.microseconds["the better"] = min(row.microseconds[name] for name in peers)
    return row


def sdpa(backend: SDPBackend, causal: bool) -> Implementation:
    def run(*qkv: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(*qkv, is_causal=causal, enable_gqa=True)

    return run


def fa3(causal: bool) -> dict[str, Implementation]:
    """FlashAttention-3 by its name, if it is installed."""

    def run(*qkv: torch.Tensor) -> torch.Tensor:
        swapped = (x.transpose(1, 2) for x in qkv)
        return FA3.flash_attn_func(*swapped, causal=causal, num_splits=0).transpose(1, 2)

    return {"FlashAttention-3": run} if FA3 else {}


def dense(
    table: str, ours: Implementation, peers: Mapping[str, Implementation], *sizes: Any
) -> Row:
    """Times a case of the form of PREFILL's, on arrays whose heads are interleaved."""
    batch, heads, kv_heads, length, kv_length, head_dim, causal = sizes
    shapes = (length, heads), (kv_length, kv_heads), (kv_length, kv_heads)
    inputs = rotating(lambda: [_randn(batch, *each, head_dim).transpose(1, 2) for each in shapes])
    functions = {OURS: ours, **peers}
    case = f"{batch}, {heads}/{kv_heads}, {length}/{kv_length}, {head_dim}" + ", causal" * causal
    _check_errors(case, functions, inputs[0], lambda x: x[0], None, is_causal if causal else None)
    flop = 4 * batch * heads * length * kv_length * head_dim / (1 + causal)
    return race(table, case, functions, inputs, flop)


def packed(
    count: int, shortest: int, longest: int, heads: int, kv_heads: int, head_dim: int
) -> Row:
    lengths = random.Random(0).choices(range(shortest, longest + 1), k=count)
    offsets = [torch.tensor([0, *lengths], device="cuda").cumsum(0).int()] * 2
    options, bounds = {"causal": True, "softcap": SOFTCAP}, [max(lengths)] * 2
    functions = {
        OURS: lambda *qkv: ws.kernels.varlen_attention(*qkv, *offsets, **options),
        "FlashAttention-3": lambda *qkv: FA3.flash_attn_varlen_func(
            *qkv, *offsets, *bounds, **options
        ),
    }
    sizes = heads, kv_heads, kv_heads
    inputs = rotating(lambda: [_randn(sum(lengths), each, head_dim) for each in sizes])
    case = f"{count} of {shortest} to {longest}, {heads}/{kv_heads}, {head_dim}"
    _check_errors(
        case, functions, inputs[0], lambda x: x[: lengths[0]].transpose(0, 1), capped, is_causal
    )
    flop = 2 * heads * head_dim * sum(length**2 for length in lengths)
    return race("attention, packed and capped", case, functions, inputs, flop)


def flex(case: str) -> Row:
    """FlexAttention gets its block mask ready made. Ours is found in each call, and is timed."""
    score_mod, mask_mod = FLEX[case]
    length = FLEX_SHAPE[2]
    block_mask = create_block_mask(mask_mod, None, None, length, length)
    compiled = torch.compile(flex_attention, dynamic=False)
    functions = {
        OURS: partial(ws.kernels.attention, score_mod=score_mod, mask_mod=mask_mod),
        "FlexAttention": partial(compiled, score_mod=score_mod, block_mask=block_mask),
    }
    inputs = rotating(lambda: [_randn(*FLEX_SHAPE) for _ in range(3)])
    _check_errors(case, functions, inputs[0], lambda x: x[0], score_mod, mask_mod)
    return race("attention, score_mod and mask_mod", case, functions, inputs)


def _randn(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def _check_errors(
    case: str,
    functions: Mapping[str, Implementation],
    inputs: Inputs,
    first_request: Callable[[torch.Tensor], torch.Tensor],
    *mods: Implementation | None,
) -> None:
    """On the last head of the first request, which is given as (heads, length, head_dim)."""
    request = [first_request(x) for x in inputs]
    exact = _attend([x[-1].double() for x in request], len(request[0]) - 1, *mods)
    ours, peers, *_ = (
        ((first_request(function(*inputs))[-1] - exact).norm() / exact.norm()).item()
        for function in functions.values()
    )
    if not ours <= 2 * peers:
        raise SystemExit(f"attention {case}: off by {ours:.1e}, and the peer by {peers:.1e}")


def _attend(
    qkv: Sequence[torch.Tensor],
    head: int,
    score_mod: Implementation | None,
    mask_mod: Implementation | None,
) -> torch.Tensor:
    q, k, v = qkv
    i, j = torch.arange(len(q), device="cuda")[:, None], torch.arange(len(k), device="cuda")
    scores = q @ k.T * q.shape[1] ** -0.5
    if score_mod:
        scores = score_mod(scores, 0, head, i, j)
    if mask_mod:
        scores = scores.where(mask_mod(0, head, i, j), -torch.inf)
    return scores.softmax(1) @ v
