"""The grouped GEMM kernel for sm_90a, which is persistent and warp-specialised as the dense one is.

It computes C.T = B.T @ A.T. A group's rows then lie along wgmma's n, which is chosen for each tile
in small steps, so that a ragged group wastes few MMAs. There are no clusters, since multicast was
no faster here.

In the producer warpgroup, warp 0 loads by TMA, warps 1 and 2 copy gathered rows and block scales,
and warp 3 is the scheduler.
"""

from __future__ import annotations

from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.kernels.gemm.grouped.epilogue import GroupEpilogue
from warpsmith.kernels.gemm.grouped.mainloop import (
    GatheredMainloop,
    RaggedKMainloop,
    gather_rows,
    load_rows,
    switch,
)
from warpsmith.kernels.gemm.grouped.scheduler import Groups, GroupScheduler, GroupWalker, Work
from warpsmith.kernels.gemm.grouped.tiling import BOX, ROW_STEP, SHORT
from warpsmith.kernels.gemm.sm90.block_scales import BlockScales, StageScales
from warpsmith.kernels.gemm.sm90.mainloop import Load, Mainloop
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.kernels.parts.operand import SharedOperand, transposed
from warpsmith.kernels.parts.tma import SWIZZLE_BYTES
from warpsmith.lang import Pipeline, SMEMPool, WarpgroupRole
from warpsmith.lang.types import Bool, Buffer, Expr

CLAIM_AHEAD = 6  # K-tiles before the end of a tile's loads, the next tile is claimed.


class GroupedArgs(NamedTuple):
    """The arrays of a grouped GEMM. Either B or, if the groups are along k, C is a stack."""

    spec: GemmSpec
    A: Buffer
    B: Buffer
    C: Buffer
    offsets: Buffer
    a_rows: Buffer | None
    block_scales: tuple[BlockScales, ...]

    @property
    def groups(self) -> Groups:
        """What the scheduler divides."""
        m, n = self.C.shape[-2:]
        return Groups(self.offsets, m, n, self.A.shape[1], along_k=len(self.C.shape) == 3)


@T.inline
def grouped_gemm(args: GroupedArgs, tiling: Tiling, num_sms: int) -> None:
    """Launches the kernel. `tiling` describes C.T."""
    # Short tiles all take the same time, so they need no counter, and no memset to clear it.
    counter = None if tiling.n == SHORT else T.workspace((1,), "int32", zeroed=True)

    with T.launch("grouped"):
        T.launch_options(min_blocks_per_sm=1, programmatic=True)
        cta = T.cta_id([num_sms])
        warpgroup, warp, lane = T.warpgroup_id([3]), T.warp_id_in_wg([4]), T.lane_id([32])
        thread: T.let = 128 * warpgroup + 32 * warp + lane

        pool = T.SMEMPool()
        stages = Stages(pool, args, tiling, leader=thread == 32)
        readers = T.meta_var(1 + stages.copiers + 4 * tiling.consumers)
        scheduler = GroupScheduler(pool, tiling, args.a_rows, readers, leader=thread == 64)
        pool.commit()
        T.ptx["fence.mbarrier_init.release.cluster"]()
        T.cuda.cta_sync()
        T.ptx.griddepcontrol.wait()
        T.ptx.griddepcontrol.launch_dependents()

        with WarpgroupRole(warpgroup, 0, 40):
            if warp == 0:
                if T.cuda.elect_sync() != 0:
                    stages.load(scheduler)
            elif warp == 3:
                walker = GroupWalker(args.groups, tiling, lane)
                scheduler.run(walker, counter, cta, num_sms)
            elif stages.copiers > 0 and warp <= stages.copiers:
                stages.copy(scheduler, warp - 1)
            T.thread_return()
        with WarpgroupRole(warpgroup, (1, 3), 232, increase=True):
            stages.multiply(scheduler, warpgroup - 1)


@T.meta_class
class Stages:
    """The pipeline of K-tiles, and the roles of the warps around it."""

    def __init__(self, pool: SMEMPool, args: GroupedArgs, tiling: Tiling, leader: Bool) -> None:
        self.args, self.tiling, spec = args, tiling, args.spec
        self.along_k, self.gathers = args.groups.along_k, args.a_rows is not None
        self.copiers = 2 if self.gathers else int(spec.block_scaled)
        # B is the MMAs' first operand, and so takes the first place in `Mainloop` and `scales`.
        self.a = SharedOperand(pool, args.A, spec.a_k_major, tiling.stages, tiling.n)
        self.b = SharedOperand(pool, transposed(args.B), spec.b_k_major, tiling.stages, tiling.m)
        self.boxes = pool.alloc_mma((2, BOX, BOX), args.C.dtype)
        self.scales = (
            StageScales(pool, args.block_scales[::-1], tiling) if spec.block_scaled else None
        )
        self.pipeline = Pipeline(
            pool,
            tiling.stages,
            full="tma",
            empty="mbar",
            init_full=1 + 32 * self.copiers,
            init_empty=4 * tiling.consumers,
            leader=leader,
        )

    @T.inline
    def load(self, scheduler: GroupScheduler) -> None:
        """The role of the thread that loads by TMA."""
        a, b = self.a, self.b
        producer, work = self.pipeline.producer(), Work(scheduler, "thread")
        load_a, load_b = Load(a), Load(b, "evict_first" if a.rows == SHORT else None)
        while work.valid():
            rows: T.let = a.rows if self.along_k else T.ceildiv(work.rows, ROW_STEP) * ROW_STEP
            tx_count: T.let = b.stage_bytes + (0 if self.gathers else rows * SWIZZLE_BYTES)
            k_tiles: T.let = T.ceildiv(work.k_end - work.k, a.tile_k)
            scheduler.due.arrive(0, pred=k_tiles <= CLAIM_AHEAD)
            for k_tile in range(k_tiles, unroll=False):
                k: T.let = work.k + k_tile * a.tile_k
                with producer.acquire(tx_count) as stage:
                    if self.along_k:
                        load_b.start(stage, work.column, k)
                        load_a.start(stage, work.row, k)
                    else:
                        load_b.start(stage, work.group, work.column, k)
                        if not self.gathers:
                            load_rows(load_a, stage, work.row, rows, k)
                scheduler.due.arrive(0, pred=k_tile + 1 + CLAIM_AHEAD == k_tiles)
            work.next_tile()

    @T.inline
    def copy(self, scheduler: GroupScheduler, copier: Expr) -> None:
        """The role of a warp that copies by cp.async."""
        scales = self.scales
        producer, work = self.pipeline.cp_async_producer(), Work(scheduler, gathers=self.gathers)
        while work.valid():
            for k_tile in range(T.ceildiv(work.k_end, self.a.tile_k), unroll=False):
                k: T.let = k_tile * self.a.tile_k
                with producer.acquire() as stage:
                    if self.gathers:
                        gather_rows(self.a, stage.index, work, k, copier, self.copiers)
                    if scales is not None and copier == self.copiers - 1:
                        scales.a.load(stage.index, (work.group, work.column, k))
                        scales.b.load(stage.index, (0, k), work.source_row)
            work.next_tile()

    @T.inline
    def multiply(self, scheduler: GroupScheduler, consumer: Expr) -> None:
        """The role of a consumer warpgroup."""
        args, tiling, work = self.args, self.tiling, Work(scheduler)
        kind = RaggedKMainloop if self.along_k else GatheredMainloop if self.gathers else Mainloop
        mainloop = kind(self.pipeline, self.b, self.a, BOX * consumer)
        epilogue = GroupEpilogue(args.C, args.spec.c_aligned, self.boxes, tiling, consumer)
        step = T.meta_var(tiling.n if self.along_k else ROW_STEP)

        @T.inline
        def multiply(width: int) -> None:
            acc = wgmma_accumulator(BOX, width)
            k_tiles: T.let = T.ceildiv(work.k_end - work.k, self.a.tile_k)
            if isinstance(mainloop, RaggedKMainloop):
                mainloop.remaining = work.k_end - work.k
            if args.spec.fast_accumulation:
                Tx.wg.zero(acc)  # Or else every width's registers are live all the time.
                mainloop.mma(acc, k_tiles, epilogue.during_mainloop)
            else:
                mainloop.mma_promoted(acc, k_tiles, 1, self.scales)
            epilogue.take(acc)

        while work.valid():
            if work.k < work.k_end:
                # A branch around only the MMAs would make the assembler wait after each of them.
                switch(work.rows, range(step, tiling.n + 1, step), multiply)
            else:
                epilogue.finish()
                Tx.wg.zero(epilogue.rounded)
            epilogue.store(work)
            work.next_tile()
        epilogue.finish()
