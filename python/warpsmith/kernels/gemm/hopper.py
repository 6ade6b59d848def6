"""The matmul kernel for sm_90a: TMA loads, wgmma products, and a warpgroup for each role.

A cluster takes one group of tiles after another. Its CTAs either lie side by side in C and
multicast the operand they share, or split one tile's K and add up through shared memory.
"""

from __future__ import annotations

from typing import Any

from warpsmith import T
from warpsmith.kernels.gemm.hopper_epilogue import DirectEpilogue, SplitEpilogue, StagedEpilogue
from warpsmith.kernels.gemm.hopper_tiling import Tiling
from warpsmith.kernels.gemm.product import LINE, Form, Product, registers, tile_at
from warpsmith.kernels.gemm.tma import encode_matrix
from warpsmith.lang import Pipeline, PipelineState

TMA_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


@T.meta_class
class Operand:
    """The stages of A or B in shared memory: lines of 128 swizzled bytes.

    K-major, a line is one of the tile's `extent` rows. Otherwise it is 64 rows at one k, and the
    tile is blocks of 64 such lines. Each of `sharers` CTAs loads its part of a block for them all.
    """

    def __init__(
        self, form: Form, extent: int, k_major: bool, sharers: int, streamed: bool
    ) -> None:
        self.k_major, self.sharers, self.streamed = k_major, sharers, streamed
        self.blocks = 1 if k_major else -(-extent // 64)
        self.block_lines = extent if k_major else 64
        self.box = (form.depth, self.block_lines // sharers)
        self.bytes = self.blocks * self.block_lines * LINE

    def place(self, pool: Any, stages: int) -> None:
        self.lines = pool.alloc((stages, self.bytes // LINE, LINE), "uint8", align=1024)

    @T.inline
    def load(self, tensor_map: Any, stage: Any, row: Any, k: Any, landed: Any, share: Any) -> None:
        """`share` is this CTA's number among the sharers, and the mask of them all."""
        opcode, extras = T.meta_var(self._load_form(share[1]))
        skip: T.let = share[0] * self.box[1]
        for block in T.unroll(self.blocks):
            to = self.lines.ptr_to([stage, block * self.block_lines + skip, 0])
            corner = T.meta_var((k, row + skip) if self.k_major else (row + 64 * block, k + skip))
            T.ptx[opcode](to, T.address_of(tensor_map), *corner, landed, *extras)

    def _load_form(self, mask: Any) -> tuple[str, list[Any]]:
        opcode, extras = TMA_LOAD, []
        if self.sharers > 1:
            opcode += ".multicast::cluster"
            extras.append(T.uint16(mask))
        # Otherwise no hint at all: spelling out evict_normal slows lines that many CTAs read.
        if self.streamed:
            opcode += ".L2::cache_hint"
            extras.append(T.local_scalar("uint64"))
            T.evaluate(T.ptx.createpolicy.fractional.L2__evict_first.b64(extras[-1]))
        return opcode, extras

    def descriptor(self, stage: Any, row: Any, quarter: Any) -> Any:
        """How wgmma finds one quarter of a stage's K, for the rows from `row` on."""
        start = T.cuda.cvta_generic_to_shared(self.lines.ptr_to([0, 0, 0])) % (1 << 18) >> 4
        offset = (
            stage * (self.bytes >> 4) + row * (LINE >> 4) + quarter * (2 if self.k_major else LINE)
        )
        # In units of 16 bytes: a block of 64 lines, a group of 8 lines; then the 128-byte swizzle.
        fields = (64 * LINE >> 4) << 16 | (8 * LINE >> 4) << 32 | 1 << 62
        return T.uint64(start + T.uint32(offset)) | T.uint64(fields)


@T.meta_class
class Schedule:
    """Which tiles this CTA works on, and over which steps of K."""

    def __init__(self, product: Product, tiling: Tiling, rank: Any) -> None:
        self.tiling, self.m = tiling, product.m
        self.groups_m, self.groups_n = tiling.groups(product.m, product.n, T.ceildiv)
        self.groups = self.groups_m * self.groups_n
        self.rank_m = rank % tiling.cluster_m
        self.rank_n = rank // tiling.cluster_m % tiling.cluster_n
        steps, part = T.ceildiv(product.k, product.form.depth), rank % tiling.splits
        self.first_step = steps * part // tiling.splits
        self.steps = steps * (part + 1) // tiling.splits - self.first_step

    def shares(self) -> tuple[Any, Any]:
        """A is shared along this CTA's row of the cluster, and B down its column."""
        t = self.tiling
        first_row = sum(1 << i * t.cluster_m for i in range(t.cluster_n))
        first_column = (1 << t.cluster_m) - 1
        return (
            (self.rank_n, first_row << self.rank_m),
            (self.rank_m, first_column << self.rank_n * t.cluster_m),
        )

    def corner(self, group: Any) -> tuple[Any, Any]:
        """The first row and column of this CTA's tile in a group."""
        t = self.tiling
        down, across = tile_at(group, self.groups_m, self.groups_n, t.band)
        return (down * t.cluster_m + self.rank_m) * t.m, (across * t.cluster_n + self.rank_n) * t.n

    def lift(self, row: Any) -> Any:
        """How far a tile that overhangs C is moved up, in whole warps' worth of rows.

        TMA takes longer over a line beyond the matrix than over a real one, which would make the
        last row of tiles the slowest. The warps that then repeat the tile above store nothing.
        """
        return T.min(row, T.max(row + self.tiling.m - self.m, 0) // 16 * 16)


@T.meta_class
class Mainloop:
    """The ring of stages between the thread that loads and the warpgroups that multiply."""

    def __init__(self, pool: Any, form: Form, tiling: Tiling, a: Operand, b: Operand) -> None:
        self.form, self.tiling, self.a, self.b = form, tiling, a, b
        a.place(pool, tiling.stages)
        b.place(pool, tiling.stages)
        # A stage is free once every warp has left it, in every CTA that a load may reach.
        readers = 4 * tiling.consumers * tiling.sharers
        self.ring = Pipeline(
            pool, tiling.stages, full="tma", empty="mbar", init_empty=readers, empty_phase_offset=1
        )
        self.at = PipelineState(tiling.stages, phase=0)

    @T.inline
    def load(self, map_a: Any, map_b: Any, schedule: Schedule, group: Any) -> None:
        at = self.at
        share_a, share_b = schedule.shares()
        row, column = schedule.corner(group)
        row -= schedule.lift(row)
        for step in range(schedule.steps, unroll=False):
            k = (schedule.first_step + step) * self.form.depth
            self.ring.empty.wait(at.stage, at.phase)
            self.ring.full.arrive(at.stage, self.a.bytes + self.b.bytes)
            landed = self.ring.full.ptr_to([at.stage])
            self.a.load(map_a, at.stage, row, k, landed, share_a)
            self.b.load(map_b, at.stage, column, k, landed, share_b)
            at.advance()

    @T.inline
    def await_readers(self) -> None:
        """Keeps this CTA's barriers alive until no other CTA will arrive at them."""
        for _ in range(self.tiling.stages):
            self.ring.empty.wait(self.at.stage, self.at.phase)
            self.at.advance()

    @T.inline
    def multiply(self, sums: Any, steps: Any, consumer: Any, lane: Any, epilogue: Any) -> None:
        """Sums a tile in the tensor cores, with one step's products always in flight."""
        last = T.local_scalar("int32")
        last = 0
        for step in range(steps, unroll=False):
            self.ring.full.wait(self.at.stage, self.at.phase)
            self._issue(sums, self.tiling.n, consumer, 0, step > 0)
            epilogue.meanwhile(step, steps)
            T.ptx.wgmma.wait_group.sync.aligned(1)
            if step > 0:
                self._release(last, lane)
            last = self.at.stage
            self.at.advance()
        T.ptx.wgmma.wait_group.sync.aligned(0)
        self._release(last, lane)

    @T.inline
    def multiply_exactly(self, sums: Any, steps: Any, consumer: Any, lane: Any) -> None:
        """Adds each step's products in float32, as the fp8 tensor cores keep only some 14 bits."""
        width = T.meta_var(self.tiling.n // self.tiling.exact_parts)
        partial = T.alloc_local((width // 2,), "float32")
        for i in T.unroll(self.tiling.n // 2):
            sums[i] = 0.0
        for _ in range(steps, unroll=False):
            self.ring.full.wait(self.at.stage, self.at.phase)
            for part in T.unroll(self.tiling.exact_parts):
                self._issue(partial, width, consumer, part * width, False)
                T.ptx.wgmma.wait_group.sync.aligned(0)
                if part == self.tiling.exact_parts - 1:
                    self._release(self.at.stage, lane)
                for i in T.unroll(width // 2):
                    sums[part * (width // 2) + i] += partial[i]
                    # Left free, the additions sink below the next part and keep both in registers.
                    T.cuda.wgmma.noop_barrier(sums[part * (width // 2) + i])
            self.at.advance()

    @T.inline
    def _issue(self, sums: Any, width: int, consumer: Any, column: Any, keep: Any) -> None:
        form, stage = T.meta_var((self.form, self.at.stage))
        shape = T.meta_var(f"m64n{width}k{form.depth // 4}")
        transposes = T.meta_var(
            [int(not x.k_major) for x in (self.a, self.b) if form.itemsize == 2]
        )
        T.ptx.wgmma.fence.sync.aligned()
        for quarter in T.unroll(4):
            T.ptx[f"wgmma.mma_async.sync.aligned.{shape}.f32.{form.ptx_types}"](
                *registers(sums, 0, width // 2),
                self.a.descriptor(stage, consumer * 64, quarter),
                self.b.descriptor(stage, column, quarter),
                keep or quarter > 0,
                *(1, 1, *transposes),
            )
        T.ptx.wgmma.commit_group.sync.aligned()

    @T.inline
    def _release(self, stage: Any, lane: Any) -> None:
        if self.tiling.sharers == 1:
            self.ring.empty.arrive(stage, pred=lane == 0)
        else:
            self.ring.empty.arrive(
                stage, remote=lane % self.tiling.sharers, pred=lane < self.tiling.sharers
            )


@T.jit
def hopper_matmul(
    a: T.handle,
    b: T.handle,
    c: T.handle,
    alpha: T.float32,
    scale_a: T.Optional(T.handle),
    scale_b: T.Optional(T.handle),
    clusters: T.int32,
    *,
    form: T.constexpr,
    tiling: T.constexpr,
) -> None:
    """Runs `clusters` clusters. With split K there is one for each tile, and a step per CTA."""
    product = Product(form, a, b, c, alpha, scale_a, scale_b)
    tile_a = Operand(form, tiling.m, form.a_k_major, tiling.cluster_n, tiling.stream_a)
    tile_b = Operand(form, tiling.n, form.b_k_major, tiling.cluster_m, tiling.stream_b)
    map_a: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
    map_b: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
    encode_matrix(map_a, product.A, form.a_k_major, tile_a.box, LINE)
    encode_matrix(map_b, product.B, not form.b_k_major, tile_b.box, LINE)
    if tiling.stages_c(form):
        map_c: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        map_rest: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        encode_matrix(map_c, product.C, True, (64, 16), LINE)
        if tiling.n % 64 != 0:
            encode_matrix(map_rest, product.C, True, (tiling.n % 64, 16), 0)

    T.device_entry()
    T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})
    cta = T.cta_id([clusters * tiling.cluster])
    if tiling.cluster > 1:
        rank = T.cta_id_in_cluster([tiling.cluster])
    else:
        rank: T.let = 0
    warpgroup = T.warpgroup_id([1 + tiling.consumers])
    warp = T.warp_id_in_wg([4])
    lane = T.lane_id([32])

    if warpgroup == 0 and warp == 1 and lane == 0:
        T.ptx.prefetch.tensormap(T.address_of(map_a))
        T.ptx.prefetch.tensormap(T.address_of(map_b))
    pool = T.SMEMPool()
    slab: T.let = (warpgroup - 1) * 4 + warp  # a consumer warp's 16 rows of the tile
    if tiling.splits > 1:
        epilogue = SplitEpilogue(pool, product, tiling, slab, lane, rank)
    elif tiling.stages_c(form):
        epilogue = StagedEpilogue(pool, product, tiling, slab, lane, map_c, map_rest)
    else:
        epilogue = DirectEpilogue(product, tiling, slab, lane)
    mainloop = Mainloop(pool, form, tiling, tile_a, tile_b)
    pool.commit()
    schedule = Schedule(product, tiling, rank)
    T.ptx["fence.mbarrier_init.release.cluster"]()
    if tiling.cluster > 1:
        T.ptx.barrier.cluster.arrive.relaxed.aligned()
    if tiling.sharers > 1:
        T.ptx.barrier.cluster.wait.aligned()
    else:
        T.cuda.cta_sync()  # with split K, the other CTAs need not have started until the epilogue

    if warpgroup == 0:
        if tiling.moves_registers:
            T.ptx.setmaxnreg.dec.sync.aligned.u32(24)
        if warp == 0 and T.cuda.elect_sync() != 0:
            for group in range(cta // tiling.cluster, schedule.groups, clusters, unroll=False):
                mainloop.load(map_a, map_b, schedule, group)
            if tiling.sharers > 1:
                mainloop.await_readers()
        if tiling.splits > 1:
            T.ptx.barrier.cluster.wait()
    else:
        if tiling.moves_registers:
            T.ptx.setmaxnreg.inc.sync.aligned.u32(240)
        sums = T.alloc_local((tiling.n // 2,), "float32")
        for group in range(cta // tiling.cluster, schedule.groups, clusters, unroll=False):
            if form.fast_accumulation:
                mainloop.multiply(sums, schedule.steps, warpgroup - 1, lane, epilogue)
            else:
                mainloop.multiply_exactly(sums, schedule.steps, warpgroup - 1, lane)
            row, column = schedule.corner(group)
            lift = schedule.lift(row)
            epilogue.take(sums, row - lift if 16 * slab >= lift else product.m, column)
        epilogue.finish()
