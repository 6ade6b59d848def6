"""`ws.emulating` sends every kind of call to the emulator."""

import threading

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T


@T.jit
def shift(X: T.Buffer((64,), "dtype"), *, dtype: T.constexpr, threads: T.constexpr = 64):
    """It is right only if `threads` divides 64."""
    T.device_entry()
    X[T.cta_id([64 // threads]) * threads + T.thread_id([threads])] += 1


@T.prim_func
def racy(X: T.Buffer((1,), "int32")):
    T.device_entry()
    X[0] = T.thread_id([64])


def test_every_kind_of_kernel_runs():
    x, plain = np.zeros(64, "float32"), shift.specialize(dtype="float32")
    tuned = ws.autotune({"threads": [48, 32, 64]})(shift)
    with ws.emulating("sm_90a"):
        for call in shift, plain, ws.compile(plain), ws.compile(plain, "sm_90"), tuned:
            call(x)
        assert tuned.best(x) == {"threads": 32}
        np.testing.assert_allclose(ws.kernels.softmax(x), 1 / 64)
    assert (x == 5).all()


def test_blocks_nest_and_end_and_belong_to_their_thread():
    x, hopper = np.zeros(64, "float32"), ws.compile(shift.specialize(dtype="float32"), "sm_90a")

    def is_refused():
        with pytest.raises(ws.ArgumentError, match="in host memory"):
            hopper(x)
        refusals.append(True)

    refusals = []
    with ws.emulating():
        with ws.emulating("sm_80"), pytest.raises(ws.DeviceError, match="emulated sm_80"):
            hopper(x)
        hopper(x)
        (thread := threading.Thread(target=is_refused)).start()
        thread.join()
    is_refused()
    assert refusals == [True, True] and (x == 1).all()


def test_the_options_reach_the_emulator():
    x = np.zeros(1, "int32")
    with ws.emulating(), pytest.raises(ws.EmulationError, match="race"):
        racy(x)
    with ws.emulating(check=False):
        racy(x)
    with ws.emulating(max_steps=1), pytest.raises(ws.EmulationError, match="step_limit"):
        ws.kernels.softmax(np.zeros(64, "float32"))
    with pytest.raises(ws.CompileError, match="unknown target"), ws.emulating("hopper"):
        pass
