import contextlib

import pytest

import warpsmith as ws


@pytest.fixture
def place(device):
    """Makes torch's default device the CPU, with the emulator, and then the GPU."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    if not device.emulated and ws.gpu.current().arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    with ws.emulating("sm_90a") if device.emulated else contextlib.nullcontext():
        yield "cpu" if device.emulated else "cuda"
    torch.compiler.reset()
