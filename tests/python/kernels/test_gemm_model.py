"""The cost model, on tilings whose times can be worked out by hand."""

import math
import runpy
from pathlib import Path

import pytest

from warpsmith._core.tuning import GemmModel, GemmTiling

# Four SMs, where a K-tile of a 100 x 100 tile takes 10 ns and nothing else counts.
TILING = {
    **dict.fromkeys(("m", "n", "a_requests", "b_requests"), 100),
    **dict.fromkeys(("cluster_m", "cluster_n", "cluster_splits", "raster_group"), 1),
    **dict.fromkeys(("swap_ab", "k_tiles_per_grid_split", "column_shift_step"), 0),
    **dict.fromkeys(("energy", "per_tile", "once", "handicap"), 0),
    "resident_clusters": 4,
    "row_shift_step": 16,
    "compute": 10,
}
MODEL = {
    **dict.fromkeys(("cold_load", "multicast_load", "zero_fill", "tpc_sharing", "l2_load"), 0),
    **dict.fromkeys(("contention", "refetch", "reread", "mma_energy", "dram_energy"), 0),
    "num_sms": 4,
    "tile_k": 64,
    "itemsize": 2,
    "l2_bytes": 1,
    "dram_bytes_per_nanosecond": math.inf,
}
LOADS, FILLS = {"compute": 0, "cold_load": 1}, {"compute": 0, "zero_fill": 1}
BYTES = {"compute": 0, "dram_bytes_per_nanosecond": 1}


def model(*changes):
    tilings = [GemmTiling(**{x: each.get(x, v) for x, v in TILING.items()}) for each in changes]
    return GemmModel(tilings, **{x: changes[0].get(x, v) for x, v in MODEL.items()})


@pytest.mark.parametrize(
    "changes, shape, nanoseconds",
    [
        ({}, (1, 200, 200, 640), 100),
        ({}, (1, 201, 200, 641), 2 * 110),
        ({}, (5, 100, 100, 640), 2 * 100),
        ({"per_tile": 7, "once": 5}, (1, 400, 200, 64), 2 * 17 + 5),
        ({"cluster_splits": 3}, (1, 100, 100, 640), 40),
        ({"k_tiles_per_grid_split": 4}, (1, 100, 100, 640), 50),
        ({"n": 25}, (1, 100, 400, 64), 40),
        ({"n": 25, "swap_ab": True}, (1, 25, 400, 64), 10),
        ({"contention": 0.04}, (1, 100, 200, 64), 10 + 4),
        ({"cold_load": 0.05}, (1, 100, 100, 64), 10 * 2**0.25),
        (LOADS, (1, 400, 100, 64), 100 + 50),
        ({**LOADS, "tpc_sharing": 1}, (1, 100, 100, 64), 200),
        ({**LOADS, "tpc_sharing": 1}, (3, 100, 100, 64), 400),
        (FILLS, (1, 70, 90, 64), 30 + 10),
        (FILLS, (1, 170, 170, 64), 14 + 30),
        ({**FILLS, "column_shift_step": 8}, (1, 200, 170, 64), 6),
        (BYTES, (1, 100, 100, 64), 2 * (6400 + 6400 + 10000)),
        ({**BYTES, "refetch": 0.5}, (1, 100, 200, 64), 2 * (1.5 * 6400 + 12800 + 20000)),
        ({**BYTES, "reread": 1}, (1, 500, 100, 64), 2 * (32000 + 2 * 6400 + 50000)),
        ({"energy": 9}, (1, 200, 200, 64), 10),
        ({"energy": 40}, (1, 200, 200, 64), 20),
    ],
)
def test_the_time_of_one_tiling(changes, shape, nanoseconds):
    assert model(changes).estimate(0, *shape) == pytest.approx(nanoseconds)


def test_tilings_are_ranked_by_time_and_those_that_do_not_suit_are_left_out():
    unsuited = {"cluster_splits": 2}, {"k_tiles_per_grid_split": 1}
    ranking = model({"once": 9}, *unsuited, {}, {"once": 9}, {"once": 2}, {"handicap": 0.1})
    assert [ranking.ranked(rank, 1, 200, 300, 256) for rank in range(6)] == [3, 5, 6, 0, 4, None]


def test_the_coefficients_choose_nearly_the_best_of_the_recorded_timings():
    script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "fit_matmul.py"))
    cases = [script["Case"].parse(line) for line in script["DATA"].read_text().splitlines()]
    regrets = script["Problem"](cases).regrets(script["Coefficients"]())
    assert regrets.mean() < 1.03
