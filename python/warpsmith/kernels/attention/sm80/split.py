"""Keys that are split over CTAs: who takes which, and the launch that combines their results.

A column is one tile of queries of one pack of heads, in every request. The requests' blocks of
keys are laid end to end, and each of a column's CTAs takes an equal share of that line. So the work
is even whatever the lengths are, and only a request that crosses the end of a share is combined.
"""

from __future__ import annotations

from collections.abc import Callable

from warpsmith import T, Tx
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.sm80.accumulator import (
    Accumulator,
    log_sum_exp,
    reciprocal,
    weight,
)
from warpsmith.kernels.attention.sm80.config import Spec, padded
from warpsmith.kernels.attention.sm80.cta import from_first_warp, wait_for_inputs
from warpsmith.kernels.attention.sm80.queries import QueryTile
from warpsmith.lang.types import Buffer, Expr, Int

REQUEST_COST = 1  # in blocks. It also gives a request without keys a CTA to write its zeros.
MIN_SHARE = 2
COMBINE_PARTS, COMBINE_COLUMNS = 36, 32  # what a warp of the second launch loads at a time


@T.meta_class
class Split:
    """The sizes and workspaces of a call. Make this object on the host."""

    def __init__(self, spec: Spec, args: AttentionArgs, tiles: Expr) -> None:
        self.spec, self.args, self.tiles = spec, args, tiles
        self.columns = T.bind(args.heads // spec.pack * tiles)
        self.rows = T.bind(T.min(args.Q.shape[2] * spec.pack, spec.tiling.tile_m))
        longest = self._longest_line()
        most = T.max(spec.split_ctas // T.max(self.columns, 1), 1)
        self.shares = T.bind(T.min(most, T.ceildiv(longest, MIN_SHARE)))
        # A share's part of a request has the number `share + request`, which no other part has.
        shape = (self.columns, self.shares + args.batches, self.rows)
        self.O = T.workspace((*shape, padded(spec.head_dim, COMBINE_COLUMNS)), "float32")
        self.peak, self.total = (T.workspace((*shape, 1), "float32") for _ in range(2))
        # For the second launch: a request, its first part, and how many it has. There is a record
        # for each request or, if that takes fewer, for the last one that starts in each share.
        self.records = T.bind(T.min(args.batches, self.shares))
        self.record = T.workspace((self.columns, self.records, 4), "int32")

    @T.func
    def _longest_line(self) -> Int:
        cost: T.let = T.ceildiv(self.args.max_kv_length, self.spec.tiling.tile_n) + REQUEST_COST
        assert T.int64(cost) * self.args.batches <= 2**30, (
            "a batch has at most 2**30 blocks of keys"
        )
        return cost * self.args.batches

    def _tile(self, column: Expr, request: Int) -> QueryTile:
        return QueryTile(self.spec, self.args, request, column // self.tiles, column % self.tiles)

    def _cost(self, column: Expr, request: Int) -> Expr:
        first, end = self._tile(column, request).key_blocks()
        return end - first + REQUEST_COST

    @T.func
    def _locate(self, column: Expr, share: Expr, lane: Expr) -> tuple[Expr, Expr, Expr]:
        """A share's size, and a request at or shortly before this share, with where it starts."""
        batches = self.args.batches
        run: T.let = T.ceildiv(batches, 32)
        own = 0
        for request in range(lane * run, T.min(lane * run + run, batches), unroll=4):
            own += self._cost(column, request)
        ends = Tx.warp.alloc((32,), "int32")
        Tx.warp.fill(ends, own)
        Tx.warp.cumsum(ends, ends)
        end: T.let = ends.local()[0]
        line: T.let = T.cuda.warp_max(end)
        size: T.let = T.max(T.ceildiv(line, self.shares), MIN_SHARE)
        is_before: T.let = end <= share * size
        lanes_before: T.let = T.int32(T.popcount(T.cuda.ballot_sync(-1, is_before)))
        return size, lanes_before * run, T.cuda.warp_max(T.Select(is_before, end, 0))

    @T.inline
    def run(
        self,
        column: Expr,
        share: Expr,
        thread: Expr,
        message: Buffer,
        attend: Callable[[QueryTile, Int, Int, Expr], None],
    ) -> None:
        """Calls `attend(tile, first_block, end_block, part)`. A whole request is the part -1."""
        size, request, start = from_first_warp(
            lambda: self._locate(column, share, thread), message, thread
        )
        begin: T.let = share * size
        by_share: T.let = self.args.batches > self.shares
        record = T.vector(0, 0, 0, 0)
        while request < self.args.batches and start < begin + size:
            tile = self._tile(column, request)
            first, end = tile.key_blocks()
            starts_here: T.let = start >= begin
            parts: T.let = (start + T.max(end - first - 1, 0)) // size - start // size + 1
            low: T.let = first + T.max(begin - start, 0)
            high: T.let = T.min(end, first + begin + size - start)
            if starts_here or low < high:
                attend(tile, low, high, T.Select(parts > 1, share + request, -1))
                T.cuda.cta_sync()
            if starts_here:
                record = T.vector(request, share + request, parts, 0)
                if thread == 0 and not by_share:
                    self.record.vstore([column, request, 0], record)
            start += end - first + REQUEST_COST
            request += 1
        if by_share:
            wait_for_inputs(self.spec)
            if thread == 0:
                self.record.vstore([column, share, 0], record)

    @T.inline
    def store(self, acc: Accumulator, column: Expr, part: Expr) -> None:
        """Leaves a warp's sums for the second launch."""
        rows = [(self.peak, slice(0, 1), acc.peak), (self.total, slice(0, 1), acc.total)]
        for X, columns, x in T.static([(self.O, *block) for block in acc.O] + rows):
            Tx.warp.copy(
                X[column, part, acc.top : acc.top + acc.rows, columns],
                x,
                mask=lambda i, j: acc.top + i < self.rows,
            )

    @T.inline
    def combine(self, Out: Buffer, Lse: Buffer | None) -> None:
        """Launches a CTA for each row of each record, whose warps divide the row's columns."""
        spec = self.spec
        with T.launch("combine"):
            T.launch_options(programmatic=spec.programmatic)
            column, index, row = T.cta_id([self.columns, self.records, self.rows])
            warp = T.warp_id([-(-spec.head_dim // COMBINE_COLUMNS)])
            lane = T.lane_id([32])
            if spec.programmatic:
                T.ptx.griddepcontrol.launch_dependents()
                T.ptx.griddepcontrol.wait()
            record = self.record.vload([column, index, 0], "int32x4")
            request, first, parts = record[0], record[1], record[2]
            head, query = T.meta_var(self._position(column, row))
            if parts <= 1 or query >= Out.shape[2]:
                return
            left: T.let = warp * COMBINE_COLUMNS
            sums = Tx.warp.alloc((COMBINE_COLUMNS,), "float32")
            peak, total = self._sum_parts(sums, (column, row, left), first, parts)
            result = Tx.warp.alloc((COMBINE_COLUMNS,), spec.dtype)
            Tx.warp.mul(result, sums, reciprocal(total))
            Tx.warp.copy(
                Out[request, head, query, left : left + COMBINE_COLUMNS], result, mask="bounds"
            )
            if Lse is not None and warp == 0 and lane == 0:
                Lse[request, head, query] = log_sum_exp(peak, total, self.args.scores.factor)

    def _position(self, column: Expr, row: Expr) -> tuple[Int, Int]:
        query, head = divmod(column % self.tiles * self.spec.tiling.tile_m + row, self.spec.pack)
        return column // self.tiles * self.spec.pack + head, query

    @T.func
    def _sum_parts(
        self, sums: Buffer, at: tuple[Expr, Expr, Expr], first: Expr, parts: Expr
    ) -> tuple[Expr, Expr]:
        """Sums a warp's columns of a row over its parts. Gives the row's peak and total."""
        column, row, left = at
        factor = self.args.scores.factor
        O = Tx.warp.alloc((COMBINE_PARTS, COMBINE_COLUMNS), "float32")
        peaks, totals = [Tx.warp.alloc((COMBINE_PARTS, 1), "float32") for _ in range(2)]
        peak, total = T.min_value("float32"), T.float32(0)
        Tx.warp.zero(sums)
        for done in range(0, parts, COMBINE_PARTS, unroll=False):
            some = slice(first + done, first + done + COMBINE_PARTS)
            exists = T.meta_var(lambda i, j: done + i < parts)  # noqa: B023
            columns = slice(left, left + COMBINE_COLUMNS)
            Tx.warp.copy(O, self.O[column, some, row, columns], mask=exists, other=0)
            Tx.warp.copy(peaks, self.peak[column, some, row], mask=exists, other=peak)
            Tx.warp.copy(totals, self.total[column, some, row], mask=exists, other=0)
            new_peak: T.let = T.max(peak, Tx.warp.reduce(peaks, "max"))
            decay: T.let = weight(peak, new_peak, factor)
            Tx.warp.map(peaks, weight, peaks, new_peak, factor)
            Tx.warp.mul(totals, totals, peaks)
            Tx.warp.mul(O, O, peaks)
            Tx.warp.mul(sums, sums, decay)
            Tx.warp.sum(sums, O, axes=0, accum=True)
            peak, total = new_peak, total * decay + Tx.warp.reduce(totals, "sum")
        return peak, total
