"""Clusters on several threads: nothing but the time may depend on how many."""

import warnings

import numpy as np
import pytest

import warpsmith as ws

from .cuda_cases import launch

GRID = {"grid": (16,), "block": (32,)}
# Each body, and the kind of its first finding.
CASES = {
    "neighbouring bytes": ("if (t == 0) ((char*)out)[cta] = in[cta] + in[0];", None),
    "in place": ("in[cta * 32 + t] *= 3; out[cta * 32 + t] += 1;", None),
    "only the last CTA updates": ("if (cta == 15) in[t + 64] = 1; else out[cta * 32 + t] = in[t];", None),
    "two CTAs write one word": ("out[(cta * 32 + t) % 511] = cta;", "race"),
    "the last CTA reads what the first writes": ("out[cta * 32 + t] = cta == 15 ? out[0] : 5;", "race"),
    "the first CTA reads what the last writes": ("out[cta * 32 + t] = cta == 0 ? out[511] : 5;", "race"),
    "all read what the last then writes": (
        "int x = in[0]; __syncthreads(); out[cta * 32 + t] = x; if (cta == 15 && t == 0) in[0] = 9;",
        "race",
    ),
    "a racing load is not used": (
        """int x; LOAD("ld.global.b32", x, "l"(out + 511)); out[cta * 32 + t] = t;""",
        None,
    ),
    "several CTAs overrun": ("out[cta * 40 + t] += 1;", "out_of_bounds"),
    "a CTA in the middle traps": ("if (cta == 9) __trap(); out[cta * 32 + t] = 1;", "trap"),
    "atomics": ("if (t == 0) out[atomicAdd(in, 1)] = cta;", None),
    "a clock": ("out[cta * 32 + t] = clock();", None),
}  # fmt: skip


def outcome(body, **options):
    arrays = np.arange(512, dtype="int32"), np.zeros(512, "int32")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            launch(body, arrays=arrays, **{**GRID, **options})
            kind = report = None
        except ws.EmulationError as error:
            kind, report = error.kind, error.to_json()
    return kind, report, [str(each.message) for each in warned], [a.tolist() for a in arrays]


@pytest.mark.parametrize("name", CASES)
def test_results_and_reports_are_those_of_one_thread(name):
    body, kind = CASES[name]
    for check in (True, False, "strict"):
        expected = outcome(body, check=check, threads=1)
        assert check is False or expected[0] == kind
        for threads in (2, 3, 16, 16, 16):
            assert outcome(body, check=check, threads=threads) == expected


def test_a_thread_that_helps_with_lower_clusters_does_not_reorder_their_writes():
    body = """if (cta == 0) for (int i = 0; i < 3000; ++i) PTX("pmevent 1;");
        if (cta == 7 || cta == 15) out[t] = cta;"""
    assert launch(body, check=False, threads=2, **GRID)[0] == 15


def test_the_seed_gives_each_cluster_the_same_schedule_on_any_thread():
    body = """__shared__ int next; if (t == 0) next = 0; __syncthreads();
        if (lane == 0) out[cta * 8 + atomicAdd(&next, 1)] = warp;"""

    def orders(seed, threads):
        return launch(body, grid=(16,), block=(256,), seed=seed, threads=threads)[:128].tolist()

    assert orders(1, 1) == orders(1, 2) == orders(1, 7) != orders(2, 1)
    assert orders(1, 1)[:8] != orders(1, 1)[8:16]


@pytest.mark.parametrize("threads", [1, 4])
def test_output_comes_once_and_in_order_although_the_launch_starts_again(capsys, threads):
    body = """int x = in[cta]; printf("%d ", x); if (cta == 7) in[cta] = 70;"""
    numbers, out = np.arange(512, dtype="int32"), np.zeros(512, "int32")
    launch(body, arrays=(numbers, out), grid=(10,), block=(1,), threads=threads)
    assert capsys.readouterr().out == "0 1 2 3 4 5 6 7 8 9 "
    assert numbers[7] == 70


def test_the_number_of_threads_is_checked():
    with pytest.raises(ws.ArgumentError, match="positive integer"):
        launch(CASES["in place"][0], threads=0)
