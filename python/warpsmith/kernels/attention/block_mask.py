"""A first launch that finds the blocks which `mask_mod` hides, crosses or leaves visible."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.mask import Mask
from warpsmith.kernels.attention.query_blocks import QueryBlocks
from warpsmith.lang.types import Buffer, Expr, Int

HIDDEN, CROSSED, VISIBLE = range(3)

_WARPS = 4
_ENOUGH_CTAS = 4096


class BlockMask:
    """What `mask_mod` does to each block of `tile_m` queries and `tile_n` keys.

    Make it on the host, before the launch that reads it. A block that lies outside the band of
    `Mask` is HIDDEN too, but a VISIBLE one may still be crossed by the band. Requests and heads
    share their states if nothing tells them apart. With `programmatic`, the next launch may start
    early, and must wait for this one.
    """

    def __init__(
        self, args: AttentionArgs, tile_m: int, tile_n: int, programmatic: bool = False
    ) -> None:
        self.args, self.tile_m, self.tile_n = args, tile_m, tile_n
        self.blocks = QueryBlocks(args, tile_m)
        assert args.variant.mask_mod is not None
        uses = args.variant.mask_mod.uses
        self.per_batch, self.per_head = uses(0) or args.variant.device_lengths, uses(1)
        rows = self.blocks.count if self.per_batch else self.blocks.per_sequence
        shape = args.heads if self.per_head else 1, rows, T.ceildiv(args.max_kv_length, tile_n)
        self.States = T.workspace(shape, "uint8")
        self._classify_all(programmatic)

    def row(self, batch: Int, head: Int, q_block: Int) -> Buffer:
        """The states of a block of queries. Only those of the sequence's own keys are written."""
        number = T.bind(q_block + self.blocks.first(batch) if self.per_batch else q_block)
        states: Buffer = self.States.sub[T.bind(head) if self.per_head else 0, number]
        return states

    def state(self, batch: Int, head: Int, q_block: Int, k_block: Int) -> Expr:
        """HIDDEN, CROSSED or VISIBLE, for a block that has a query and a key."""
        return T.int32(self.row(batch, head, q_block)[k_block])

    @T.inline
    def _classify_all(self, programmatic: bool) -> None:
        heads, rows, columns = T.meta_var(self.States.shape)
        enough: T.let = T.ceildiv(_ENOUGH_CTAS, T.max(heads * rows, 1))
        parts: T.let = T.min(T.ceildiv(columns, _WARPS), enough)
        with T.launch("block_mask"):
            cta, part = T.cta_id([heads * rows, parts])
            warp, lane = T.warp_id([_WARPS]), T.lane_id([32])
            if programmatic:
                T.ptx.griddepcontrol.launch_dependents()
            number, head = divmod(cta, heads)
            batch = self.blocks.batch_of(number, self.args.count_sequences())
            mask = self.args.sequence(batch).mask
            query = T.max(number - self.blocks.first(batch), 0) * self.tile_m
            first, end = mask.key_blocks(query, self.tile_m, self.tile_n)
            k_blocks = T.ceildiv(mask.kv_length, self.tile_n)
            for block in range(part * _WARPS + warp, k_blocks, parts * _WARPS, unroll=False):
                state = HIDDEN
                if first <= block < end:
                    state = self._classify(mask, batch, head, query, block * self.tile_n, lane)
                if lane == 0:
                    self.States[head, number, block] = T.uint8(state)

    @T.func
    def _classify(self, mask: Mask, batch: Int, head: Int, query: Int, key: Int, lane: Int) -> Expr:
        """One warp tries every pair. Each lane keeps its keys, so their terms are hoisted."""
        last_key: T.let = T.min(key + self.tile_n, mask.kv_length) - 1
        some, every = T.bool(False), T.bool(True)
        for i in range(query, T.min(query + self.tile_m, mask.q_length), unroll=8):
            for offset in T.static(range(0, self.tile_n, 32)):
                allowed = mask.allows(batch, head, i, T.min(key + offset + lane, last_key))
                some |= allowed
                every &= allowed
        return T.int32(T.cuda.any_sync(-1, some) != 0) + T.int32(T.cuda.all_sync(-1, every) != 0)
