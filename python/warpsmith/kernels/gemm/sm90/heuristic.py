"""The tilings that the sm_90a kernel is built with, and the choice among them."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from warpsmith._core.tuning import GemmModel
from warpsmith.kernels.gemm.sm90.cost import cost_model
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.scalars import ceildiv

# Only these numbers of rows are told apart, so that `precompile` can try them all.
ROW_STEP, MAX_RANKED_ROWS = 8, 2**16


def ranked_tilings(
    spec: GemmSpec,
    count: int,
    m: int,
    n: int,
    k: int,
    num_sms: int,
    splits_cluster: bool,
    splits_grid: bool,
) -> Iterator[Tiling]:
    """The tilings that suit a shape, from the fastest on, by a model of the H100."""
    m = min(ceildiv(m, ROW_STEP) * ROW_STEP, MAX_RANKED_ROWS)
    # A dense operand straddles cache lines unless its contiguous extent is whole swizzle rows.
    a_extent, b_extent, row = k if spec.a_k_major else m, k if spec.b_k_major else n, spec.tile_k
    tilings, model = _model(
        spec, num_sms, a_extent % row != 0, b_extent % row != 0, splits_cluster, splits_grid
    )
    rank = 0
    while estimate := model.ranked(m * count, n, k, rank):
        yield tilings[estimate[0]]
        rank += 1


@functools.cache
def _model(
    spec: GemmSpec,
    num_sms: int,
    a_straddles: bool,
    b_straddles: bool,
    splits_cluster: bool,
    splits_grid: bool,
) -> tuple[list[Tiling], GemmModel]:
    tilings = [tiling for tiling in _candidates(spec) if tiling.resident_clusters(num_sms) > 0]
    tilings = [t for t in tilings if splits_cluster or t.cluster_split_k == 1]
    tilings = [t for t in tilings if splits_grid or not t.grid_split_k]
    return tilings, cost_model(spec, tilings, num_sms, a_straddles, b_straddles)


def _candidates(spec: GemmSpec) -> list[Tiling]:
    plain = [(64, n) for n in (32, 64, 96, 128)]
    plain += [(128, n) for n in range(64, 257, 16)]
    plain += [(192, n) for n in ((128, 192) if spec.fast_accumulation else (96, 128))]
    swapped = [(64, n) for n in (16, 32, 64, 96)]
    swapped += [(128, n) for n in (16, 32, 80, 112, 144, 160, 176, 208, 240)]
    tilings = [
        Tiling(m, n, swap_ab=swap_ab, cluster_m=cluster_m)
        for swap_ab, tiles in ((False, plain), (True, swapped))
        for m, n in tiles
        for cluster_m in ((1, 2) if min(m, n) > 64 else (1,))
    ]
    tilings += [Tiling(64, 128, cluster_m=2, cluster_n=cluster_n) for cluster_n in (1, 2)]
    for splits in 2, 3, 4, 8:
        for m, n in (64, 32), (64, 64), (64, 128), (128, 64), (128, 128):
            if m == 64 or splits < 8:
                tilings.append(Tiling(m, n, cluster_split_k=splits))
        tilings += [Tiling(64, n, cluster_split_k=splits, swap_ab=True) for n in (16, 32)]
    tilings += [Tiling(m, n, grid_split_k=True) for m, n in ((64, 64), (64, 128), (128, 128))]
    return [
        t.fitted(spec)._replace(overlap_epilogue=t.can_overlap_epilogue(spec))
        for t in tilings
        if t.suits_block_scales or not spec.block_scaled
    ]
