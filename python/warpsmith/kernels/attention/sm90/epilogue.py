"""The epilogue: from the output accumulators to global memory."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.attention.sm90.tile import Tile
from warpsmith.kernels.attention.sm90.tiling import Tiling, shared_columns
from warpsmith.kernels.parts.fragments import warp_rows
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Buffer, Expr, Int


@T.meta_class
class Epilogue:
    """Each warp stores its 16 rows of a tile: by TMA, through shared memory of its own, if it can.

    TMA clips them to the array, but not to a packed sequence. `warp_m` numbers the consumer warps.
    """

    def __init__(
        self, pool: SMEMPool, Out: Buffer, Lse: Buffer | None, tiling: Tiling, warp_m: Expr
    ) -> None:
        self.Out, self.Lse, self.warp_m = Out, Lse, warp_m
        self.tiling = tiling
        shape = (
            4 * tiling.consumers,
            16,
            shared_columns(int(Out.shape[3]), tiling.knob("columns", 32)),
        )
        if tiling.tma_store:
            self.smem = pool.alloc_mma(shape, Out.dtype)

    @T.inline
    def store(self, O: Buffer, inverse_sum: Buffer, tile: Tile) -> None:
        """Writes `O * inverse_sum` to a tile. Rows that saw no key have an `inverse_sum` of 0."""
        entry, q_start, _, mask = tile.sequence
        top: T.let = tile.query + 16 * self.warp_m
        rounded = T.alloc_cast_frag(O, self.Out.dtype)
        if mask.variant.may_hide_rows:
            Tx.wg.map(rounded, lambda o, x: T.Select(x == 0, 0.0, o * x), O, inverse_sum)
        else:
            Tx.wg.mul(rounded, O, inverse_sum)
        Rows = self.Out.sub[entry, tile.head]
        if not self.tiling.tma_store:
            self._store_registers(rounded, Rows, q_start + top, mask.q_length - top)
        else:
            self._stage(warp_rows(rounded))
            if not mask.variant.packed or top + 16 <= mask.q_length:
                self._store_by_tma(entry, tile.head, q_start + top)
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
        lane = T.lane_id([32])
        for half in T.unroll(2):
            i = tile.query + 16 * self.warp_m + 8 * half + lane // 4
            if lane % 4 == 0 and i < mask.q_length:
                self.Lse[entry, tile.head, q_start + i] = lse.local()[half]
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
        Tx.warp.copy(self.smem[self.warp_m, :, 0 : rows.shape[1]], rows)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.warp_sync()

    @T.inline
    def _store_by_tma(self, entry: Int, head: Int, row: Int) -> None:
        if T.cuda.elect_sync() != 0:
            box = self.Out[entry, head, row : row + 16, 0 : self.smem.shape[2]]
            Tx.copy_async(box, self.smem[self.warp_m])
            T.ptx.cp.async_.bulk.commit_group()

    @T.inline
    def _store_staged(self, Rows: Buffer, row: Int, count: Int) -> None:
        vectors = T.meta_var(Rows.shape[1] // 8)
        for index in range(T.lane_id([32]), count * vectors, 32, unroll=False):
            i, j = index // vectors, index % vectors * 8
            vector = T.alloc_local((8,), Rows.dtype)
            Tx.copy(vector, self.smem[self.warp_m, i, j : j + 8])
            Tx.copy(Rows[row + i, j : j + 8], vector, dispatch="vec_128b")

    @T.inline
    def _store_registers(self, rounded: Buffer, Rows: Buffer, row: Int, count: Int) -> None:
        """A masked `Tx.copy` would test each address, which spills registers."""
        lane = T.lane_id([32])
        words = rounded.local().view("uint32")
        wide = T.meta_var(self.tiling.knob("wide", 2))
        for half in T.static(range(2)):
            i = 8 * half + lane // 4
            target: T.let = Rows.ptr_to(
                [T.min(row + i, Rows.shape[0] - 1), lane % wide * 8 + lane % 4 // wide * 2 * wide]
            )
            for group in T.static(range(0, int(Rows.shape[1]) // 8, wide)):
                w = T.alloc_local((wide,), "uint32")
                for k in T.unroll(wide):
                    w[k] = words[T.min(2 * (group + k) + half, words.shape[0] - 1)]
                for bit in T.static((1, 2)[: wide // 2]):
                    for k in T.static([k for k in range(wide) if not k & bit]):
                        up = lane & bit != 0
                        got = T.cuda._shfl_xor_sync(-1, T.Select(up, w[k], w[k + bit]), bit)
                        w[k], w[k + bit] = T.Select(up, got, w[k]), T.Select(up, w[k + bit], got)
                T.ptx[f"st.global{['', '.v2', '.v4'][wide // 2]}.b32"](
                    T.ptr_byte_offset(target, 16 * group, "uint32"),
                    *(w[k] for k in range(wide)),
                    pred=i < count and 8 * (group + lane % wide) < Rows.shape[1],
                )
