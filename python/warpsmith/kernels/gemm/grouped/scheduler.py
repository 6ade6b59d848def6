"""One warp finds a CTA's next tile among the groups, and tells the other warps.

Tiles differ in size, so CTAs claim them from a counter as they become free. Besides balancing the
work, that makes tiles that share an operand run at the same time, while it is in L2.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.kernels.gemm.grouped.tiling import ROW_STEP
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.lang import MBarrier, Pipeline, SMEMPool
from warpsmith.lang.pipeline import Scope
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Bool, Buffer, Expr, Int

ALL_LANES = 0xFFFFFFFF


class Groups(NamedTuple):
    """The groups of a GEMM of m x n x k. They divide m or, if they are `along_k`, k."""

    offsets: Buffer
    m: Expr
    n: Expr
    k: Expr
    along_k: bool


@T.meta_class
class GroupWalker:
    """Numbers the tiles of all groups in turn. Each lane of a warp holds one of 32 groups.

    An offset counts as no less than those before it, and no more than the extent that they divide.
    The rows after the last offset are one more group, with an empty range of k.
    """

    def __init__(self, groups: Groups, tiling: Tiling, lane: Expr) -> None:
        self.groups, self.tiling, self.lane = groups, tiling, lane
        self.tiles_n = materialize(T.ceildiv(groups.n, tiling.m))
        self.group = materialize(lane - 32)
        self.start, self.end, self.first_tile, self.end_tile = (
            materialize(T.int32(0)) for _ in range(4)
        )

    @T.inline
    def _advance(self) -> None:
        """Goes on to the next 32 groups."""
        g, offsets = self.groups, self.groups.offsets
        extent: T.let = g.k if g.along_k else g.m
        before: T.let = _of_lane(self.end, 31)
        self.group += 32
        offset: T.let = offsets[self.group] if self.group < offsets.shape[0] else extent
        self.end = self._scan(T.max, T.int32(T.max(T.min(offset, extent), before)))
        previous: T.let = _of_lane(self.end, (self.lane - 1) % 32)
        self.start = before if self.lane == 0 else previous
        if g.along_k:
            rows: T.let = g.m if self.group < offsets.shape[0] else 0
        else:
            rows: T.let = self.end - self.start
        tiles: T.let = T.ceildiv(rows, self.tiling.n) * self.tiles_n
        self.end_tile = _of_lane(self.end_tile, 31) + self._scan(lambda x, y: x + y, tiles)
        self.first_tile = self.end_tile - tiles

    def _scan(self, combine: Callable[[Expr, Expr], Expr], value: Expr) -> Expr:
        for distance in 1, 2, 4, 8, 16:
            lower = materialize(_of_lane(value, (self.lane - distance) % 32))
            value = materialize(T.Select(self.lane < distance, value, combine(value, lower)))
        return value

    @T.func
    def find(self, index: Expr) -> tuple[Int, ...]:
        """The fields of `Work` for the tile of this number, which must not be below the last."""
        g, t, count = self.groups, self.tiling, self.groups.offsets.shape[0]
        while _of_lane(self.end_tile, 31) <= index and self.group - self.lane + 31 < count:
            self._advance()
        holder: T.let = T.int32(T.popcount(T.cuda.ballot_sync(ALL_LANES, self.end_tile <= index)))
        if holder == 32:
            return -1, 0, 0, 0, 0, 0
        group, start, end, first_tile = (
            _of_lane(self.group, holder),
            _of_lane(self.start, holder),
            _of_lane(self.end, holder),
            _of_lane(self.first_tile, holder),
        )
        tiles_m: T.let = T.ceildiv(g.m if g.along_k else end - start, t.n)
        tile_m, tile_n = _raster(index - first_tile, tiles_m, self.tiles_n, t.raster_group)
        column: T.let = tile_n * t.m
        if g.along_k:
            return group, tile_m * t.n, T.min(g.m - tile_m * t.n, t.n), column, start, end
        # A group's tiles are as equal as steps of the MMA's width allow.
        steps, longer = divmod(T.ceildiv(end - start, ROW_STEP), tiles_m)
        row: T.let = start + (tile_m * steps + T.min(tile_m, longer)) * ROW_STEP
        rows: T.let = T.min((steps + T.int32(tile_m < longer)) * ROW_STEP, end - row)
        return group, row, rows, column, 0, g.k if group < count else 0


def _of_lane(value: Expr, lane: Int) -> Expr:
    shuffled: Expr = T.cuda.__shfl_sync(ALL_LANES, value, lane, 32)
    return shuffled


def _raster(index: Expr, tiles_m: Expr, tiles_n: Expr, height: int) -> tuple[Expr, Expr]:
    """Goes down each column of `height` rows of tiles, and then through the next such rows."""
    band, within = divmod(T.uint32(index), T.uint32(height * tiles_n))
    top = T.int32(band) * height
    column, row = divmod(within, T.uint32(T.min(tiles_m - top, height)))
    return top + T.int32(row), T.int32(column)


@T.meta_class
class GroupScheduler:
    """A pipeline of `Work`, from the scheduler's warp to `readers` others.

    With `a_rows`, a tile comes with its rows' indices. A warp that copied by cp.async and also read
    those from global memory would wait for each copy, since L1 answers in order.
    """

    def __init__(
        self, pool: SMEMPool, tiling: Tiling, a_rows: Buffer | None, readers: int, leader: Bool
    ) -> None:
        self.a_rows, self.slots = a_rows, pool.alloc((2, 8), "int32", align=16)
        if a_rows is not None:
            self.indices = pool.alloc((2, tiling.n), "int32")
        self.pipeline = Pipeline(
            pool, 2, full="mbar", empty="mbar", init_empty=readers, leader=leader
        )
        self.due = MBarrier(pool, 1, leader=leader)  # An arrival asks for the next tile.
        self.due.init(1)

    @T.inline
    def run(self, walker: GroupWalker, counter: Buffer | None, cta: Expr, ctas: int) -> None:
        """The role of the scheduler's warp. `counter` starts as zero; without it, CTAs rotate."""
        producer = self.pipeline.producer("warp", fence=False)
        index, phase = cta, 0
        while True:
            work = walker.find(index)
            with producer.acquire() as slot:
                if walker.lane == 0:
                    for i, value in T.static(enumerate(work)):
                        self.slots[slot.index, i] = value
                if self.a_rows is not None:
                    self._stage_indices(slot.index, work[1], work[2])
            if work[0] < 0:
                break
            self.due.wait(0, phase)
            phase ^= 1
            if counter is None:
                index += ctas
            elif walker.lane == 0:
                index = ctas + T.cuda.atomic_add(counter.ptr_to([0]), 1)
            index = _of_lane(index, 0)

    def _stage_indices(self, slot: Int, row: Int, rows: Int) -> None:
        """What is no row of the tile, or no int32, gets an index that lies outside A."""
        assert self.a_rows is not None
        wide = Tx.warp.alloc(self.indices.shape[1:], self.a_rows.dtype)
        span = slice(row, row + wide.shape[0])
        Tx.warp.copy(
            wide, self.a_rows[span], mask=lambda i: i < rows, other=-1, assume_uniform=True
        )
        Tx.warp.map(self.indices.sub[slot], lambda x: T.max(T.min(x, 2**31 - 1), -1), wide)


@T.meta_class
class Work:
    """A thread's or a warp's current tile: `rows` rows of C from `row` on, from `column` on.

    It is a part of `group`, and sums from `k` to `k_end`. Construct it in the role that reads it.
    """

    def __init__(
        self, scheduler: GroupScheduler, scope: Scope = "warp", gathers: bool = False
    ) -> None:
        self._scheduler = scheduler
        # A warp that `gathers` reads the indices for as long as the tile lasts.
        self._consumer = scheduler.pipeline.consumer(scope, lag=int(gathers))
        self.group, self.row, self.rows, self.column, self.k, self.k_end = (
            T.local_scalar("int32") for _ in range(6)
        )
        self.next_tile()

    def valid(self) -> Bool:
        """Whether there is a tile left."""
        return self.group >= 0

    def next_tile(self) -> None:
        """Waits for the scheduler to name the next tile."""
        with self._consumer.acquire() as slot:
            self.group, self.row, self.rows, self.column, self.k, self.k_end = (
                self._scheduler.slots[slot.index, i] for i in range(6)
            )

    def source_row(self, i: Int) -> Int:
        """The row of A that the tile's row `i` comes from."""
        if self._scheduler.a_rows is None:
            return self.row + i
        index: Expr = self._scheduler.indices[self._consumer.held, i]
        return index
