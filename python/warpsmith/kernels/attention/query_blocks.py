"""A numbering of the blocks of queries in all sequences, for grids and workspaces."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs, clamp
from warpsmith.lang.types import Expr, Int


class QueryBlocks:
    """Gives each block of `tile_m` queries a number below `count`. Make it on the host.

    A packed sequence's numbers start at `its offset // tile_m + its index`, which needs no sum
    over the earlier sequences. So one number after a sequence's last block may be unused.
    """

    def __init__(self, args: AttentionArgs, tile_m: int) -> None:
        self.args, self.tile_m = args, tile_m
        length = args.Q.shape[2]
        if args.variant.packed:
            self.count = T.bind(T.Select(args.batches == 0, 0, length // tile_m + args.batches))
        else:
            self.per_sequence = T.bind(T.ceildiv(length, tile_m))
            self.count = T.bind(args.batches * self.per_sequence)

    def first(self, batch: Int) -> Expr:
        """The number of a sequence's first block."""
        if not self.args.variant.packed:
            return batch * self.per_sequence
        return clamp(self.args.cu_seqlens[0][batch], 0, self.args.Q.shape[2]) // self.tile_m + batch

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
