"""The GEMM kernel for sm_90a: persistent and warp-specialised, with TMA loads and wgmma.

The first warpgroup is the producer, and the others are consumers. The CTAs of a cluster either lie
side by side in C and multicast the operand that they share, or split one tile's K and reduce
through distributed shared memory.
"""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.gemm.sm90.block_scales import StageScales
from warpsmith.kernels.gemm.sm90.epilogue import (
    ClusterSplitKEpilogue,
    Epilogue,
    SwappedTmaEpilogue,
    TmaEpilogue,
)
from warpsmith.kernels.gemm.sm90.mainloop import Load, Mainloop, cache_policy
from warpsmith.kernels.gemm.sm90.scheduler import SplitK, TileScheduler
from warpsmith.kernels.gemm.sm90.split_k import reduce_split_k
from warpsmith.kernels.gemm.sm90.tiling import MIN_K_TILES_PER_SPLIT, Tiling
from warpsmith.kernels.parts.fragments import warp_rows, wgmma_accumulator
from warpsmith.kernels.parts.operand import SharedOperand, transposed
from warpsmith.lang import Pipeline, RasterOrder, SMEMPool, WarpgroupRole
from warpsmith.lang.types import Buffer, Expr, Int


@T.inline
def sm90_gemm(args: GemmArgs, tiling: Tiling, num_sms: int) -> None:
    """Launches the kernel and, after a grid split of K, the reduction."""
    k_tiles: T.let = T.ceildiv(args.k, args.spec.tile_k)
    assert k_tiles >= tiling.cluster_split_k, "k is too small for this configuration"
    uses_tma_store = T.meta_var(tiling.uses_tma_store(args.spec))
    args = args.swapped() if tiling.swap_ab else args
    order = args.raster_order(
        tiling.m * tiling.cluster_m, tiling.n * tiling.cluster_n, tiling.raster_group
    )
    tiles = order.count
    resident = T.meta_var(tiling.resident_clusters(num_sms))
    # A cluster that splits K uses its buffer for the reduction only once, so it takes one tile.
    clusters: T.let = tiles if tiling.cluster_split_k > 1 else T.min(tiles, resident)
    if tiling.grid_split_k:
        splits: T.let = T.max(
            T.min(resident // T.max(tiles, 1), k_tiles // MIN_K_TILES_PER_SPLIT), 1
        )
        pitch: T.let = T.ceildiv(args.n, 4) * 4
        partials = T.workspace((splits, args.m, pitch), "float32")
        spec = args.spec._replace(c_dtype="float32", c_aligned=True)
        scales = args.fusion._replace(bias=None, function=None)
        parts = args._replace(spec=spec, C=partials, fusion=scales)
        _launch(parts, tiling, order, clusters, splits, False)
        reduce_split_k(partials, args.C, args.fusion)
    else:
        _launch(args, tiling, order, clusters, 1, uses_tma_store)


def _operands(pool: SMEMPool, args: GemmArgs, t: Tiling) -> tuple[SharedOperand, SharedOperand]:
    spec = args.spec
    memory_a: SMEMPool | Buffer = pool
    memory_b: SMEMPool | Buffer = pool
    if t.shifts_columns(spec):  # Each stage of B is followed by that of A.
        memory_b = pool.alloc_mma((t.stages, t.n + t.m, spec.tile_k), spec.b_dtype)
        memory_a = memory_b.view(spec.a_dtype).sub[:, t.n :]
    return (
        SharedOperand(memory_a, args.A, spec.a_k_major, t.stages, t.m),
        SharedOperand(memory_b, transposed(args.B), spec.b_k_major, t.stages, t.n),
    )


@T.inline
def _launch(
    args: GemmArgs,
    tiling: Tiling,
    order: RasterOrder,
    clusters: Expr,
    splits: Int,
    uses_tma_store: bool,
) -> None:
    """Runs `clusters` clusters for each of the grid's `splits` of K.

    With `grid_split_k`, C holds a matrix for each split.
    """
    spec = args.spec
    split_k = SplitK(T.ceildiv(args.k, spec.tile_k), splits * tiling.cluster_split_k)
    # With one wave, or one tile across, all readers of a K-tile come at about the same time, and
    # L2 need not keep it. Of two such operands, the smaller is left to stay.
    one_wave: T.let = order.count <= clusters
    one_row: T.let = args.m <= tiling.m * tiling.cluster_m
    one_column: T.let = args.n <= tiling.n * tiling.cluster_n
    evict_a: T.let = one_column or (one_wave and args.m >= args.n)
    evict_b: T.let = one_row or (one_wave and args.n >= args.m)
    reads_weights_once = T.meta_var(one_column if tiling.swap_ab else one_row)

    with T.launch("sm90"):
        T.launch_options(min_blocks_per_sm=1, programmatic=True)
        cta, grid_split = T.cta_id([clusters * tiling.cluster_size, splits])
        if tiling.cluster_size > 1:
            rank = T.cta_id_in_cluster([tiling.cluster_size])
        else:
            rank: T.let = 0
        warpgroup = T.warpgroup_id([1 + tiling.consumers])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])

        def leader(of_warp: int) -> Expr:
            """One thread of a producer warp. The warps initialise different things at once."""
            return T.And(4 * warpgroup + warp == of_warp, lane == 0)

        pool = T.SMEMPool()
        A, B = _operands(pool, args, tiling)
        writer = (args._replace(C=args.C.sub[grid_split]) if tiling.grid_split_k else args).writer()
        warp_m: T.let = (warpgroup - 1) * 4 + warp
        if tiling.cluster_split_k > 1:
            epilogue = ClusterSplitKEpilogue(pool, writer, tiling, warp_m, lane, rank, leader(2))
        elif uses_tma_store:
            kind = SwappedTmaEpilogue if tiling.swap_ab else TmaEpilogue
            epilogue = kind(pool, writer, tiling, warp_m, lane)
        else:
            epilogue = Epilogue(writer, tiling, warp_m, lane)
        scales = StageScales(pool, args.block_scales, tiling) if spec.block_scaled else None
        pipeline = Pipeline(
            pool,
            tiling.stages,
            full="tma",
            empty="mbar",
            init_full=1 if scales is None else 1 + 32,
            init_empty=4 * tiling.consumers,
            leader=leader(1),
            multicast_ctas=tiling.multicast_ctas,
        )
        pool.commit()
        split: T.let = grid_split * tiling.cluster_split_k + rank % tiling.cluster_split_k
        first_k_tile, k_tiles = split_k.range(split)
        tiles = TileScheduler(order, clusters, tiling, spec, (args.m, args.n), rank)
        tiles.init(cta // tiling.cluster_size)
        # L2 is coherent, so it may be asked for the weights before the previous kernel has ended.
        if tiling.prefetched_k_tiles > 0 and warpgroup > 0 and reads_weights_once:
            a, b, _ = args.matrices(tiles.batch_idx)
            W, start = (A, (*a, tiles.row)) if tiling.swap_ab else (B, (*b, tiles.column))
            # Asking for nearly all of a short K loses a tenth.
            count: T.let = T.min(k_tiles // 3, tiling.prefetched_k_tiles)
            corner = *start, first_k_tile * spec.tile_k
            W.prefetch(corner, count, 32 * warp_m + lane, 128 * tiling.consumers)
        T.ptx["fence.mbarrier_init.release.cluster"]()
        if tiling.cluster_size > 1:
            T.ptx.barrier.cluster.arrive.relaxed.aligned()
        if tiling.multicast_ctas > 1:
            T.ptx.barrier.cluster.wait.aligned()
        else:
            T.cuda.cta_sync()  # With split K, the other CTAs are not needed until the epilogue.
        # Programmatic dependent launch: everything above may overlap the previous kernel.
        T.ptx.griddepcontrol.wait()
        # The reduction after a grid split is not started early: its CTAs are small enough to
        # become resident beside these, and would slow them.
        if not tiling.grid_split_k:
            T.ptx.griddepcontrol.launch_dependents()

        with WarpgroupRole(warpgroup, 0, tiling.registers[0]):
            if warp == 0 and T.cuda.elect_sync() != 0:
                producer = pipeline.producer()
                multicast_a, multicast_b = tiles.multicasts()
                load_a = Load(A, cache_policy(evict_a), *multicast_a)
                load_b = Load(B, cache_policy(evict_b), *multicast_b)
                while tiles.valid():
                    a, b, _ = args.matrices(tiles.batch_idx)
                    left: T.let = tiles.column - tiles.column_shift()
                    for k_tile in range(first_k_tile, first_k_tile + k_tiles, unroll=False):
                        with producer.acquire(A.stage_bytes + B.stage_bytes) as stage:
                            load_a.start(stage, *a, tiles.row, k_tile * spec.tile_k)
                            load_b.start(stage, *b, left, k_tile * spec.tile_k)
                    tiles.next_tile()
                producer.tail()
            if scales is not None and warp == 1:
                scales.load(pipeline, tiles, first_k_tile, k_tiles)
            # Otherwise the assembler takes the scheduler's scalars for ones that differ by thread,
            # and the producer's loop is too slow for small tiles.
            T.thread_return()
        with WarpgroupRole(warpgroup, (1, 1 + tiling.consumers), tiling.registers[1], True):
            top: T.let = 64 * tiling.blocks * (warpgroup - 1)
            mainloop = Mainloop(pipeline, A, B, top, tiles.column_shift)
            writer.load_tensor_scale()
            acc = wgmma_accumulator(64 * tiling.blocks, tiling.n)
            while tiles.valid():
                epilogue.prefetch(tiles.row, tiles.column)
                if spec.fast_accumulation:
                    mainloop.mma(acc, k_tiles, epilogue.during_mainloop)
                else:
                    mainloop.mma_promoted(acc, k_tiles, tiling.promotion_parts, scales)
                writer.select(tiles.batch_idx, args.matrices(tiles.batch_idx).c)
                for block in T.static(range(tiling.blocks)):
                    # A warp that repeats the tile above gets a row outside C, and stores nothing.
                    offset: T.let = top + 64 * block + 16 * warp
                    row: T.let = tiles.row + offset if offset >= tiles.row_shift else args.m
                    rows = warp_rows(acc, block, tiling.blocks)
                    epilogue.store(rows, row, tiles.column, block == tiling.blocks - 1)
                tiles.next_tile()
            epilogue.finish()
