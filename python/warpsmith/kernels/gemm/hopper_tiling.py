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
    c_columns: int = 128  # of C, that wait in shared memory at a time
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
        return 1 if self.n <= 192 else 2

    @property
    def c_box(self) -> int:
        """The columns of C in one TMA store."""
        return math.gcd(self.n, 64)

    def stages_c(self, form: Form) -> bool:
        """Whether C leaves through TMA."""
        return self.splits == 1 and form.c_aligned and form.c_dtype != "float32"

    def groups(
        self, m: Any, n: Any, divide: Callable[[Any, int], Any] = ceildiv
    ) -> tuple[Any, Any]:
        """How many clusters' worth of tiles lie down and across C."""
        return divide(m, self.m * self.cluster_m), divide(n, self.n * self.cluster_n)


def fitted(form: Form, m: int, n: int, budget: int = SHARED_BYTES, **choices: Any) -> Tiling:
    """The tiling with these choices and as many stages as `budget` bytes of shared memory hold."""
    tiling = Tiling(m, n, 0, **{"c_columns": min(n, 128), **choices})
    if tiling.splits > 1:
        budget -= 4 * m * n
    elif tiling.stages_c(form):
        budget -= 2 * m * tiling.c_columns
    lines = m + (n if form.b_k_major else 64 * ceildiv(n, 64))
    return dataclasses.replace(tiling, stages=(budget - BARRIER_BYTES) // (lines * LINE))


@functools.lru_cache(maxsize=4096)
def choose(form: Form, m: int, n: int, k: int, multiprocessors: int) -> Tiling:
    return fitted(form, 128, 256, cluster_m=2, overlap=form.fast_accumulation)
