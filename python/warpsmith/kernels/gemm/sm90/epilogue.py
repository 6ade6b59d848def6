"""The epilogues, which take a CTA's accumulators to C. Each warp handles its own 16 rows."""

from __future__ import annotations

from collections.abc import Callable

from warpsmith import T, Tx
from warpsmith.builder.primitives import Tile
from warpsmith.kernels.gemm.sm90.bias import SharedBias
from warpsmith.kernels.gemm.sm90.tiling import USABLE_BYTES, Tiling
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

    def prefetch(self, row: Int, column: Int) -> None:
        """Called before the mainloop of the tile that has this corner."""
        self.writer.prefetch(row, column, 32 * self.warp_m + self.lane)

    def store(self, acc: Buffer, row: Int, column: Int, is_last: bool = True) -> None:
        """Takes a warp's finished rows, which belong at (row, column), and frees `acc`."""
        self.writer.apply(acc, row, column)
        self.writer.store(acc, row, column)

    def during_mainloop(self, k_tile: Int, k_tiles: Int) -> None:
        """Called for each K-tile of the next tile, while its MMAs are in flight."""

    def finish(self) -> None:
        """Called after the CTA's last tile."""


@T.inline
def _for_pieces(
    do: Callable[[Int, int], None], width: int, size: int, first: Int, end: Int
) -> None:
    """Cuts `width` columns into pieces of `size`, and calls `do(start, columns)` for a range."""
    whole, rest = T.meta_var(divmod(width, size))
    if whole > 0:
        for piece in T.unroll(whole):
            if first <= piece < end:
                do(piece * size, size)
    if rest > 0 and first <= whole < end:
        do(whole * size, rest)


class TmaEpilogue(Epilogue):
    """Stores a 16-bit C by TMA, through shared memory, in boxes of 64 columns.

    With `tiling.overlap_epilogue` the tensor cores wait only while the tile is rounded to 16 bits.
    It then stays in registers, and is stored a box at a time during the next tile's first K-tiles.
    If there is a function to apply, which takes far longer, the tile stays as float32, and the
    function too runs during those K-tiles. The boxes for which no registers are left go at once.
    """

    WARPS = 1  # that fill a box together
    STEP = 32  # columns that the function is applied to during one K-tile

    def __init__(
        self, pool: SMEMPool, writer: TileWriter, tiling: Tiling, warp_m: Expr, lane: Expr
    ) -> None:
        super().__init__(writer, tiling, warp_m, lane)
        rows, dtype, n = 16 * self.WARPS, writer.C.dtype, tiling.n
        slots = 64 * tiling.consumers // rows * tiling.epilogue_stages
        self.smem = pool.alloc_mma((slots, rows, 64), dtype)
        self.defers = tiling.overlap_epilogue and writer.fusion.function is not None
        self.first_held = tiling.columns_not_held if self.defers else 0
        self.held = mma_accumulator(16, n - self.first_held, "float32" if self.defers else dtype)
        self.function_steps = ceildiv(n - self.first_held, self.STEP) if self.defers else 0
        self.steps = self.function_steps + ceildiv(n - self.first_held, 64)
        # Where in C the tile belongs. The row is -1 until there is one.
        self.row, self.column = T.local_scalar("int32"), T.local_scalar("int32")
        self.row = -1
        self.bias: SharedBias | None = None
        has_room = (
            not tiling.loads_scales and pool.offset + 4 * tiling.consumers * n <= USABLE_BYTES
        )
        if writer.fusion.bias is not None and not tiling.swap_ab and has_room:
            self.bias = SharedBias(pool, writer, tiling, 32 * warp_m + lane)

    def prefetch(self, row: Int, column: Int) -> None:
        super().prefetch(row, column)
        if self.bias is not None:
            self.bias.fetch(column)

    def store(self, acc: Buffer, row: Int, column: Int, is_last: bool = True) -> None:
        self.row, self.column = row, column
        if self.bias is not None:
            self.bias.publish()
        waits, n = self.tiling.overlap_epilogue and is_last, self.tiling.n
        if self.defers:
            now = self.first_held if waits else n
            if now > 0:
                self._apply(acc[:, :now], 0)
                self._store_boxes(acc, 0, now, 0, n)
            if waits:
                Tx.warp.cast(self.held, acc[:, now:])
        else:
            self._apply(acc, 0)
            Tx.warp.cast(self.held, acc)
            if not waits:
                self._take_steps(0, self.steps)

    @T.inline
    def during_mainloop(self, k_tile: Int, k_tiles: Int) -> None:
        if self.tiling.overlap_epilogue:
            # The two warpgroups take turns, so that one of them keeps the tensor cores at work.
            turn: T.let = k_tile + 1 - self.warp_m // 4
            first: T.let = turn // 2
            end: T.let = (turn + 1) // 2 if k_tile + 1 < k_tiles else self.steps
            if first < T.min(end, self.steps) and self.row >= 0:
                # Without this the compiler takes every address out of the loop, and spills them.
                if self.defers:
                    T.cuda.wgmma.noop_barrier(self.row)
                    T.cuda.wgmma.noop_barrier(self.column)
                self._take_steps(first, end)

    @T.inline
    def finish(self) -> None:
        if self.tiling.overlap_epilogue and self.row >= 0:
            self._take_steps(0, self.steps)
        # Shared memory must outlive the stores that read it.
        T.ptx.cp.async_.bulk.wait_group.read(0)

    def _apply(self, part: Tile, x: Int) -> None:
        """Finishes some of the tile's columns, which start at its column `x`."""
        shared = self.bias
        bias = None if shared is None else lambda i, j: shared.at(x + j)
        self.writer.apply(part, self.row, self.column + x, bias)

    def _take_steps(self, first: Int, end: Int) -> None:
        """Does a range of the steps that take the held columns to C."""
        left, width, skip = self.first_held, self.held.shape[1], self.function_steps

        def apply(x: Int, columns: int) -> None:
            self._apply(self.held[:, x : x + columns], left + x)

        if self.defers:
            _for_pieces(apply, width, self.STEP, first, end)
        self._store_boxes(self.held, left, width, first - skip, end - skip)

    def _store_boxes(self, tile: Buffer, left: int, width: int, first: Int, end: Int) -> None:
        """Stores a range of the boxes of `tile[:, :width]`, which starts in the column `left`."""

        def store(x: Int, columns: int) -> None:
            box = tile[:, x : x + columns]
            if tile.dtype != self.smem.dtype:
                box, exact = mma_accumulator(16, columns, self.smem.dtype), box
                Tx.warp.cast(box, exact)
            self._store_box(box, (left + x) // 64, columns)

        _for_pieces(store, width, 64, first, end)

    @T.inline
    def _store_box(self, values: Tile, box: Int, width: int) -> None:
        stages = T.meta_var(self.tiling.epilogue_stages)
        if box == 0:
            T.ptx.cp.async_.bulk.wait_group.read(0)
        elif box >= stages:
            T.ptx.cp.async_.bulk.wait_group.read(stages - 1)
        self._sync()
        slot: T.let = self.warp_m // self.WARPS * stages + box % stages
        Tx.warp.copy(self._staging(slot, width), values)
        T.ptx["fence.proxy.async.shared::cta"]()
        self._sync()
        if self.warp_m % self.WARPS == 0 and self.lane == 0:
            Tx.copy_async(*self._box(slot, self.column + 64 * box, width), dispatch="tma_explicit")
            T.ptx.cp.async_.bulk.commit_group()

    def _sync(self) -> None:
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
        return self.writer.region(self.row, 16, column, width), self._staging(slot, width)


class SwappedTmaEpilogue(TmaEpilogue):
    """The same for a tile of C.T. A warpgroup's 64 rows then make one swizzle row of a box of C."""

    WARPS = 4

    def _sync(self) -> None:
        T.evaluate(T.cuda.warpgroup_sync(1 + self.warp_m // 4))

    def _staging(self, slot: Int, width: int) -> Region:
        top = self.warp_m % 4 * 16
        region: Region = transposed(self.smem)[slot, top : top + 16, :width]
        return region

    def _box(self, slot: Int, column: Int, width: int) -> tuple[Region, Region]:
        return self.writer.region(self.row, 64, column, width), self.smem[slot, :width]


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
        shape = tiling.cluster_split_k - 1, tiling.fragments_owned, threads
        self.partials = DsmemBuffer(pool, shape, 4, threads, leader)

    @T.inline
    def store(self, acc: Buffer, row: Int, column: Int, is_last: bool = True) -> None:
        t = self.tiling
        splits, per_cta, fragments = T.meta_var((t.cluster_split_k, t.fragments_owned, t.n // 8))
        thread: T.let = 32 * self.warp_m + self.lane
        mine: T.let = (self.rank + self.warp_m) % splits
        is_inside: T.let = row < self.writer.C.shape[-2]
        owned: T.let = T.min(T.max(fragments - mine * per_cta, 0), per_cta) if is_inside else 0
        self.partials.expect((splits - 1) * owned)
        total = mma_accumulator(16, 8 * per_cta)
        values, kept = acc.local(), total.local()
        Tx.warp.zero(total)
        T.ptx.barrier.cluster.wait.aligned()  # The kernel arrived on this barrier at its start.
        for part in T.unroll(splits):
            distance: T.let = (part + splits - mine) % splits  # in ranks, to the part's owner
            if distance == 0:
                for i in T.unroll(4 * per_cta):
                    if 4 * part * per_cta + i < 4 * fragments:
                        kept[i] = values[4 * part * per_cta + i]
            elif is_inside:
                for i in T.unroll(per_cta):
                    if part * per_cta + i < fragments:
                        self.partials.send(
                            (self.rank + distance) % splits,
                            [distance - 1, i, thread],
                            registers(values, 4 * (part * per_cta + i), 4),
                        )
        self.partials.wait()
        if owned > 0:
            for i in T.unroll(per_cta):
                if fragments % splits == 0 or i < owned:
                    messages = [
                        T.vector(*self.partials.message([sender, i, thread]))
                        for sender in range(splits - 1)
                    ]
                    kept.vstore([4 * i], sum(messages, kept.vload([4 * i], "float32x4")))
            self.writer.apply(total, row, column + 8 * mine * per_cta)
            self.writer.store(total, row, column + 8 * mine * per_cta, 8 * owned)
