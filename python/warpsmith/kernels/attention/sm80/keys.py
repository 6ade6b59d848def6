"""The blocks of keys that a tile visits, and their pipelined loads from dense or paged arrays."""

from __future__ import annotations

from collections.abc import Sequence

from warpsmith import T, Tx
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.block_mask import CROSSED, HIDDEN, BlockMask
from warpsmith.kernels.attention.sm80.config import Spec
from warpsmith.kernels.attention.sm80.queries import (
    VECTOR,
    QueryTile,
    column_spans,
    in_head,
    in_vectors,
)
from warpsmith.lang import FastDivisor, SMEMPool
from warpsmith.lang.types import Bool, Buffer, Expr, Int, Region

LINE = 64  # the elements of K or V in a cache line


@T.meta_class
class KeyArrays:
    """K and V as the kernel reads them, and what says which blocks to read. Make it on the host."""

    def __init__(self, spec: Spec, args: AttentionArgs) -> None:
        self.K, self.V = in_vectors(args.K), in_vectors(args.V)
        self.group = FastDivisor(args.group)
        if args.variant.paged:
            self.page_table, self.page_size = args.page_table, FastDivisor(args.K.shape[1])
        self.block_mask = None
        if args.variant.mask_mod is not None:
            self.block_mask = BlockMask(
                args, spec.tile_queries, spec.tiling.tile_n, spec.programmatic
            )


@T.meta_class
class KeyPipeline:
    """Loads K and V in turn, each block of either as one group of cp.async.

    A load starts as soon as a barrier shows that its stage is free, so all stages but the one in
    use are in flight. Keys that no row of the tile sees are not read, and become zeros.
    """

    def __init__(self, spec: Spec, arrays: KeyArrays, pool: SMEMPool, thread: Expr) -> None:
        self.spec, self.arrays, self.thread = spec, arrays, thread
        self.stages, self.tile_n = spec.tiling.stages, spec.tiling.tile_n
        shape = (self.stages, self.tile_n, spec.shared_dim)
        self.Ks, self.Vs = (pool.alloc_mma(shape, spec.dtype) for _ in range(2))
        if spec.variant.paged:
            # Where each key starts in K and in V. Its page is looked up a step earlier, to hide
            # the latency. In the pool, these might alias a copy's destination, and cost a barrier.
            self.starts = T.alloc_shared((2, self.stages + 1, self.tile_n), "int64")
            self.pages = T.alloc_local((self.stages + 1,), "int32")
        self.blocks = T.alloc_local((self.stages + 2,), "int32")  # the current one and the next
        self.step = T.local_scalar("uint32")
        self.end, self.head, self.first_key, self.end_key = (
            T.local_scalar("int32") for _ in range(4)
        )

    @property
    def block(self) -> Expr:
        return T.int32(self.blocks[0])

    @property
    def has_block(self) -> Expr:
        return self.block < self.end

    @property
    def key(self) -> Expr:
        """The first of the current block."""
        return self.block * self.tile_n

    @property
    def stage(self) -> Expr:
        """The one that holds the current block."""
        return self._slot(0, self.stages)

    def is_crossed(self, tile: QueryTile) -> Bool:
        """Whether the mask hides part of the current block."""
        by_band = tile.mask.crosses(tile.first_query, tile.queries, self.key, self.tile_n)
        if self.arrays.block_mask is None:
            return by_band
        return T.Or(by_band, self._state(tile, self.block) == CROSSED)

    @T.inline
    def prefetch(self, tile: QueryTile, first: Int, end: Int) -> None:
        """Asks L2 for the first block of dense arrays, which is safe while they are written."""
        lines = T.meta_var(self.spec.shared_dim // LINE)
        head: T.let = self.arrays.group.divmod(tile.first_head)[0]
        for index in range(self.thread, self.tile_n * lines, 32 * self.spec.tiling.warps):
            key: T.let = first * self.tile_n + index // lines
            if key < T.min(end * self.tile_n, tile.mask.kv_length):
                for X in T.static((self.arrays.K, self.arrays.V)):
                    T.ptx["prefetch.global.L2"](
                        X.ptr_to([tile.batch, head, key, index % lines * LINE])
                    )

    @T.inline
    def start(self, tile: QueryTile, first: Int, end: Int) -> None:
        """Finds the first few of the blocks from `first` to `end`."""
        last_query: T.let = T.min(tile.first_query + tile.queries, tile.mask.q_length) - 1
        self.first_key = T.max(tile.mask.first_key(tile.first_query), 0)
        self.end_key = tile.mask.end_key(last_query)
        self.head = self.arrays.group.divmod(tile.first_head)[0]
        self.step, self.end = 0, end
        self.blocks[0] = self._first_needed(tile, first)
        for ahead in T.static(range(1, self.stages + 2)):
            self.blocks[ahead] = self._first_needed(tile, self.blocks[ahead - 1] + 1)
        if self.spec.variant.paged:
            for ahead in T.static(range(self.stages + 1)):
                self.pages[ahead] = self._page(tile, ahead)

    @T.inline
    def fill(self, tile: QueryTile) -> None:
        """Starts the first loads. The CTA's earlier copies join the first group."""
        if self.spec.variant.paged:
            for ahead in T.static(range(self.stages)):
                self._publish(ahead)
            T.cuda.cta_sync()
        for ahead in T.static(range(self.stages)):
            self._load(tile, self.Ks, self.arrays.K, ahead)
            if ahead < self.stages - 1:
                self._load(tile, self.Vs, self.arrays.V, ahead)

    @T.inline
    def wait_for_k(self, tile: QueryTile) -> None:
        """Waits for the current block of K. Every warp has then finished with the last of V."""
        self._wait()
        self._load(tile, self.Vs, self.arrays.V, self.stages - 1)
        if self.spec.variant.paged:
            self._publish(self.stages)
            self.pages[self.stages] = self._page(tile, self.stages + 1)

    @T.inline
    def wait_for_v(self, tile: QueryTile) -> None:
        """Waits for the current block of V. Every warp has then finished with that of K."""
        self._wait()
        self._load(tile, self.Ks, self.arrays.K, self.stages)

    @T.inline
    def advance(self, tile: QueryTile) -> None:
        self.step += 1
        for ahead in T.static(range(self.stages + 1)):
            self.blocks[ahead] = self.blocks[ahead + 1]
        self.blocks[self.stages + 1] = self._first_needed(tile, self.blocks[self.stages] + 1)

    @T.inline
    def drain(self) -> None:
        """After this no warp uses Q, K or V in shared memory, and no copy is in flight."""
        T.ptx.cp.async_.wait_group(0)
        T.cuda.cta_sync()

    @T.inline
    def _wait(self) -> None:
        T.ptx.cp.async_.wait_group(2 * self.stages - 2)
        T.cuda.cta_sync()

    def _state(self, tile: QueryTile, block: Int) -> Expr:
        assert self.arrays.block_mask is not None
        return self.arrays.block_mask.state(tile.batch, tile.first_head, tile.index, block)

    @T.func
    def _first_needed(self, tile: QueryTile, block: Int) -> Int:
        """The first block from this one on that `mask_mod` does not hide, or one past the end."""
        if self.arrays.block_mask is not None:
            while block < self.end and self._state(tile, block) == HIDDEN:
                block += 1
        return block

    def _slot(self, ahead: int, slots: int) -> Expr:
        return T.int32((self.step + ahead) % slots)

    def _is_seen(self, key: Expr) -> Bool:
        is_early = key < self.first_key if self.spec.variant.window_left else False
        return T.And(T.Not(is_early), key < self.end_key)

    def _own_key(self, ahead: int) -> Expr:
        """The key of a block whose page this thread looks up."""
        return T.int32(self.blocks[ahead]) * self.tile_n + self.thread % self.tile_n

    def _page(self, tile: QueryTile, ahead: int) -> Expr:
        """That of this thread's key, or -1 if no row sees the key."""
        key = self._own_key(ahead)
        index, _ = self.arrays.page_size.divmod(key)
        return T.if_then_else(self._is_seen(key), self.arrays.page_table[tile.batch, index], -1)

    @T.inline
    def _publish(self, ahead: int) -> None:
        if self.thread < self.tile_n:
            slot: T.let = self._slot(ahead, self.stages + 1)
            page, offset = self.pages[ahead], self.arrays.page_size.divmod(self._own_key(ahead))[1]
            exists: T.let = 0 <= page < self.arrays.K.shape[0]
            for i, X in T.static(enumerate((self.arrays.K, self.arrays.V))):
                start: T.let = _vectors_before(X, (page, offset, self.head))
                self.starts[i, slot, self.thread] = T.Select(exists, start, -1)

    @T.inline
    def _load(self, tile: QueryTile, Xs: Buffer, X: Buffer, ahead: int) -> None:
        if self.blocks[ahead] < self.end:
            stage: T.let = self._slot(ahead, self.stages)
            for columns in T.static(column_spans(self.spec)):
                if self.spec.variant.paged:
                    self._load_pages(Xs[stage, :, columns], X, columns, ahead)
                else:
                    self._load_rows(Xs[stage, :, columns], X, columns, ahead, tile)
        T.ptx.cp.async_.commit_group()

    @T.inline
    def _load_pages(self, dst: Region, X: Buffer, columns: slice, ahead: int) -> None:
        slot: T.let = self._slot(ahead, self.stages + 1)
        starts = self.starts.sub[int(X is self.arrays.V), slot]
        # Row r of this view starts r vectors into the array, so it serves for any strides.
        rows: T.let = _vectors_before(X, [extent - 1 for extent in X.shape[:3]]) + 1
        Rows = T.decl_buffer((rows, X.shape[3]), X.dtype, X.data, (VECTOR, 1), layout=None)
        Tx.cta.copy_async(
            dst,
            Rows[:, columns],
            src_rows=lambda i: starts[i],
            mask=lambda i, j: starts[i] >= 0 and in_head(self.spec, columns, j),
            other=0,
        )

    @T.inline
    def _load_rows(
        self, dst: Region, X: Buffer, columns: slice, ahead: int, tile: QueryTile
    ) -> None:
        key: T.let = self.blocks[ahead] * self.tile_n
        row: T.let = tile.sequence.kv_start + key
        Tx.cta.copy_async(
            dst,
            X[tile.sequence.entry, self.head, row : row + self.tile_n, columns],
            mask=lambda i, j: self._is_seen(key + i) and in_head(self.spec, columns, j),
            other=0,
        )


def _vectors_before(X: Buffer, row: Sequence[Int]) -> Int:
    """How far into X a row starts."""
    return sum(index * (stride // VECTOR) for index, stride in zip(row, X.strides, strict=False))
