"""A numbering of the blocks of queries in all sequences, for grids and workspaces."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs, Sequence, clamp
from warpsmith.lang.types import Expr, Int


class QueryBlocks:
    """Gives each block of `tile_m` queries a number below `count`. Make it on the host.

    A packed sequence's numbers start at `its offset // tile_m + its index`, which needs no sum
    over the earlier sequences. So one number after a sequence's last block may be unused.
    """

    _side = 0  # which of the two arrays of offsets

    def __init__(self, args: AttentionArgs, tile_m: int) -> None:
        self.args, self.tile_m = args, tile_m
        length = self._length = (args.Q, args.K)[self._side].shape[2]
        if args.variant.packed:
            self.count = T.bind(T.Select(args.batches == 0, 0, length // tile_m + args.batches))
        else:
            self.per_sequence = T.bind(T.ceildiv(length, tile_m))
            self.count = T.bind(args.batches * self.per_sequence)

    def first(self, batch: Int) -> Expr:
        """The number of a sequence's first block."""
        if not self.args.variant.packed:
            return batch * self.per_sequence
        offset = self.args.cu_seqlens[self._side][batch]
        return clamp(offset, 0, self._length) // self.tile_m + batch

    @T.func
    def batch_of(self, number: Int, sequences: Int) -> Expr:
        """The last of `sequences` whose `first` is at most `number`, or else sequence 0."""
        if not self.args.variant.packed:
            return number // self.per_sequence
        low, high = T.int32(0), sequences
        while high - low > 1:
            middle = low + (high - low) // 2
            if self.first(middle) <= number:
                low = middle
            else:
                high = middle
        return low

    def locate(self, number: Int, sequences: Int) -> tuple[Expr, Sequence, Expr]:
        """A block's request, and its first row within that. An unused block is past the end."""
        batch = self.batch_of(number, sequences)
        row = (number - self.first(batch)) * self.tile_m
        if self.args.variant.packed:
            row = T.Select(T.And(row >= 0, sequences > 0), row, self._length)
        return batch, self.args.sequence(batch), T.bind(row)

    def rows_of(self, number: Int, sequences: Int) -> tuple[Int, Expr, Expr]:
        """A block's entry and first row in the arrays, and how many rows its request has left."""
        _, (entry, *starts, mask), row = self.locate(number, sequences)
        lengths = mask.q_length, mask.kv_length
        length = lengths[self._side] if self.args.variant.packed else self._length
        return entry, T.bind(starts[self._side] + row), T.bind(length - row)


class KeyBlocks(QueryBlocks):
    """The same numbering, for blocks of keys."""

    _side = 1
