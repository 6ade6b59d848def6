"""DTensors, FSDP2 and tensor parallelism, with two gloo ranks in the emulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch.distributed")


def test_two_ranks_agree_with_one_and_with_float64(tmp_path):
    script = Path(__file__).with_name("two_ranks.py")
    ranks = [
        subprocess.Popen(
            [sys.executable, script, rank, tmp_path / "store"],
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        printed = [rank.communicate(timeout=600)[0].split() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert printed == [["rules", "compiled", "fsdp", "tensor_parallel"]] * 2
