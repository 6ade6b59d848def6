"""The epilogue: from the output accumulators to global memory."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.tile import Tile
from warpsmith.kernels.attention.sm90.tiling import Tiling, shared_columns
from warpsmith.kernels.parts.fragments import registers, warp_rows
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Buffer, Expr, Int


@T.meta_class
class Epilogue:
    """Each warp stores its 16 rows of a tile: by TMA, through shared memory of its own, if it can.

    TMA clips them to the array, but not to a packed sequence.
    """

    def __init__(
        self,
        pool: SMEMPool,
        Out: Buffer,
        Lse: Buffer | None,
        tiling: Tiling,
        consumer: Expr,
        warp: Expr,
    ) -> None:
        self.Out, self.Lse, self.consumer, self.warp = Out, Lse, consumer, warp
        self.tiling = tiling
        shape = tiling.consumers, 4, 16, shared_columns(int(Out.shape[3]))
        if tiling.tma_store:
            self.smem = pool.alloc_mma(shape, Out.dtype)

    @T.inline
    def store(self, O: Buffer, inverse_sum: Buffer, tile: Tile) -> None:
        """Writes `O * inverse_sum` to a tile. Rows that saw no key have an `inverse_sum` of 0."""
        entry, q_start, _, mask = tile.sequence
        head, query = tile.part(self.tiling, self.consumer)
        top: T.let = query + 16 * self.warp
        rounded = T.alloc_cast_frag(O, self.Out.dtype)
        if mask.variant.may_hide_rows:
            Tx.wg.map(rounded, lambda o, x: T.Select(x == 0, 0.0, o * x), O, inverse_sum)
        else:
            Tx.wg.mul(rounded, O, inverse_sum)
        Rows = self.Out.sub[entry, head]
        if not self.tiling.tma_store:
            self._store_registers(rounded, Rows, q_start + top, mask.q_length - top)
        else:
            self._stage(warp_rows(rounded))
            if not mask.variant.packed or top + 16 <= mask.q_length:
                self._store_by_tma(entry, head, q_start + top)
            else:
                self._store_staged(Rows, q_start + top, mask.q_length - top)
        # If the lanes met again only at the top of the loop over tiles, the assembler would take
        # that loop to diverge, and keep no descriptor in uniform registers.
        T.cuda.warp_sync()

    @T.inline
    def store_lse(self, lse: Buffer, tile: Tile) -> None:
        """Writes the log-sum-exp of a warpgroup's rows."""
        assert self.Lse is not None
        entry, q_start, _, mask = tile.sequence
        head, query = tile.part(self.tiling, self.consumer)
        lane = T.lane_id([32])
        for half in T.unroll(2):
            i = query + 16 * self.warp + 8 * half + lane // 4
            if lane % 4 == 0 and i < mask.q_length:
                self.Lse[entry, head, q_start + i] = lse.local()[half]
        T.cuda.warp_sync()

    @T.inline
    def wait(self) -> None:
        """Blocks until TMA has read the previous tile from shared memory."""
        if self.tiling.tma_store:
            T.ptx.cp.async_.bulk.wait_group.read(0)

    @T.inline
    def _stage(self, rows: Buffer) -> None:
        self.wait()
        T.cuda.warp_sync()
        Tx.warp.copy(self.smem[self.consumer, self.warp, :, 0 : rows.shape[1]], rows)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.warp_sync()

    @T.inline
    def _store_by_tma(self, entry: Int, head: Int, row: Int) -> None:
        if T.cuda.elect_sync() != 0:
            box = self.Out[entry, head, row : row + 16, 0 : self.smem.shape[3]]
            Tx.copy_async(box, self.smem[self.consumer, self.warp])
            T.ptx.cp.async_.bulk.commit_group()

    @T.inline
    def _store_staged(self, Rows: Buffer, row: Int, count: Int) -> None:
        vectors = T.meta_var(Rows.shape[1] // 8)
        for index in range(T.lane_id([32]), count * vectors, 32, unroll=False):
            i, j = index // vectors, index % vectors * 8
            vector = T.alloc_local((8,), Rows.dtype)
            Tx.copy(vector, self.smem[self.consumer, self.warp, i, j : j + 8])
            Tx.copy(Rows[row + i, j : j + 8], vector, dispatch="vec_128b")

    @T.inline
    def _store_registers(self, rounded: Buffer, Rows: Buffer, row: Int, count: Int) -> None:
        """The four lanes of a row trade pairs of elements, so that each can store 16 bytes.

        Storing the pairs where they lie, as `Tx.copy` would, costs 6% with a head_dim of 256.
        """
        lane, columns = T.lane_id([32]), T.meta_var(int(Rows.shape[1]))
        pairs = rounded.local().view("uint32")
        for half in T.static(range(2)):
            i = 8 * half + lane // 4
            target: T.let = Rows.ptr_to([T.min(row + i, Rows.shape[0] - 1), lane % 4 * 8])
            for column in T.static(range(0, columns, 32)):
                vector = T.alloc_local((4,), "uint32")
                for k in T.unroll(4):
                    vector[k] = pairs[T.min(column // 4 + 2 * k + half, pairs.shape[0] - 1)]
                _transpose_in_quads(vector, lane)
                T.ptx.st.global_.v4.b32(
                    T.ptr_byte_offset(target, 2 * column, "uint32"),
                    *registers(vector, 0, 4),
                    pred=i < count and column + lane % 4 * 8 < columns,
                )


@T.inline
def _transpose_in_quads(words: Buffer, lane: Expr) -> None:
    """In each four lanes, word k of lane l trades places with word l of lane k."""
    for low, high in T.static([(0, 1), (2, 3), (0, 2), (1, 3)]):
        is_upper = lane & (high - low) != 0
        got = T.cuda._shfl_xor_sync(-1, T.Select(is_upper, words[low], words[high]), high - low)
        words[low] = T.Select(is_upper, got, words[low])
        words[high] = T.Select(is_upper, words[high], got)
