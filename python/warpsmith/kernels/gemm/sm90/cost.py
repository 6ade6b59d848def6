"""What each tiling of the sm_90a kernel costs, for the model in cpp/tuning/gemm_model.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warpsmith._core.tuning import GemmModel, GemmTiling
from warpsmith.kernels.gemm.sm90.tiling import MIN_K_TILES_PER_SPLIT, Tiling
from warpsmith.kernels.gemm.spec import GemmSpec

# An H100's. The model cannot tell an H200 from it, and seldom would choose otherwise for one.
DRAM_BYTES_PER_NANOSECOND = 3350
STRADDLING_REQUESTS = 2.2  # for a swizzle row that spans two cache lines


class Coefficients(NamedTuple):
    """The output of `benchmarks/fit_matmul.py fit`. Times and energies are in nanoseconds.

    An area counts 64 elements of C, and a row is one of a K-tile.
    """

    # What a K-tile waits for, besides its loads.
    mma_per_area: float = 1.25
    shared_per_row: float = 0.519  # that the MMAs read
    promotion: float = 0.808
    promotion_per_part: float = 35.9
    promotion_per_column: float = 0.421
    latency: float = 6.6  # of refilling a stage
    latency_per_row: float = 1.91
    multicast_latency: float = 30.2
    multicast_stall: float = 5.82  # of waiting for the slower CTA
    promoted_multicast_stall: float = 16.0
    shortest_k_tile: float = 128.0
    # The header explains these.
    cold_load: float = 0.962
    multicast_load: float = 0.00359
    zero_fill: float = 1.27
    tpc_sharing: float = 0.943
    l2_load: float = 0.654
    contention: float = 0.123
    dram_efficiency: float = 0.94
    refetch: float = 0.267
    reread: float = 2.05
    # For each tile, and for each launch.
    tile: float = 2.04
    epilogue_per_area: float = 2.8
    overlapped_epilogue_per_area: float = 2.93
    launch: float = 1840.0
    multicast_launch: float = 123.0
    cluster_split: float = 306.0
    cluster_split_per_cta: float = 87.7
    cluster_split_per_area: float = 6.43
    grid_split: float = 2300.0
    grid_split_per_area: float = 9.05
    # Energies.
    mma_energy_per_area: float = 0.517
    tile_energy_per_area: float = 0.595  # also of what overhangs C
    shared_energy_per_row: float = 0.339
    load_energy_per_row: float = 0.406
    request_energy: float = 0.00622
    dram_energy_per_byte: float = 0.00549


def cost_model(
    spec: GemmSpec,
    tilings: Sequence[Tiling],
    num_sms: int,
    straddles: tuple[bool, bool] = (False, False),
    c: Coefficients = Coefficients(),
    dram_bytes_per_nanosecond: float = DRAM_BYTES_PER_NANOSECOND,
) -> GemmModel:
    """The model of `tilings`. A or B `straddles` if each swizzle row spans two cache lines."""
    return GemmModel(
        [_costs(spec, tiling, num_sms, straddles, c) for tiling in tilings],
        num_sms=num_sms,
        tile_k=spec.tile_k,
        itemsize=spec.itemsize,
        cold_load=c.cold_load,
        multicast_load=c.multicast_load,
        zero_fill=c.zero_fill,
        tpc_sharing=c.tpc_sharing,
        l2_load=c.l2_load,
        contention=c.contention,
        dram_bytes_per_nanosecond=c.dram_efficiency * dram_bytes_per_nanosecond,
        l2_bytes=30e6,  # Each half of L2 keeps its own copy of much that it serves.
        refetch=c.refetch,
        reread=c.reread,
        mma_energy=c.mma_energy_per_area / 64,
        dram_energy=c.dram_energy_per_byte,
    )


def _costs(
    spec: GemmSpec, t: Tiling, num_sms: int, straddles: tuple[bool, bool], c: Coefficients
) -> GemmTiling:
    a_straddles, b_straddles = straddles[::-1] if t.swap_ab else straddles
    b_k_major = spec.a_k_major if t.swap_ab else spec.b_k_major
    b_straddles |= not b_k_major and t.n % spec.tile_k != 0  # Later tiles start within a line.
    a_requests = t.m / t.cluster_n * (STRADDLING_REQUESTS if a_straddles else 1)
    b_requests = t.b_rows(spec) / t.cluster_m * (STRADDLING_REQUESTS if b_straddles else 1)

    area, rows, multicasts = t.m * t.n / 64, t.m + t.b_rows(spec), t.multicast_ctas > 1
    parts = 1 if spec.fast_accumulation else t.promotion_parts
    shared_rows = t.m / 64 * (64 * parts + t.n)
    latency = c.latency + c.latency_per_row * rows + c.multicast_latency * multicasts
    waits = [c.shared_per_row * shared_rows, latency / (t.stages - 1), c.shortest_k_tile]
    if spec.fast_accumulation:
        waits.append(c.mma_per_area * area)
    else:  # A warpgroup's own MMAs and additions also take turns.
        own = c.promotion_per_part * parts + (c.promotion_per_column + c.mma_per_area) * t.n
        waits += [c.mma_per_area * area + c.promotion, own]
    is_promoted = not (spec.fast_accumulation or spec.block_scaled)
    stall = multicasts * (c.multicast_stall + c.promoted_multicast_stall * is_promoted)

    once = c.launch + c.multicast_launch * multicasts
    if t.cluster_split_k > 1:
        once += c.cluster_split + c.cluster_split_per_cta * t.cluster_split_k
        once += c.cluster_split_per_area * area
    if t.grid_split_k:
        once += c.grid_split + c.grid_split_per_area * area
    epilogue = c.overlapped_epilogue_per_area if t.overlap_epilogue else c.epilogue_per_area
    return GemmTiling(
        swap_ab=t.swap_ab,
        m=t.m,
        n=t.n,
        cluster_m=t.cluster_m,
        cluster_n=t.cluster_n,
        cluster_splits=t.cluster_split_k,
        k_tiles_per_grid_split=MIN_K_TILES_PER_SPLIT if t.grid_split_k else 0,
        resident_clusters=t.resident_clusters(num_sms),
        raster_group=t.raster_group,
        row_shift_step=t.row_shift_step,
        column_shift_step=8 if t.shifts_columns(spec) else 0,
        a_requests=a_requests,
        b_requests=b_requests,
        compute=sum(wait**4 for wait in waits) ** 0.25 + stall,
        energy=c.tile_energy_per_area * area
        + c.shared_energy_per_row * shared_rows
        + c.load_energy_per_row * rows
        + c.request_energy * (a_requests + b_requests),
        per_tile=c.tile + epilogue * area,
        once=once,
        handicap=_handicap(t),
    )


def _handicap(t: Tiling) -> float:
    """Each kernel costs a compilation, so a tiling that few shapes use must gain enough."""
    is_rare = t.n % 32 != 0 or (t.multicast_ctas == 1 and t.m * t.n >= 128 * 256)
    # The timings have no block scales, with which narrower tiles than the widest lose more.
    return 0.01 * is_rare + 0.005 * t.swap_ab + 0.05 * (t.loads_scales and t.n < 256)
