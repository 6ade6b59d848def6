"""How the Hopper kernel cuts up a product, and the rule that chooses for a shape."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from warpsmith.kernels.gemm.product import LINE, Form

SHARED_BYTES = 227 * 1024
BARRIER_BYTES = 1024


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)


@dataclasses.dataclass(frozen=True)
class Tiling:
    """The choices of `hopper_matmul`."""

    m: int  # rows of a CTA's tile: 64 for each warpgroup that multiplies
    n: int  # its columns: a multiple of 16
    stages: int
    cluster_m: int = 1  # CTAs above one another, which share B
    cluster_n: int = 1  # CTAs side by side, which share A
    splits: int = 1  # CTAs that share a tile and split its K; not with the two above
    overlap: bool = False  # a tile leaves during the next one's products
    stream_a: bool = False  # no later wave reads A again, so it should be the first to leave L2
    stream_b: bool = False
    band: int = 8  # see `tile_at`

    @property
    def consumers(self) -> int:
        return self.m // 64

    @property
    def sharers(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def cluster(self) -> int:
        return self.sharers * self.splits

    @property
    def moves_registers(self) -> bool:
        """Whether the multiplying warpgroups need more than an even share of the registers."""
        return self.consumers == 2 and self.n > 96

    @property
    def exact_parts(self) -> int:
        """The pieces in which `multiply_exactly` must take the tile for all to fit in registers."""
        return 1 if self.n <= 208 else 2

    @property
    def c_slots(self) -> int:
        """The boxes of C, of 64 columns, that wait in shared memory at a time."""
        return 1 if self.n <= 64 else 2

    def stages_c(self, form: Form) -> bool:
        """Whether C leaves through TMA."""
        return self.splits == 1 and form.c_aligned and form.c_dtype != "float32"

    def groups(
        self, m: Any, n: Any, divide: Callable[[Any, int], Any] = ceildiv
    ) -> tuple[Any, Any]:
        """How many clusters' worth of tiles lie down and across C."""
        return divide(m, self.m * self.cluster_m), divide(n, self.n * self.cluster_n)


def fitted(form: Form, m: int, n: int, **choices: Any) -> Tiling:
    """The tiling with these choices, and as many stages as shared memory holds."""
    tiling = Tiling(m, n, 0, **choices)
    free = SHARED_BYTES - BARRIER_BYTES
    if tiling.splits > 1:
        free -= 4 * m * n
    elif tiling.stages_c(form):
        free -= m * LINE * tiling.c_slots
    return dataclasses.replace(tiling, stages=free // ((m + _b_lines(form, n)) * LINE))


def choose(form: Form, m: int, n: int, k: int, multiprocessors: int) -> Tiling:
    """The tiling that a model of the H100 expects to be fastest. Many shapes share each one."""
    shape = _Shape(form, m, n, k, multiprocessors)
    best = min(filter(shape.suits, _candidates(form)), key=shape.nanoseconds)
    down, across = best.groups(m, n)
    one_wave = shape.waves(best) == 1
    return dataclasses.replace(
        best,
        # Narrow tiles leave quickly anyway, and exact sums leave no registers to wait in.
        overlap=not one_wave and best.n > 128 and form.fast_accumulation and best.stages_c(form),
        stream_a=one_wave or across == 1,
        stream_b=one_wave or down == 1,
    )


@functools.cache
def _candidates(form: Form) -> list[Tiling]:
    tiles = [(64, n) for n in (32, 64, 96, 128, 192, 256)]
    tiles += [(128, n) for n in (64, *range(96, 257, 16))]
    tilings = [fitted(form, m, n, cluster_m=rows) for m, n in tiles for rows in (1, 2)]
    tilings += [fitted(form, 128, n, cluster_n=2) for n in (128, 256)]
    tilings.append(fitted(form, 64, 128, cluster_m=2, cluster_n=2))
    for m, n in (64, 32), (64, 64), (64, 128), (128, 64):
        tilings += [fitted(form, m, n, splits=splits) for splits in (2, 4)]
    return [*tilings, fitted(form, 128, 128, splits=4)]


def _b_lines(form: Form, columns: int) -> int:
    return columns if form.b_k_major else 64 * ceildiv(columns, 64)


def _slowest(*times: float) -> float:
    """The time of activities that mostly overlap: a little more than the longest."""
    return float(sum(time**4 for time in times) ** 0.25)


@dataclasses.dataclass(frozen=True)
class _Shape:
    """One product on one GPU. The times are fitted to 1500 runs over 37 shapes on an H100."""

    form: Form
    m: int
    n: int
    k: int
    multiprocessors: int

    def resident(self, t: Tiling) -> int:
        """The clusters that run at a time. Those of four CTAs strand a tenth of the GPU."""
        usable = self.multiprocessors if t.cluster <= 2 else self.multiprocessors * 10 // 11
        return usable // t.cluster

    def waves(self, t: Tiling) -> int:
        return ceildiv(math.prod(t.groups(self.m, self.n)), self.resident(t))

    def suits(self, t: Tiling) -> bool:
        if self.resident(t) == 0:
            return False
        if t.splits > 1:
            return self.waves(t) == 1 and ceildiv(self.k, self.form.depth) >= t.splits
        # With such short steps, waiting for the other CTA costs more than multicast saves.
        return (t.m > 64 and t.n > 64) or t.sharers == 1 or any(self._straddles(t))

    def nanoseconds(self, t: Tiling) -> float:
        area = t.m * t.n / 64
        steps = ceildiv(ceildiv(self.k, self.form.depth), t.splits)
        tile = steps * self._step(t) + 1100 + (12.7 * area if t.splits > 1 else 0)
        once = (680 if t.cluster > 1 else 0) + 2.9 * area
        memory = (self.m + self.n) * self.k * self.form.itemsize / 2400
        return _slowest(self.waves(t) * tile + once, memory)

    def _step(self, t: Tiling) -> float:
        # Narrow tiles wait for shared memory, not for the tensor cores.
        products = t.consumers * max(1.09 * t.n, 0.68 * (64 + t.n)) + (25 if t.m == 64 else 9)
        if not self.form.fast_accumulation:
            products += 60 * t.exact_parts
        busy = min(math.prod(t.groups(self.m, self.n)) * t.cluster / self.multiprocessors, 1)
        lines = t.m / t.cluster_n, _b_lines(self.form, t.n) / t.cluster_m
        requests = sum(
            count * (2.2 if twice else 1)
            for count, twice in zip(lines, self._straddles(t), strict=True)
        )
        # TMA fills a line beyond the matrix more slowly than it loads one.
        beyond = max(0, t.m - self.m) + (-self.n % (t.n * t.cluster_n)) / self.waves(t)
        loads = (0.33 + 0.78 * busy) * requests + 1.7 * beyond / t.sharers
        round_trip = (400 if t.sharers == 1 else 950) / (t.stages - 1)
        return _slowest(products, loads, round_trip)

    def _straddles(self, t: Tiling) -> tuple[bool, bool]:
        """Whether the lines of a dense A, and of B, lie across two cache lines."""
        a = self.k if self.form.a_k_major else self.m
        b = self.k if self.form.b_k_major else math.gcd(self.n, t.n)
        return a % self.form.depth != 0, b % self.form.depth != 0
