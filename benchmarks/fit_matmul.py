"""Fits the model that ranks the Hopper GEMM's tilings, or takes the timings that it is fitted to.

A line of the data is a shape, timed in short turns or in sustained ones, with the microseconds of
several tilings. Short turns share one clock, and so show cycles. Sustained ones show energy too. A
tiling reads as "s128x96m2": swapped or not, its tile, and its cluster's m, n or k, or g for a split
over the grid.
"""

from __future__ import annotations

import argparse
import itertools
import math
import random
import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import warpsmith as ws
from warpsmith.kernels.gemm.matmul import MatmulConfig
from warpsmith.kernels.gemm.sm90.cost import Coefficients, cost_model
from warpsmith.kernels.gemm.sm90.heuristic import ranked_tilings
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.spec import GemmSpec

DATA = Path(__file__).parent / "data" / "matmul_tilings.txt"
SPECS = {
    "bf16": GemmSpec("bfloat16", "bfloat16", "bfloat16"),
    "fp8": GemmSpec("float8_e4m3fn", "float8_e4m3fn", "bfloat16", fast_accumulation=False),
}
DRAM_BYTES_PER_NANOSECOND = {"H100": 3350, "H200": 4800}
NUM_SMS = 132
WEIGHTS = [  # (n, k), none of which linear_layers.py has
    (4096, 4096), (12288, 4096), (28672, 4096), (5120, 5120), (13824, 5120), (5120, 13824),
    (2048, 2048), (8960, 1536), (1536, 8960), (7168, 2048), (1024, 4096), (10240, 8192),
    (3584, 18944), (2560, 9728), (768, 3072), (3072, 768), (512, 7168), (32000, 2048),
    (8192, 3584), (4608, 3584), (2048, 5632), (1280, 8192), (6400, 1280), (256, 16384),
]  # fmt: skip
ROW_RANGES = list(itertools.pairwise([1, 40, 160, 400, 800, 1600, 3200, 7000]))
CLUSTERS = {"m": "cluster_m", "n": "cluster_n", "k": "cluster_split_k"}


class Case(NamedTuple):
    """A line of the data."""

    card: str
    dtype: str
    turns: str  # "short" or "sustained"
    shape: tuple[int, ...]  # (m, n, k)
    microseconds: dict[str, float]

    def __str__(self) -> str:
        times = (f"{name}:{time:.4g}" for name, time in self.microseconds.items())
        return " ".join([*self[:3], "x".join(map(str, self.shape)), *times])

    @staticmethod
    def parse(line: str) -> Case:
        card, dtype, turns, shape, *times = line.split()
        microseconds = {name: float(time) for name, time in (each.split(":") for each in times)}
        return Case(card, dtype, turns, tuple(map(int, shape.split("x"))), microseconds)


def name_of(t: Tiling) -> str:
    sizes = [
        f"{key}{getattr(t, field)}" for key, field in CLUSTERS.items() if getattr(t, field) > 1
    ]
    return "".join(["s" * t.swap_ab, f"{t.m}x{t.n}", *sizes, "g" * t.grid_split_k])


def tiling_of(name: str, spec: GemmSpec) -> Tiling:
    m, n = map(int, re.findall(r"\d+", name)[:2])
    sizes = {CLUSTERS[key]: int(size) for key, size in re.findall(r"([mnk])(\d+)", name)}
    return Tiling(m, n, swap_ab=name[0] == "s", grid_split_k=name[-1] == "g", **sizes).fitted(spec)


def shapes(seed: int) -> Iterator[tuple[int, int, int]]:
    rng = random.Random(seed)
    for (n, k), (fewest, most) in itertools.product(WEIGHTS, ROW_RANGES):
        m = round(math.exp(rng.uniform(math.log(fewest), math.log(most))))
        if m * n * k < 1.6e11:
            yield m, n, k


def measure(dtype: str, shape: tuple[int, int, int], turns: str, count: int) -> Case:
    """Times the `count` tilings that the present model likes best."""
    import torch
    from sustained import Replay, rotating, take_turns

    (m, n, k), spec, graphs = shape, SPECS[dtype], {}
    kind = getattr(torch, spec.a_dtype)
    inputs = rotating(lambda: [torch.randn(rows, k, device="cuda").to(kind) for rows in (m, n)])
    c = torch.empty(m, n, device="cuda", dtype=torch.bfloat16)
    for tiling in itertools.islice(ranked_tilings(spec, (m, n), k, NUM_SMS), count):
        kernel = ws.kernels.Matmul().build(MatmulConfig(spec, tiling, NUM_SMS))
        call = partial(lambda kernel, a, b: kernel(a, b.T, 1.0, c), kernel)
        call(*inputs[0])
        graphs[name_of(tiling)] = Replay(call, inputs)
    samples = take_turns(graphs, *((0.0005, 4) if turns == "short" else (0.2, 1)))
    (card,) = (name for name in DRAM_BYTES_PER_NANOSECOND if name in ws.gpu.current().name)
    return Case(card, dtype, turns, shape, {x: statistics.median(t) for x, t in samples.items()})


class Problem:
    """The cases, and what the model makes of them."""

    def __init__(self, cases: list[Case]) -> None:
        self.cases = cases
        self.tilings: dict[str, dict[str, Tiling]] = {dtype: {} for dtype in SPECS}
        for case in cases:
            for name in case.microseconds:
                self.tilings[case.dtype][name] = tiling_of(name, SPECS[case.dtype])
        self.group = np.array([i for i, case in enumerate(cases) for _ in case.microseconds])
        self.times = np.array([time for case in cases for time in case.microseconds.values()])
        # Tilings that are far from the best matter less, and the few sustained timings more.
        self.best = np.array([min(case.microseconds.values()) for case in cases])
        trust = np.array([3 if case.turns == "sustained" else 1 for case in cases])
        self.weights = (
            trust[self.group] * np.minimum(1.15 * self.best[self.group] / self.times, 1) ** 3
        )

    def estimates(self, coefficients: Coefficients) -> np.ndarray:
        energies = [name for name in coefficients._fields if "energy" in name]
        sets = {
            "sustained": coefficients,
            "short": coefficients._replace(**dict.fromkeys(energies, 0)),
        }
        numbers = {x: {name: i for i, name in enumerate(t)} for x, t in self.tilings.items()}
        models = {
            (card, dtype, turns): cost_model(
                SPECS[dtype],
                list(self.tilings[dtype].values()),
                NUM_SMS,
                c=sets[turns],
                dram_bytes_per_nanosecond=DRAM_BYTES_PER_NANOSECOND[card],
            )
            for card, dtype, turns in {case[:3] for case in self.cases}
        }
        return np.array([
            models[case[:3]].estimate(numbers[case.dtype][name], 1, *case.shape) / 1000
            for case in self.cases
            for name in case.microseconds
        ])  # fmt: skip

    def residuals(self, coefficients: Coefficients) -> np.ndarray:
        """Most of a case's common error is its clock's, and changes no choice. Outliers fade."""
        errors = np.log(self.estimates(coefficients) / self.times)
        common = np.bincount(self.group, errors) / np.bincount(self.group)
        errors = (errors - 0.7 * common[self.group]) * self.weights
        return errors / (1 + (errors / 0.08) ** 2) ** 0.25

    def regrets(self, coefficients: Coefficients) -> np.ndarray:
        """For each case, the time of the model's choice over the best time."""
        order = np.lexsort((self.estimates(coefficients), self.group))
        return self.times[order[np.unique(self.group, return_index=True)[1]]] / self.best


def fit(problem: Problem, steps: int = 12) -> Coefficients:
    """Levenberg-Marquardt on their logarithms, from the present ones and weakly held to them."""
    start = np.log(Coefficients())
    identity = np.eye(len(start))

    def residuals(x: np.ndarray) -> np.ndarray:
        return np.concatenate([problem.residuals(Coefficients(*np.exp(x))), 0.02 * (x - start)])

    x, errors, damping = start, residuals(start), 0.01
    for _ in range(steps):
        slopes = np.stack([(residuals(x + 1e-4 * axis) - errors) / 1e-4 for axis in identity], 1)
        while damping < 1e4:
            step = np.linalg.solve(slopes.T @ slopes + damping * identity, -slopes.T @ errors)
            after = residuals(x + step)
            if after @ after < errors @ errors:
                x, errors, damping = x + step, after, damping / 3
                break
            damping *= 4
    return Coefficients(*(float(f"{value:.3g}") for value in np.exp(x)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["fit", "measure"])
    parser.add_argument("--data", type=Path, default=DATA, help="`measure` adds to this file")
    parser.add_argument("--seed", type=int, default=0, help="of the numbers of rows to measure")
    options = parser.parse_args()
    if options.action == "measure":
        with options.data.open("a") as data:
            for dtype, (index, shape) in itertools.product(SPECS, enumerate(shapes(options.seed))):
                print(measure(dtype, shape, "short", count=16), file=data, flush=True)
                if index % 5 == 0 and shape[0] > 200:
                    print(measure(dtype, shape, "sustained", count=5), file=data, flush=True)
        return
    problem = Problem([Case.parse(line) for line in options.data.read_text().splitlines()])
    fitted = fit(problem)
    for name, value in fitted._asdict().items():
        print(f"    {name}: float = {value}")
    print(f"{len(problem.times)} timings of {len(problem.cases)} cases")
    for title, coefficients in ("present", Coefficients()), ("fitted", fitted):
        regrets = problem.regrets(coefficients)
        mean, worst = statistics.geometric_mean(regrets), regrets.max()
        print(
            f"{title}: its choice takes {mean:.3f} times the best timing, and at worst {worst:.2f}"
        )


if __name__ == "__main__":
    main()
