"""The basic GEMM runs clean, and does not once any wait or fence that it needs is deleted."""

import re

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels.gemm import basic

# Two tiles for one block, and more steps than stages, so that every buffer is reused.
M, N, K = 256, 256, 384
SYNCHRONISATION = re.compile(r"mbarrier_wait|wait_group|commit_group|fence|_sync\(")
# Outside a cluster, the block barrier alone publishes an mbarrier; and stmatrix joins its warp.
NOT_NEEDED = re.compile(r"fence.mbarrier_init|warp_sync")

SCRIPT = basic.gemm.script().splitlines()


def run(lines, seed):
    a, b = (
        np.random.default_rng(rows).integers(-2, 3, (rows, K)).astype("bfloat16") for rows in (M, N)
    )
    c = np.full((M, N), np.nan, "bfloat16")
    ws.compile(ws.from_source("\n".join(lines)), arch="sm_90a").emulate(a, b, c, 1, seed=seed)
    np.testing.assert_array_equal(
        c, (a.astype("float32") @ b.astype("float32").T).astype("bfloat16")
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_gemm_draws_no_report(seed):
    run(SCRIPT, seed)


@pytest.mark.parametrize(
    "deleted",
    [
        pytest.param(index, id=f"{index}-{line.strip().partition('(')[0]}")
        for index, line in enumerate(SCRIPT)
        if SYNCHRONISATION.search(line) and not NOT_NEEDED.search(line)
    ],
)
def test_deleting_a_wait_or_fence_is_caught(deleted):
    lines = SCRIPT.copy()
    lines[deleted] = re.sub(r"\S.*", "pass", lines[deleted])
    with pytest.raises(ws.EmulationError) as caught:
        run(lines, seed=0)
    assert caught.value.kind in ("race", "async_hazard", "deadlock", "uninitialized")
