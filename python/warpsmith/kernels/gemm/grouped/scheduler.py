"""One warp finds a cluster's next tile among the groups, and tells the CTA's other warps.

Tiles differ in size, so clusters claim them from a counter as they become free. Besides balancing
the work, that makes tiles that share an operand run at the same time, while it is in L2.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from warpsmith import T
from warpsmith.kernels.gemm.grouped.tiling import ROW_STEP
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.parts.dsmem import DsmemBuffer
from warpsmith.kernels.parts.scalars import materialize
from warpsmith.lang import MBarrier, Pipeline, SMEMPool
from warpsmith.lang.pipeline import Scope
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
        self.tiles_n = materialize(T.ceildiv(groups.n, tiling.m * tiling.cluster_m))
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
    def find(self, index: Expr, rank: Int) -> tuple[Int, ...]:
        """The fields of `Work` for this tile and this CTA of the cluster. `index` never falls."""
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
        column: T.let = (tile_n * t.cluster_m + rank) * t.m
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
    """A pipeline of `Work`, from the scheduler's warp to `readers` others."""

    def __init__(self, pool: SMEMPool, tiling: Tiling, readers: int, leader: Bool) -> None:
        self.tiling = tiling
        self.slots = pool.alloc((2, 8), "int32", align=16)
        self.pipeline = Pipeline(
            pool, 2, full="mbar", empty="mbar", init_empty=readers, leader=leader
        )
        # The next tile is claimed when the loads of this one are about to end.
        self.due = MBarrier(pool, 1, leader=leader)
        self.due.init(1)
        if tiling.cluster_m > 1:
            self.claimed = DsmemBuffer(pool, (1,), 1, 1, leader)
            self.listening = MBarrier(pool, 1, leader=leader)
            self.listening.init(1)

    @T.inline
    def run(
        self, walker: GroupWalker, counter: Buffer, cluster: Expr, clusters: Expr, rank: Int
    ) -> None:
        """The role of the scheduler's warp. `counter` starts as zero."""
        producer = self.pipeline.producer("warp", fence=False)
        index, phase = cluster, 0
        while True:
            work = walker.find(index, rank)
            with producer.acquire() as slot:
                if walker.lane == 0:
                    for i, value in T.static(enumerate(work)):
                        self.slots[slot.index, i] = value
            if work[0] < 0:
                break
            if walker.lane == 0:
                index = clusters + self._claim(counter, rank, phase)
            index = _of_lane(index, 0)
            phase ^= 1

    @T.func
    def _claim(self, counter: Buffer, rank: Int, phase: Expr) -> Expr:
        """The first CTA of a cluster draws a number, and sends it to the second."""
        if self.tiling.cluster_m > 1 and rank == 1:
            T.ptx.fence.acq_rel.cluster()
            self.claimed.expect(1)
            self.listening.arrive(0, remote=0)
            self.due.wait(0, phase)
            self.claimed.wait(phase)
            return T.reinterpret("int32", self.claimed.message([0])[0])
        if self.tiling.cluster_m > 1:
            T.cuda.mbarrier_wait_acquire_cluster(self.listening.ptr_to([0]), phase)
        self.due.wait(0, phase)
        number: T.let = T.cuda.atomic_add(counter.ptr_to([0]), 1)
        if self.tiling.cluster_m > 1:
            self.claimed.send(1, [0], [T.reinterpret("float32", number)])
        return number


@T.meta_class
class Work:
    """A thread's or a warp's current tile: `rows` rows of C from `row` on, from `column` on.

    It is a part of `group`, and sums from `k` to `k_end`. Construct it in the role that reads it.
    """

    def __init__(self, scheduler: GroupScheduler, scope: Scope = "warp") -> None:
        self._slots, self._consumer = scheduler.slots, scheduler.pipeline.consumer(scope)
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
                self._slots[slot.index, i] for i in range(6)
            )
