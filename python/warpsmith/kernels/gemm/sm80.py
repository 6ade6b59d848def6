"""The GEMM kernel for GPUs without wgmma or tcgen05: cp.async loads and mma.sync.

It runs on sm_80 and everything later. Four warps each take a quarter of the CTA's tile.
"""

from __future__ import annotations

from typing import NamedTuple

from warpsmith import T
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.fragments import registers
from warpsmith.kernels.parts.tma import SWIZZLE_BYTES
from warpsmith.lang import RasterOrder, SMEMPool
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.layout import mma_fragment_layout

THREADS = 128
STAGES = 3  # With a 128 x 128 tile they take 96 KiB, and the smallest of these GPUs allows 99.


class Tiling(NamedTuple):
    """A CTA computes a square of C, with `size` rows and columns."""

    size: int


def ranked_tilings(m: int, n: int, num_sms: int) -> list[Tiling]:
    """Best first. Large tiles load less for each MMA, but small ones keep more SMs at work."""
    large_fills_the_gpu = min(m, n) > 64 and m * n >= num_sms * 128 * 128
    return [Tiling(128), Tiling(64)] if large_fills_the_gpu else [Tiling(64), Tiling(128)]


@T.meta_class
class Operand:
    """The stages of A or B in shared memory, in the swizzled layout that the sm_90a kernel has."""

    def __init__(
        self, pool: SMEMPool, spec: GemmSpec, X: Buffer, k_axis: int, k_major: bool, extent: int
    ) -> None:
        self.X, self.k_major, self.extent = X, k_major, extent
        self.row_major = k_major == (k_axis == 1)
        self.itemsize = spec.itemsize
        self.smem = pool.alloc_mma((STAGES, extent, SWIZZLE_BYTES), "uint8")

    def _address(self, stage: Int, swizzle_row: Int, unit: Int) -> Expr:
        """Of one of the eight 16-byte units of a swizzle row."""
        return self.smem.ptr_to([stage, swizzle_row, 16 * unit])

    @T.inline
    def load(self, stage: Int, row: Int, k: Int, thread: Expr) -> None:
        """Starts loading a K-tile. What lies outside the matrix is not read, and becomes zeros."""
        outer_size, inner_size = self.X.shape if self.row_major else self.X.shape[::-1]
        unit_start: T.let = thread % 8 * (16 // self.itemsize)
        outer: T.let = (row if self.k_major else k) + thread // 8
        inner: T.let = (k if self.k_major else row) + unit_start
        first: T.let = self.X.ptr_to([outer, inner] if self.row_major else [inner, outer])
        pitch: T.let = self.X.strides[0 if self.row_major else 1] * self.itemsize
        for i in T.unroll(self.extent * 8 // THREADS):
            swizzle_row: T.let = i * (THREADS // 8)
            outer_offset: T.let = swizzle_row if self.k_major else swizzle_row % 64
            inner_offset: T.let = swizzle_row - outer_offset
            count: T.let = T.min(T.max(inner_size - inner - inner_offset, 0), 16 // self.itemsize)
            T.ptx.cp.async_.cg.shared.global_(
                self._address(stage, swizzle_row + thread // 8, thread % 8),
                T.ptr_byte_offset(
                    first, outer_offset * pitch + inner_offset * self.itemsize, "uint8"
                ),
                16,
                T.uint32(T.Select(outer_offset < outer_size - outer, count * self.itemsize, 0)),
            )

    @T.inline
    def ldmatrix(
        self, fragment: Buffer, first: Int, stage: Int, row: Int, k_block: Int, lane: Expr
    ) -> None:
        """Reads 16 rows of one of a K-tile's four k-blocks into four registers.

        They are rows 0-7 and rows 8-15 of the k-block's first half, and then of its second.
        """
        dst = registers(fragment, first, 4)
        if self.k_major:
            src = self._address(stage, row + lane % 16, 2 * k_block + lane // 16)
            T.ptx.ldmatrix.sync.aligned.m8n8.x4.shared.b16(*dst, src)
        else:
            swizzle_row: T.let = row // 64 * 64 + 16 * k_block + lane // 16 * 8 + lane % 8
            src = self._address(stage, swizzle_row, row % 64 // 8 + lane // 8 % 2)
            T.ptx.ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16(*dst, src)


@T.inline
def sm80_gemm(args: GemmArgs, tiling: Tiling) -> None:
    """Launches one CTA for each tile."""
    spec, tile = T.meta_var((args.spec, tiling.size))
    order = RasterOrder(T.ceildiv(args.m, tile), T.ceildiv(args.n, tile), group=8)
    k_tiles: T.let = T.ceildiv(args.k, spec.tile_k)

    with T.launch("sm80"):
        cta = T.cta_id([order.count])
        thread = T.thread_id([THREADS])
        warp = T.warp_id([4])
        lane = T.lane_id([32])
        pool = SMEMPool()
        A = Operand(pool, spec, args.A, 1, spec.a_k_major, tile)
        B = Operand(pool, spec, args.B, 0, spec.b_k_major, tile)
        pool.commit()
        writer = args.writer()
        tile_m, tile_n = order.coordinates(cta)

        blocks = T.meta_var(tile // 32)  # A warp's part is blocks x blocks squares of 16 x 16.
        top: T.let = warp // 2 * (tile // 2)
        left: T.let = warp % 2 * (tile // 2)
        acc = T.alloc_local((blocks * blocks * 8,), "float32")
        # Double-buffered: one k-block is read from shared memory while the other is multiplied.
        a_fragments = T.alloc_local((2 * 4 * blocks,), "uint32")
        b_fragments = T.alloc_local((2 * 4 * blocks,), "uint32")
        # The two registers of a B fragment must be neighbours, or the assembler copies them.
        # Swapping lanes 8-15 with lanes 16-23 makes ldmatrix deliver them so.
        lane_b: T.let = lane % 8 + lane // 16 * 8 + lane // 8 % 2 * 16
        opcode = T.meta_var(
            f"mma.sync.aligned.m16n8k{spec.tile_k // 4}.row.col.f32.{spec.ptx_types}.f32"
        )

        @T.inline
        def read(stage: Int, k_block: int) -> None:
            for i in T.unroll(blocks):
                first: T.let = 4 * (k_block % 2 * blocks + i)
                A.ldmatrix(a_fragments, first, stage, top + 16 * i, k_block, lane)
                B.ldmatrix(b_fragments, first, stage, left + 16 * i, k_block, lane_b)

        @T.inline
        def mma(k_block: int) -> None:
            for i in T.unroll(blocks):
                for j in T.unroll(2 * blocks):
                    d = registers(acc, 8 * blocks * i + 4 * j, 4)
                    rows = registers(a_fragments, 4 * (k_block % 2 * blocks + i), 4)
                    columns = registers(b_fragments, 4 * (k_block % 2 * blocks) + 2 * j, 2)
                    T.ptx[opcode](*d, *rows, *columns, *d)

        for k_tile in T.unroll(STAGES - 1):
            A.load(k_tile, tile_m * tile, k_tile * spec.tile_k, thread)
            B.load(k_tile, tile_n * tile, k_tile * spec.tile_k, thread)
            T.ptx.cp.async_.commit_group()
        writer.load_tensor_scale()
        for i in T.unroll(blocks * blocks * 8):
            acc[i] = 0.0
        T.ptx.cp.async_.wait_group(STAGES - 2)
        T.cuda.cta_sync()
        stage, free = 0, STAGES - 1
        read(stage, 0)
        for k_tile in range(k_tiles, unroll=False):
            next_k: T.let = (k_tile + STAGES - 1) * spec.tile_k
            read(stage, 1)
            A.load(free, tile_m * tile, next_k, thread)
            mma(0)
            read(stage, 2)
            B.load(free, tile_n * tile, next_k, thread)
            T.ptx.cp.async_.commit_group()
            mma(1)
            read(stage, 3)
            mma(2)
            # After this barrier every thread's copies of the next K-tile are complete, and this
            # stage is free. The MMAs of the last k-block hide the first read from the next stage.
            T.ptx.cp.async_.wait_group(STAGES - 2)
            T.cuda.cta_sync()
            stage, free = T.Select(stage == STAGES - 1, 0, stage + 1), stage
            read(stage, 0)
            mma(3)
        T.ptx.cp.async_.wait_group(0)

        c = acc.view(tile // 2, tile // 2, layout=mma_fragment_layout("D", (tile // 2, tile // 2)))
        writer.apply(c, tile_m * tile + top, tile_n * tile + left)
        writer.store(c, tile_m * tile + top, tile_n * tile + left)
