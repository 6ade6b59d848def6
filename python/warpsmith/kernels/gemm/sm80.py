"""The GEMM kernel for GPUs without wgmma or tcgen05: cp.async loads and mma.sync.

It runs on sm_80 and everything later. Four warps each take a quarter of the CTA's tile.
"""

from __future__ import annotations

from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.parts.fragments import mma_accumulator
from warpsmith.kernels.parts.operand import transposed
from warpsmith.lang import SMEMPool
from warpsmith.lang.types import Buffer, Int
from warpsmith.layout import mma_fragment_layout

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
    """The stages of A or B.T in shared memory, and a warp's fragments of two k-blocks of them.

    One k-block, a quarter of a K-tile, is read while the other is multiplied.
    """

    def __init__(
        self, pool: SMEMPool, name: str, X: Buffer, k_major: bool, extent: int, tile_k: int
    ) -> None:
        self.X, self.extent, self.tile_k = X, extent, tile_k
        self.rows, self.block_k = extent // 2, tile_k // 4
        if k_major:
            self.smem = pool.alloc_mma((STAGES, extent, tile_k), X.dtype)
        else:
            self.smem = pool.alloc_mma((STAGES, tile_k, extent), X.dtype).permute(0, 2, 1)
        shape = (self.rows, self.block_k) if name == "A" else (self.block_k, self.rows)
        layout = mma_fragment_layout(name, shape, X.dtype)
        fragments = [T.alloc_local(shape, X.dtype, layout=layout) for _ in range(2)]
        self.fragments = fragments if name == "A" else [x.permute(1, 0) for x in fragments]

    def load(self, stage: Int, matrix: tuple[Int, ...], row: Int, k: Int, masked: bool) -> None:
        """Starts loading a K-tile. If `masked`, what lies outside the matrix becomes zeros."""
        row, k = T.max(row, 0), T.max(k, 0)  # The mask then need not test the near edges.
        tile = self.X[(*matrix, slice(row, row + self.extent), slice(k, k + self.tile_k))]
        mask = {"mask": "bounds", "other": 0} if masked else {}
        Tx.cta.copy_async(self.smem.sub[stage], tile, **mask)

    def read(self, stage: Int, row: Int, k_block: int) -> None:
        """Reads a warp's rows of a k-block into its fragments."""
        k = k_block * self.block_k
        block = self.smem[stage, row : row + self.rows, k : k + self.block_k]
        Tx.warp.copy(self.fragments[k_block % 2], block, dispatch="ldstmatrix")


@T.inline
def sm80_gemm(args: GemmArgs, tiling: Tiling) -> None:
    """Launches one CTA for each tile."""
    spec, tile, half = T.meta_var((args.spec, tiling.size, tiling.size // 2))
    order = args.raster_order(tile, tile)
    k_tiles: T.let = T.ceildiv(args.k, spec.tile_k)

    with T.launch("sm80"):
        cta = T.cta_id([order.count])
        warp = T.warp_id([4])
        T.lane_id([32])
        pool = SMEMPool()
        A = Operand(pool, "A", args.A, spec.a_k_major, tile, spec.tile_k)
        B = Operand(pool, "B", transposed(args.B), spec.b_k_major, tile, spec.tile_k)
        pool.commit()
        writer = args.writer()
        batch, position = T.meta_var(order.batch(cta))
        matrices = args.matrices(batch)
        writer.select(batch, matrices.c)
        tile_m, tile_n = order.coordinates(position)
        row, column = tile_m * tile, tile_n * tile
        top, left = warp // 2 * half, warp % 2 * half
        acc = mma_accumulator(half, half)

        def read(stage: Int, k_block: int) -> None:
            A.read(stage, top, k_block)
            B.read(stage, left, k_block)

        def mma(k_block: int) -> None:
            a, b = A.fragments[k_block % 2], B.fragments[k_block % 2]
            Tx.warp.gemm(acc, a, b, acc, transpose_B=True, beta=1)

        for k_tile in T.unroll(STAGES - 1):
            A.load(k_tile, matrices.a, row, k_tile * spec.tile_k, masked=True)
            B.load(k_tile, matrices.b, column, k_tile * spec.tile_k, masked=True)
            T.ptx.cp.async_.commit_group()
        writer.load_tensor_scale()
        Tx.warp.zero(acc)
        T.ptx.cp.async_.wait_group(STAGES - 2)
        T.cuda.cta_sync()
        stage, free = 0, STAGES - 1
        read(stage, 0)
        # A mask takes five instructions for each vector, so only loads at an edge have one.
        is_inside: T.let = row + tile <= args.m and column + tile <= args.n
        whole: T.let = T.max(args.k // spec.tile_k - (STAGES - 1), 0) if is_inside else 0
        for masked, first, end in T.static([(False, 0, whole), (True, whole, k_tiles)]):
            for k_tile in range(first, end, unroll=False):
                next_k: T.let = (k_tile + STAGES - 1) * spec.tile_k
                read(stage, 1)
                A.load(free, matrices.a, row, next_k, masked)
                mma(0)
                read(stage, 2)
                B.load(free, matrices.b, column, next_k, masked)
                T.ptx.cp.async_.commit_group()
                mma(1)
                read(stage, 3)
                mma(2)
                # After this barrier every thread's copies of the next K-tile are complete, and
                # this stage is free. The last k-block's MMAs hide the next stage's first read.
                T.ptx.cp.async_.wait_group(STAGES - 2)
                T.cuda.cta_sync()
                stage, free = T.Select(stage == STAGES - 1, 0, stage + 1), stage
                read(stage, 0)
                mma(3)
        T.ptx.cp.async_.wait_group(0)

        writer.apply(acc, row + top, column + left)
        writer.store(acc, row + top, column + left)
