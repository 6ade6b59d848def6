"""Attention's mma.sync kernel: decoding from dense and paged caches, and prefill as sm_80 gets it.

The dense cases must be at most twice as far from float64 as their first peer is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from attention import PREFILL, dense, fa3, sdpa
from report import OURS, Row
from sustained import Inputs, race, rotating
from torch.nn.attention import SDPBackend

import warpsmith as ws
from warpsmith.ops import DeviceInfo, Runner

HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 32, 8, 128, 16
DECODING = [(1, 2048), (1, 32768), (8, 8192), (64, 2048), (256, 1024)]  # (batch, keys)


class AsOnAmpere(ws.kernels.Attention):
    """Runs the configurations of sm_80 on any GPU."""

    def configs(self, device: DeviceInfo, *arrays: Any) -> Iterator[Any]:
        return super().configs(device._replace(arch="sm_80"), *arrays)


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    yield from (decoding(*case) for case in DECODING)
    yield from (paged(*case) for case in DECODING)
    yield from (prefill(*case) for case in PREFILL)


def decoding(batch: int, keys: int) -> Row:
    peers = {
        "cuDNN": sdpa(SDPBackend.CUDNN_ATTENTION, False),
        "FlashAttention-2": sdpa(SDPBackend.FLASH_ATTENTION, False),
        **fa3(False),
    }
    sizes = batch, HEADS, KV_HEADS, 1, keys, HEAD_DIM, False
    row = dense("decoding", ws.kernels.attention, peers, *sizes)
    row.microseconds["the best"] = min(row.microseconds[name] for name in peers)
    return row


def paged(batch: int, keys: int) -> Row:
    """Shuffled pages and uneven lengths, beside the same memory as a batch of equal lengths."""
    pages = batch * keys // PAGE_SIZE
    shares = (0.1 + torch.rand(batch)).cumsum(0)
    counts = (shares / shares[-1] * pages).round().int().diff(prepend=torch.zeros(1).int())
    table = torch.full((batch, int(counts.max())), -1, dtype=torch.int32)
    table[torch.arange(table.shape[1]) < counts[:, None]] = torch.randperm(pages).int()

    def make() -> Inputs:
        cache = (pages, PAGE_SIZE, KV_HEADS, HEAD_DIM)
        shapes = (batch, HEADS, 1, HEAD_DIM), cache, cache
        qkv = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
        return [*qkv, table.cuda(), (counts * PAGE_SIZE).cuda()]

    def contiguous(q: torch.Tensor, *cache: torch.Tensor) -> torch.Tensor:
        k, v = (x.view(batch, -1, KV_HEADS, HEAD_DIM).transpose(1, 2) for x in cache[:2])
        return ws.kernels.attention(q, k, v)

    def last_request(q: torch.Tensor, *cache: torch.Tensor) -> torch.Tensor:
        own = table[-1, : counts[-1]].cuda()
        k, v = (x[own].flatten(0, 1).transpose(0, 1)[None].float() for x in cache[:2])
        return sdpa(SDPBackend.MATH, False)(q[-1:].float(), k, v)

    inputs = rotating(make)
    expected = last_request(*inputs[0])
    error = (ws.kernels.paged_attention(*inputs[0])[-1:] - expected).norm() / expected.norm()
    if not error <= 4e-3:
        raise SystemExit(f"paged decoding, {batch} x {keys}: off by {error:.1e}")
    functions = {"contiguous": contiguous, OURS: ws.kernels.paged_attention}
    return race("paged decoding", f"{batch} x {keys}", functions, inputs, unchecked=["contiguous"])


def prefill(*case: Any) -> Row:
    causal = case[-1]
    runner = Runner(AsOnAmpere(causal))
    peers = {"FlashAttention-2": sdpa(SDPBackend.FLASH_ATTENTION, causal)}
    return dense("prefill with mma.sync", lambda *qkv: runner(*qkv, 0.0, *[None] * 4), peers, *case)
