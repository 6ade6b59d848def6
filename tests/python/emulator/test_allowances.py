"""The emulator's verdict on each kernel that `benchmarks/allowances.py` runs on a GPU."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

import warpsmith as ws

from .cuda_cases import ONLY_STRICT

pytestmark = pytest.mark.filterwarnings("error")

STRESS = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "allowances.py"))
SEEDS = range(3)


def each(*groups):
    stresses = [stress for group in groups for stress in STRESS[group]]
    return pytest.mark.parametrize("stress", stresses, ids=lambda stress: stress.name)


def emulate(stress, lax, **options):
    """How many values were wrong."""
    ptx = ws.nvrtc.compile_ptx(STRESS["SOURCE"], "sm_90a")
    launch = functools.partial(ws.emulator.launch, ptx, **options)
    wrong, checked = stress.run(launch, ctas=2, rounds=3, lax=lax)
    assert checked > 0
    return wrong


@each("ALLOWED", "WARNED_OF", "RIGHT", "REPORTED")
def test_a_kernel_that_follows_the_manual_is_clean(stress):
    assert [emulate(stress, False, seed=seed, check="strict") for seed in SEEDS] == [0, 0, 0]


@each("ALLOWED")
@pytest.mark.parametrize("seed", SEEDS)
def test_an_allowance_is_silent_by_default_and_an_error_when_strict(stress, seed):
    assert emulate(stress, True, seed=seed) == 0
    with pytest.raises(ws.EmulationError) as caught:
        emulate(stress, True, seed=seed, check="strict")
    assert all(str(finding).endswith(ONLY_STRICT) for finding in caught.value.findings)


@each("WARNED_OF")
def test_a_doubtful_habit_is_a_warning_by_default_and_an_error_when_strict(stress):
    with pytest.warns(ws.emulator.EmulationWarning):
        emulate(stress, True)
    with pytest.raises(ws.EmulationError):
        emulate(stress, True, check="strict")


@each("RIGHT")
def test_a_fence_that_has_nothing_to_order_may_be_left_out(stress):
    assert emulate(stress, True, check="strict") == 0


@each("REPORTED")
@pytest.mark.parametrize("seed", SEEDS)
def test_what_goes_wrong_on_a_gpu_is_an_error_by_default(stress, seed):
    with pytest.raises(ws.EmulationError) as caught:
        emulate(stress, True, seed=seed)
    assert caught.value.kind in ("race", "async_hazard")


def test_packed_sums_that_cancel_may_differ_by_the_rounding_of_their_terms():
    ptx = """
    .version 8.7
    .target sm_100a
    .address_size 64
    .entry sums(.param .u64 terms) {
      .shared .align 8 .b64 total;
      .reg .b32 %lane;
      .reg .b64 %at, %a, %b, %sum;
      ld.param.u64 %at, [terms];
      mov.u32 %lane, %tid.x;
      mad.wide.u32 %at, %lane, 16, %at;
      ld.global.v2.b64 {%a, %b}, [%at];
      add.f32x2 %sum, %a, %b;
      st.shared.b64 [total], %sum;
    }"""

    def launch(gap):
        terms = np.array([[0, 1, 0, -1], [0, 1 + gap, 0, -1]], "float32")
        ws.emulator.launch(ptx, "sums", [terms], block=(2,))

    launch(2**-23)
    with pytest.raises(ws.EmulationError, match="race"):
        launch(2**-10)
