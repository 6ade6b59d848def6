"""The epilogues, which take a CTA's accumulators to C. Each warp handles its own 16 rows."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.parts.dsmem import DsmemBuffer
from warpsmith.kernels.parts.epilogue import TileWriter
from warpsmith.kernels.parts.fragments import mma_accumulator, registers
from warpsmith.kernels.parts.operand import transposed
from warpsmith.kernels.parts.scalars import ceildiv
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Bool, Buffer, Expr, Int, Region
from warpsmith.layout import S, TileLayout


@T.meta_class
class Epilogue:
    """Stores straight from registers, to a C of any strides and dtype. Subclasses do better.

    `warp_m` numbers the consumer warps from the top of the tile.
    """

    def __init__(self, writer: TileWriter, tiling: Tiling, warp_m: Expr, lane: Expr) -> None:
        self.writer, self.tiling, self.warp_m, self.lane = writer, tiling, warp_m, lane

    def store(self, acc: Buffer, row: Int, column: Int) -> None:
        """Takes a warp's finished rows, which belong at (row, column), and frees `acc`."""
        self.writer.apply(acc, row, column)
        self.writer.store(acc, row, column)

    def during_mainloop(self, k_tile: Int, k_tiles: Int) -> None:
        """Called for each K-tile of the next tile, while its MMAs are in flight."""

    def finish(self) -> None:
        """Called after the CTA's last tile."""


class TmaEpilogue(Epilogue):
    """Stores a 16-bit C by TMA, through shared memory, in boxes of 64 columns.

    With `tiling.overlap_epilogue` the tensor cores wait only while the tile is rounded to 16 bits.
    It then stays in registers, and one box is stored during each of the next tile's first K-tiles.
    """

    WARPS = 1  # that fill a box together

    def __init__(
        self, pool: SMEMPool, writer: TileWriter, tiling: Tiling, warp_m: Expr, lane: Expr
    ) -> None:
        super().__init__(writer, tiling, warp_m, lane)
        self.boxes, rows = ceildiv(tiling.n, 64), 16 * self.WARPS
        self.smem = pool.alloc_mma(
            (tiling.m // rows * tiling.epilogue_stages, rows, 64), writer.C.dtype
        )
        self.rounded = mma_accumulator(16, tiling.n, writer.C.dtype)
        # Where in C those belong. The row is -1 until there are any.
        self.row, self.column = T.local_scalar("int32"), T.local_scalar("int32")
        self.row = -1

    def store(self, acc: Buffer, row: Int, column: Int) -> None:
        self.writer.apply(acc, row, column)
        Tx.warp.cast(self.rounded, acc)
        self.row, self.column = row, column
        if not self.tiling.overlap_epilogue:
            self._store_boxes(0, self.boxes)

    @T.inline
    def during_mainloop(self, k_tile: Int, k_tiles: Int) -> None:
        if self.tiling.overlap_epilogue and k_tile < self.boxes and self.row >= 0:
            self._store_boxes(k_tile, k_tile + 1 if k_tile + 1 < k_tiles else self.boxes)

    @T.inline
    def finish(self) -> None:
        if self.tiling.overlap_epilogue and self.row >= 0:
            self._store_boxes(0, self.boxes)
        # Shared memory must outlive the stores that read it.
        T.ptx.cp.async_.bulk.wait_group.read(0)

    @T.inline
    def _store_boxes(self, first: Int, end: Int) -> None:
        whole, rest = T.meta_var(divmod(self.tiling.n, 64))
        if whole > 0:
            for box in T.unroll(whole):
                if first <= box < end:
                    self._store_box(box, 64)
        if rest > 0 and whole < end:
            self._store_box(whole, rest)

    @T.inline
    def _store_box(self, box: Int, width: int) -> None:
        stages = T.meta_var(self.tiling.epilogue_stages)
        if box == 0:
            T.ptx.cp.async_.bulk.wait_group.read(0)
        elif box >= stages:
            T.ptx.cp.async_.bulk.wait_group.read(stages - 1)
        self.sync()
        slot: T.let = self.warp_m // self.WARPS * stages + box % stages
        Tx.warp.copy(self._staging(slot, width), self.rounded[:, 64 * box : 64 * box + width])
        self.write_box(slot, self.column + 64 * box, width)

    @T.inline
    def write_box(self, slot: Int, column: Int, width: int) -> None:
        """Copies a box that this warp has just helped to fill from `smem[slot]` to C."""
        T.ptx["fence.proxy.async.shared::cta"]()
        self.sync()
        if self.warp_m % self.WARPS == 0 and self.lane == 0:
            Tx.copy_async(*self._box(slot, column, width), dispatch="tma_explicit")
            T.ptx.cp.async_.bulk.commit_group()

    def sync(self) -> None:
        """A barrier of the warps that fill a box."""
        T.evaluate(T.cuda.warp_sync())

    def _staging(self, slot: Int, width: int) -> Region:
        """Where this warp's part of a box goes. A narrow box is dense, and has no swizzle."""
        smem, slots = self.smem, self.smem.shape[0]
        if width < 64:
            dense = TileLayout(S[(slots, 16, width) : (16 * 64, width, 1)])
            smem = smem.view(slots, 16, width, layout=dense)
        region: Region = smem[slot]
        return region

    def _box(self, slot: Int, column: Int, width: int) -> tuple[Region, Region]:
        """A box in C, and in shared memory."""
        box = self.writer.C[self.row : self.row + 16, column : column + width]
        return box, self._staging(slot, width)


class SwappedTmaEpilogue(TmaEpilogue):
    """The same for a tile of C.T. A warpgroup's 64 rows then make one swizzle row of a box of C."""

    WARPS = 4

    def sync(self) -> None:
        T.evaluate(T.cuda.warpgroup_sync(1 + self.warp_m // 4))

    def _staging(self, slot: Int, width: int) -> Region:
        top = self.warp_m % 4 * 16
        region: Region = transposed(self.smem)[slot, top : top + 16, :width]
        return region

    def _box(self, slot: Int, column: Int, width: int) -> tuple[Region, Region]:
        box = transposed(self.writer.C)[column : column + width, self.row : self.row + 64]
        return box, self.smem[slot, :width]


class ClusterSplitKEpilogue(Epilogue):
    """Reduces over the CTAs of a cluster, each of which accumulated a part of the tile's K.

    A warp's fragments of 16 x 8 are divided among the CTAs in consecutive ranges, and every CTA
    sends each range to its owner. That needs no workspace, and the order of addition is fixed.
    """

    def __init__(
        self,
        pool: SMEMPool,
        writer: TileWriter,
        tiling: Tiling,
        warp_m: Expr,
        lane: Expr,
        rank: Expr,
        leader: Bool,
    ) -> None:
        super().__init__(writer, tiling, warp_m, lane)
        self.rank, threads = rank, 2 * tiling.m
        shape = tiling.cluster_split_k, tiling.fragments_owned, threads
        self.partials = DsmemBuffer(pool, shape, 4, threads, leader)

    @T.inline
    def store(self, acc: Buffer, row: Int, column: Int) -> None:
        t = self.tiling
        splits, per_cta, fragments = T.meta_var((t.cluster_split_k, t.fragments_owned, t.n // 8))
        thread: T.let = 32 * self.warp_m + self.lane
        first: T.let = (self.rank + self.warp_m) % splits * per_cta
        is_inside: T.let = row < self.writer.C.shape[0]
        owned: T.let = T.min(T.max(fragments - first, 0), per_cta) if is_inside else 0
        self.partials.expect(splits * owned)
        T.ptx.barrier.cluster.wait.aligned()  # The kernel arrived on this barrier at its start.
        if is_inside:
            for i in T.unroll(fragments):
                owner: T.let = (i // per_cta + (splits - 1) * self.warp_m) % splits
                values = T.meta_var(registers(acc.local(), 4 * i, 4))
                self.partials.send(owner, [self.rank, i % per_cta, thread], values)
        self.partials.wait()
        total = mma_accumulator(16, 8)
        for i in T.unroll(per_cta):
            if i < owned:
                messages = [
                    T.vector(*self.partials.message([sender, i, thread]))
                    for sender in range(splits)
                ]
                total.local().vstore([0], sum(messages[1:], messages[0]))
                Epilogue.store(self, total, row, column + 8 * (first + i))
