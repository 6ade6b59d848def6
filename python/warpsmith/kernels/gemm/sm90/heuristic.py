"""The tilings that the sm_90a kernel is built with, and the choice among them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

from warpsmith._core.tuning import GemmModel
from warpsmith.kernels.gemm.sm90.cost import cost_model
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.scalars import ceildiv

# Only these numbers of rows are told apart, so that `precompile` can try them all.
ROW_STEP, MAX_RANKED_ROWS = 8, 2**16


def ranked_tilings(
    spec: GemmSpec, shape: tuple[int, ...], k: int, num_sms: int, may_split_k: bool = True
) -> Iterator[Tiling]:
    """The tilings that suit a C of `shape`, which is (..., m, n), from the fastest on."""
    *batch, m, n = shape
    m, row = min(ceildiv(m, ROW_STEP) * ROW_STEP, MAX_RANKED_ROWS), spec.tile_k
    # A dense operand straddles cache lines unless its contiguous extent is whole swizzle rows.
    straddles = (k if spec.a_k_major else m) % row != 0, (k if spec.b_k_major else n) % row != 0
    tilings, model = _model(spec, num_sms, straddles, may_split_k, bool(batch))
    for rank in itertools.count():
        if (number := model.ranked(rank, math.prod(batch), m, n, k)) is None:
            return
        yield tilings[number]


@functools.cache
def _model(
    spec: GemmSpec, num_sms: int, straddles: tuple[bool, bool], may_split_k: bool, is_batched: bool
) -> tuple[list[Tiling], GemmModel]:
    tilings = [
        t
        for t in candidates(spec)
        if t.resident_clusters(num_sms) > 0
        and (may_split_k or t.cluster_split_k == 1)
        and not (t.grid_split_k and (is_batched or not may_split_k))
    ]
    return tilings, cost_model(spec, tilings, num_sms, straddles)


def candidates(spec: GemmSpec) -> list[Tiling]:
    """Every tiling that the model may choose."""
    tilings = [t.fitted(spec) for t in _shapes() if t.has_registers_for(spec)]
    # With block scales, multicast was 1 to 5% slower on large products.
    return [
        t for t in tilings if t.stages >= 4 and not (spec.block_scaled and t.multicast_ctas > 1)
    ]


def _shapes() -> Iterator[Tiling]:
    def widths(first: int, last: int, swap_ab: bool) -> list[int]:
        """A swapped tile may be the only one across C, and then every column too many is slow."""
        return [n for n in range(first, last + 1, 8) if n % 16 == 0 or (swap_ab and n <= 88)]

    for swap_ab in False, True:
        first = 8 if swap_ab else 32
        for m, widest in (64, 128), (128, 256), (192, 192), (256, 160):
            if m < 256:
                yield from (Tiling(m, n, swap_ab=swap_ab) for n in widths(first, widest, swap_ab))
            for n in widths(64, widest, swap_ab) if m > 64 else ():
                yield Tiling(m, n, cluster_m=2, swap_ab=swap_ab)
                if swap_ab:
                    yield Tiling(m, n, cluster_n=2, swap_ab=True)
        for m, widest in (64, 128), (128, 176):
            for n in widths(first, widest, swap_ab):
                for splits in (2, 3, 4, 8) if m + n <= 128 else (2, 3, 4):
                    if swap_ab or n % 32 == 0:
                        yield Tiling(m, n, cluster_split_k=splits, swap_ab=swap_ab)
    yield from (Tiling(64, 128, cluster_m=2, cluster_n=cluster_n) for cluster_n in (1, 2))
    yield from (Tiling(m, n, grid_split_k=True) for m, n in ((64, 64), (64, 128), (128, 128)))
