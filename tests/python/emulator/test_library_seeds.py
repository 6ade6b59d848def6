"""The library's kernels draw no report, and give the same bits, in whatever order things happen."""

import functools

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import kernels


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("bfloat16")


CALLS = {
    "matmul": lambda arch: kernels.matmul(noise(264, 520), noise(520, 136), emulate=arch),
    "attention": lambda arch: kernels.attention(
        *[noise(1, 2, 300, 64)] * 3, causal=True, emulate=arch
    ),
    "rms_norm": lambda arch: kernels.rms_norm(noise(9, 2056), noise(2056), emulate=arch),
    "softmax": lambda arch: kernels.softmax(noise(9, 2056), emulate=arch),
    "transpose": lambda arch: kernels.transpose(noise(136, 200), emulate=arch),
}


@pytest.mark.parametrize(
    "name, arch",
    [*((name, "sm_90a") for name in CALLS), ("matmul", "sm_80"), ("matmul", "sm_100a")],
)
def test_every_seed_gives_the_same_result(name, arch, monkeypatch):
    emulate = ws.Executable.emulate
    results = set()
    for seed in range(1, 5):
        monkeypatch.setattr(ws.Executable, "emulate", functools.partialmethod(emulate, seed=seed))
        results.add(CALLS[name](arch).tobytes())
    assert len(results) == 1
