"""The GEMM kernel for sm_100a: persistent pairs of CTAs, written with tile primitives.

A pair computes 256 rows of C at a time. Each CTA loads half of the tile's A and half of its B, one
thread of the first CTA issues the MMAs for both, and each CTA stores the 128 rows that its tensor
memory holds. It has been assembled and emulated, but has not run on a GPU.
"""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.gemm.sm100.epilogue import Epilogue
from warpsmith.kernels.gemm.sm100.scale_factors import ScaleFactors
from warpsmith.kernels.gemm.sm100.tiling import CTA_M, Tiling
from warpsmith.kernels.parts.operand import SharedOperand, transposed
from warpsmith.kernels.parts.tma import SWIZZLE_BYTES
from warpsmith.lang import Pipeline, PipelineState, RasterScheduler

LOAD_WARP, MMA_WARP = 4, 5  # The four warps before them run the epilogue.
BOTH_CTAS = 0b11
PIPELINE_BYTES = 192 * 1024  # The shared memory that the epilogue and the barriers leave.


@T.inline
def sm100_gemm(
    args: GemmArgs, tiling: Tiling, num_sms: int, scales: ScaleFactors | None = None
) -> None:
    """Launches the kernel, which is block-scaled if there are `scales`."""
    spec, tile_n = T.meta_var((args.spec, tiling.n))
    assert args.k > 0, "k is too small for this configuration"
    order = args.raster_order(2 * CTA_M, tile_n)
    pairs: T.let = T.min(order.count, num_sms // 2)

    with T.launch("sm100"):
        rank = T.cta_id_in_cluster([2])
        cta = T.cta_id([2 * pairs])
        warp = T.warp_id([6])
        lane = T.lane_id([32])

        operand_bytes = T.meta_var((CTA_M + tile_n // 2) * SWIZZLE_BYTES)
        stage_bytes = T.meta_var(operand_bytes + (scales.stage_bytes if scales else 0))
        stages = T.meta_var(PIPELINE_BYTES // stage_bytes)
        # With two accumulators the next tile's MMAs overlap this tile's epilogue. Scale factors
        # need the second one's columns of tensor memory.
        acc_stages = T.meta_var(1 if scales else 2)
        pool = T.SMEMPool()
        A = SharedOperand(pool, args.A, spec.a_k_major, stages, CTA_M)
        B = SharedOperand(pool, transposed(args.B), spec.b_k_major, stages, tile_n // 2)
        writer = args.writer()
        epilogue = Epilogue(pool, writer, tile_n)
        tmem = T.TMEMPool(pool, cta_group=2, alloc_warp=MMA_WARP)
        acc = tmem.alloc((CTA_M, acc_stages * tile_n), "float32").view(CTA_M, acc_stages, tile_n)
        if scales is not None:
            scales.allocate(pool, tmem, stages)
        ab_pipeline = Pipeline(pool, stages, full="tma", empty="tcgen05")
        acc_pipeline = Pipeline(
            pool, acc_stages, full="tcgen05", empty="mbar", init_empty=2 * CTA_M
        )
        pool.commit()
        sync_pair()  # The CTAs allocate together, so each must know that the other has started.
        tmem.commit()
        T.ptx.fence.mbarrier_init.release.cluster()
        sync_pair()

        tiles = RasterScheduler(order, pairs)
        tiles.init(cta // 2)
        row = T.meta_var((2 * tiles.m_idx + rank) * CTA_M)
        column = T.meta_var(tiles.n_idx * tile_n)
        k_tiles: T.let = T.ceildiv(args.k, A.tile_k)

        if warp == LOAD_WARP:
            if T.cuda.elect_sync():
                state = PipelineState(stages, phase=1)
                full_barrier = ab_pipeline.full.remote_view(0)
                mbar = T.meta_var(full_barrier.ptr_to([state.stage]))
                tma = T.meta_var({"dispatch": "tma_explicit", "cta_group": 2, "mbar": mbar})
                while tiles.valid():
                    a, b, _ = args.matrices(tiles.batch_idx)
                    corners = (*a, T.bind(row)), (*b, T.bind(column + rank * B.rows))
                    for k_tile in range(k_tiles):
                        ab_pipeline.empty.wait(state.stage, state.phase)
                        ab_pipeline.full.arrive(
                            state.stage, tx_count=2 * stage_bytes, pred=rank == 0
                        )
                        for X, corner in T.static(zip((A, B), corners, strict=True)):
                            for box in T.static(X.boxes(state.stage, (*corner, k_tile * X.tile_k))):
                                Tx.copy_async(*box, **tma)
                        if scales is not None:
                            scales.load(state.stage, row, column, k_tile, **tma)
                        state.advance()
                    tiles.next_tile()

        elif warp == MMA_WARP:
            if rank == 0 and T.cuda.elect_sync():
                state = PipelineState(stages, phase=0)
                acc_state = PipelineState(acc_stages, phase=1)
                while tiles.valid():
                    acc_pipeline.empty.wait(acc_state.stage, acc_state.phase)
                    for k_tile in range(k_tiles):
                        ab_pipeline.full.wait(state.stage, state.phase)
                        T.ptx.tcgen05.fence__after_thread_sync()
                        Tx.gemm_async(
                            acc[:, acc_state.stage, :],
                            A.tile(state.stage),
                            B.tile(state.stage),
                            **(scales.copy_to_tmem(state.stage) if scales else {}),
                            transA=not A.k_major,
                            transB=not B.k_major,
                            accum=k_tile > 0,
                            cta_group=2,
                        )
                        ab_pipeline.empty.arrive(state.stage, cta_group=2, cta_mask=BOTH_CTAS)
                        state.advance()
                    acc_pipeline.full.arrive(acc_state.stage, cta_group=2, cta_mask=BOTH_CTAS)
                    acc_state.advance()
                    tiles.next_tile()

        else:
            writer.load_tensor_scale()
            acc_state = PipelineState(acc_stages, phase=0)
            while tiles.valid():
                acc_pipeline.full.wait(acc_state.stage, acc_state.phase)
                T.ptx.tcgen05.fence__after_thread_sync()
                writer.select(tiles.batch_idx, args.matrices(tiles.batch_idx).c)
                epilogue.store(acc.sub[:, acc_state.stage, :], row, column, warp, lane)
                T.ptx.tcgen05.fence__before_thread_sync()
                acc_pipeline.empty.arrive(acc_state.stage, remote=0)
                acc_state.advance()
                tiles.next_tile()
            epilogue.finish()

        sync_pair()
        tmem.dealloc()


@T.inline
def sync_pair() -> None:
    """A barrier of both CTAs that also orders their use of tensor memory."""
    T.cuda.warp_sync()
    T.ptx.tcgen05.fence__before_thread_sync()
    T.cuda.cluster_sync()
    T.ptx.tcgen05.fence__after_thread_sync()
