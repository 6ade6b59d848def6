import functools

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.ops import runner


@pytest.fixture(autouse=True)
def strict_checks(monkeypatch):
    strictly = functools.partialmethod(ws.Executable.emulate, check="strict")
    monkeypatch.setattr(ws.Executable, "emulate", strictly)


@pytest.fixture(autouse=True)
def new_runners(monkeypatch):
    """A runner remembers each call's configuration, which a test may choose for another device."""
    monkeypatch.setattr(runner, "_runners", {})


@pytest.fixture
def few_sms(monkeypatch):
    """Configures for a GPU of 4 SMs, so that small arrays give each persistent CTA several tiles."""
    find_device = runner.find_device
    monkeypatch.setattr(runner, "find_device", lambda *args: find_device(*args)._replace(num_sms=4))


def on_gpu(x):
    """The same view of a copy of the memory behind `x`."""
    if not isinstance(x, np.ndarray):
        return x
    whole = x if x.base is None else x.base
    assert x.ctypes.data == whole.ctypes.data, "a ws.Tensor has no offset"
    memory = ws.tensor(whole.ravel("K"))._memory
    return ws.Tensor(memory, x.dtype, x.shape, [stride // x.itemsize for stride in x.strides])


@pytest.fixture
def call(device):
    """Calls a library function on NumPy arrays, in the emulator with its checks on or on the GPU."""

    def run(function, *args, **options):
        if device.emulated:
            return function(*args, emulate="sm_90a", **options)
        if function.__name__.endswith("attention_backward") and ws.gpu.current().arch != "sm_90a":
            pytest.skip("needs a Hopper GPU")
        copies = {id(x): on_gpu(x) for x in (*args, *options.values())}
        named = {name: copies[id(x)] for name, x in options.items()}
        result = function(*(copies[id(x)] for x in args), **named)
        return tuple(x.numpy() for x in result) if isinstance(result, tuple) else result.numpy()

    return run


@pytest.fixture(params=["emulator", pytest.param("hopper", marks=pytest.mark.gpu)])
def on_hopper(request):
    """Launches a kernel for sm_90a on NumPy arrays, and gives back the last of them."""
    if request.param == "hopper" and ws.gpu.current().arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")

    def launch(kernel, *args):
        compiled = ws.compile(kernel, arch="sm_90a")
        assert (compiled.resources.spill_bytes, compiled.resources.warnings) == (0, [])
        out = max(i for i, x in enumerate(args) if isinstance(x, np.ndarray))
        if request.param == "emulator":
            compiled.emulate(*args)
            return args[out]
        copies = [on_gpu(x) for x in args]
        compiled(*copies)
        return copies[out].numpy()

    return launch
