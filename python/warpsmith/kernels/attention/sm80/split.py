"""Keys that are split over CTAs: who takes which, and the launch that combines their results.

A column is one tile of queries of one pack of heads, in every request. The requests' blocks of
keys are laid end to end, and each of a column's CTAs takes an equal share of that line. So the work
is even whatever the lengths are, and only a request that crosses the end of a share is combined.
"""

from __future__ import annotations

from collections.abc import Callable

from warpsmith import T, Tx
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.sm80.config import TRAILER, Spec
from warpsmith.kernels.attention.sm80.cta import from_first_warp, wait_for_inputs
from warpsmith.kernels.attention.sm80.partials import MergedRow
from warpsmith.kernels.attention.sm80.queries import QueryTile
from warpsmith.lang import FastDivisor
from warpsmith.lang.types import Buffer, Expr, Int

REQUEST_COST = 1  # in blocks. It also gives a request without keys a CTA to write its zeros.
MIN_SHARE = 2
COMBINE_WARPS, COMBINE_PARTS = 4, 9  # Each warp of the second launch loads so many parts at once.


@T.meta_class
class Split:
    """The sizes and workspaces of a call. Make this object on the host."""

    def __init__(self, spec: Spec, args: AttentionArgs, tiles: Expr) -> None:
        self.spec, self.args, self.tiles = spec, args, FastDivisor(tiles)
        self.columns = T.bind(args.heads // spec.pack * tiles)
        self.rows = T.bind(T.min(args.Q.shape[2] * spec.pack, spec.tiling.tile_m))
        longest = self._longest_line()
        most = T.max(spec.resident_ctas // T.max(self.columns, 1), 1)
        self.shares = T.bind(T.min(most, T.ceildiv(longest, MIN_SHARE)))
        # A share's part of a request has the number `share + request`, which no other part has.
        shape = (self.columns, self.rows, self.shares + args.batches, spec.mma_dim + TRAILER)
        self.Partials = T.workspace(shape, "float32")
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
        return QueryTile(self.spec, self.args, request, *self.tiles.divmod(column))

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
        line: T.let = Tx.warp.reduce(ends, "max")
        size: T.let = T.max(T.ceildiv(line, self.shares), MIN_SHARE)
        is_before: T.let = end <= share * size
        lanes_before: T.let = T.int32(T.popcount(T.cuda.ballot_sync(-1, is_before)))
        Tx.warp.select(ends, ends, 0, is_before)
        return size, lanes_before * run, Tx.warp.reduce(ends, "max")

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
            low: T.let = first + T.max(begin - start, 0)
            high: T.let = T.min(end, first + begin + size - start)
            if starts_here or low < high:
                attend(tile, low, high, T.Select(starts_here and high == end, -1, share + request))
                T.cuda.cta_sync()
            if starts_here:
                parts: T.let = (start - begin + T.max(end - first - 1, 0)) // size + 1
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
    def combine(self, Out: Buffer, Lse: Buffer | None) -> None:
        """Launches a warp for each row of each record, or a CTA if requests have many parts."""
        spec, factor = self.spec, self.args.scores.factor
        width = T.meta_var(self.Partials.shape[3])
        team: T.let = T.Select(self.shares > COMBINE_PARTS * self.records, COMBINE_WARPS, 1)
        groups: T.let = T.ceildiv(self.rows * team, COMBINE_WARPS)
        with T.launch("combine"):
            T.launch_options(programmatic=spec.programmatic)
            column, index, group = T.cta_id([self.columns, self.records, groups])
            warp = T.warp_id([COMBINE_WARPS])
            row = group * COMBINE_WARPS + warp if team == 1 else group
            member = 0 if team == 1 else warp
            OfWarps = T.alloc_shared((COMBINE_WARPS - 1, width), "float32", align=16)
            head, query = self._position(column, row)
            if spec.programmatic:
                T.ptx.griddepcontrol.launch_dependents()
                T.ptx.griddepcontrol.wait()
            record = self.record.vload([column, index, 0], "int32x4")
            request, first, parts = record[0], record[1], record[2]
            if parts <= 1:
                return
            exists: T.let = query < Out.shape[2]
            own = MergedRow(spec, factor)
            end: T.let = T.Select(exists, parts, 0)
            for part in range(member * COMBINE_PARTS, end, team * COMBINE_PARTS, unroll=False):
                start: T.let = self.Partials.ptr_to([column, row, first + part, 0])
                own.add(T.decl_buffer((COMBINE_PARTS, width), "float32", start), parts - part)
            if team > 1:
                if warp > 0:
                    own.store_partial(OfWarps.sub[warp - 1])
                T.cuda.cta_sync()
                if warp == 0:
                    own.add(OfWarps, COMBINE_WARPS - 1)
            if member == 0 and exists:
                own.store_result(Out, Lse, (request, head, query))

    def _position(self, column: Expr, row: Expr) -> tuple[Int, Int]:
        pack, tile = self.tiles.divmod(column)
        query, head = divmod(tile * self.spec.tiling.tile_m + row, self.spec.pack)
        return pack * self.spec.pack + head, query
