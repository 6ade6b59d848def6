"""A grid that is right for every configuration only in the first call."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 32})], key=[])
@triton.jit
def fill(out, n, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0, tl.arange(0, BLOCK) < n)


out = torch.zeros(128, device="cuda")
fill[(1,)](out, 32)
fill[(1,)](out.zero_(), 128)
assert out.sum() == 128
