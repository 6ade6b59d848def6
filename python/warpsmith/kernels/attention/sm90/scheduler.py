"""Which tiles of queries a CTA computes, and which keys they see."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.block_mask import HIDDEN, BlockMask
from warpsmith.kernels.attention.query_blocks import QueryBlocks
from warpsmith.kernels.attention.sm90.tile import Tile, TileQueue
from warpsmith.kernels.attention.sm90.tiling import Tiling
from warpsmith.lang.types import Expr, Int


class TileOrder:
    """Puts the tiles of all heads in one order. Make it on the host.

    The order goes through a group of heads at a time, so that the running CTAs find their keys in
    L2. Causal tiles differ in length, so a group's tiles are sorted by it: falling in the last
    group, rising in the one before, and so on. Packed sequences are ordered one by one.
    """

    def __init__(self, args: AttentionArgs, tiling: Tiling, num_sms: int) -> None:
        self.args, self.blocks = args, QueryBlocks(args, tiling.tile_m)
        self.heads = T.bind(args.Q.shape[1] // tiling.tile_heads)
        self.count = T.bind(self.blocks.count * self.heads)
        self.ctas = T.bind(T.max(T.min(self.count, num_sms), 1))
        if not args.variant.packed:
            self.all_heads = T.bind(args.batches * self.heads)
            self.group = T.bind(self._group(self.all_heads, self.blocks.per_sequence))

    def coordinates(self, position: Int, sequences: Int) -> tuple[Expr, Expr, Expr]:
        """The batch, head and block of queries at a position. The block may not exist."""
        if not self.args.variant.packed:
            head, block = _sorted(position, self.all_heads, self.blocks.per_sequence, self.group)
            return (*_divmod(head, self.heads), block)
        batch = self.blocks.batch_of(_divmod(position, self.heads)[0], sequences)
        first = T.bind(self.blocks.first(batch))
        per_head = T.bind(T.max(self.blocks.first(batch + 1) - first, 1))
        within = T.bind(position - first * self.heads)
        exists = (batch < sequences) & (within >= 0) & (within < per_head * self.heads)
        group = T.bind(self._group(self.heads, per_head))
        head, block = _sorted(T.Select(exists, within, 0), self.heads, per_head, group)
        return batch, head, T.Select(exists, block, self.blocks.count)

    def _group(self, heads: Int, per_head: Int) -> Int:
        if not self.args.variant.bounded_right and self.args.variant.mask_mod is None:
            return 1
        # As few heads as give every CTA two tiles or more.
        groups = T.max(_divmod(heads * per_head, 2 * self.ctas)[0], 1)
        return T.max(_divmod(heads + groups - 1, groups)[0], 1)


def _divmod(x: Int, y: Int) -> tuple[Expr, Expr]:
    """Unsigned, since that makes division cheaper."""
    quotient = T.bind(T.int32(T.uint32(x) // T.uint32(y)))
    return quotient, T.bind(x - quotient * y)


def _sorted(position: Int, heads: Int, per_head: Int, group: Int) -> tuple[Expr, Expr]:
    index, within = _divmod(position, group * per_head)
    step, head = _divmod(within, T.min(group, heads - index * group))
    is_falling = (_divmod(heads - 1, group)[0] - index) & 1 == 0
    return index * group + head, T.Select(is_falling, per_head - 1 - step, step)


@T.meta_class
class TileScheduler:
    """One warp finds this CTA's tiles, and puts them in a queue. Make it on the host.

    Where the host knows the lengths, waves of tiles go to the CTAs forwards and backwards in turn,
    which gives every CTA nearly the same total. Otherwise each CTA claims the next tile from a
    counter when its own work is nearly done.
    """

    def __init__(self, args: AttentionArgs, tiling: Tiling, num_sms: int) -> None:
        self.args, self.tiling = args, tiling
        self.order = TileOrder(args, tiling, num_sms)
        has_mask_mod = args.variant.mask_mod is not None
        self.is_dynamic = args.variant.device_lengths or has_mask_mod
        self.Claimed = T.workspace((1,), "int32", zeroed=True) if self.is_dynamic else None
        self.block_mask = (
            BlockMask(args, tiling.tile_m, tiling.tile_n, programmatic=True)
            if has_mask_mod
            else None
        )

    @T.inline
    def run(self, queue: TileQueue, sequences: Int, cta: Expr, lane: Expr) -> None:
        """Ends with a tile of no blocks."""
        producer = queue.pipeline.producer("warp", fence=False)
        tile = Tile(self.args)
        for field in T.static(tile.fields()):
            T.store(field, 0)
        position, wave = cta, 0
        while position < self.order.count:
            self._describe(tile, *self.order.coordinates(position, sequences), lane)
            if not self.args.variant.packed or tile.query < tile.q_length:
                queue.put(tile, producer, lane)
            wave += 1
            position = self._position(wave, cta, lane)
        tile.blocks = 0
        queue.put(tile, producer, lane)

    @T.func
    def _position(self, wave: Int, cta: Expr, lane: Expr) -> Expr:
        ctas: T.let = self.order.ctas
        if self.Claimed is None:
            return wave * ctas + T.Select(wave & 1 == 0, cta, ctas - 1 - cta)
        claimed = 0
        if lane == 0:
            claimed = T.cuda.atomic_add(self.Claimed.ptr_to([0]), 1)
        return ctas + T.cuda._shfl_sync(-1, claimed, 0)

    @T.inline
    def _describe(self, tile: Tile, batch: Int, head: Int, q_block: Int, lane: Expr) -> None:
        """A tile that sees no key gets block 0, which its mask then hides."""
        tile.batch, tile.head = batch, head * self.tiling.tile_heads
        tile.kv_head = _divmod(tile.head, self.args.group)[0]
        _, tile.q_start, tile.kv_start, mask = self.args.sequence(tile.batch)
        tile.q_length, tile.kv_length = mask.q_length, mask.kv_length
        tile.query = (
            T.min(q_block, T.ceildiv(mask.q_length, self.tiling.tile_m)) * self.tiling.tile_m
        )
        first, end = mask.key_blocks(tile.query, self.tiling.tile_m, self.tiling.tile_n)
        tile.first_block, tile.last_block = first, T.max(end - 1, 0)
        if self.block_mask is None:
            tile.blocks = tile.last_block - first + 1
        else:
            shown = 0
            for start in range(first, end, 32, unroll=False):
                states = self.block_mask.row(tile.batch, tile.head, q_block)
                is_shown = start + lane < end and states[start + lane] != HIDDEN
                shown += T.int32(T.popcount(T.cuda.ballot_sync(-1, is_shown)))
            tile.blocks = T.max(shown, 1)
            if shown == 0:
                tile.last_block = first - 1
