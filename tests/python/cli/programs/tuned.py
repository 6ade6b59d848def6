"""A grid that is right for the first configuration alone."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 32})], key=[])
@triton.jit
def fill(out, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


out = torch.zeros(128, device="cuda")
fill[(1,)](out)
assert out.sum() == 128
