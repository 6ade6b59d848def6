"""The launches that round float32 sums into the gradients, and the stores that they share."""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.attention.backward.problem import CHUNK, Problem, chunks_of, vectors_of
from warpsmith.kernels.attention.query_blocks import QueryBlocks
from warpsmith.kernels.parts.fragments import wgmma_accumulator
from warpsmith.lang.types import Buffer, Float, Int


@T.inline
def convert(
    problem: Problem, X: Buffer, sums: Buffer, blocks: QueryBlocks, parts: Int, scale: Float
) -> None:
    """Adds the `parts` sums of each block of X in order, and scales and rounds the result."""
    width = T.meta_var(sums.shape[1] * CHUNK * CHUNK // blocks.tile_m)
    with T.launch("convert"):
        count = blocks.count * X.shape[1]
        index = count - 1 - T.cta_id([count])  # The last blocks are still in L2.
        T.warpgroup_id([1])
        warp, lane = T.warp_id_in_wg([4]), T.lane_id([32])
        pool = T.SMEMPool()
        staging = pool.alloc_mma((blocks.tile_m, width), X.dtype)
        pool.commit()
        number, head = divmod(index, X.shape[1])
        entry, first, rows = blocks.rows_of(number, problem.sequences())
        for chunk, (i, j) in T.static(enumerate(chunks_of(blocks.tile_m, int(width)))):
            total, part = wgmma_accumulator(CHUNK, CHUNK), wgmma_accumulator(CHUNK, CHUNK)
            Tx.copy(vectors_of(total), sums[index * parts, chunk, warp, :, lane, :])
            for other in range(1, parts, unroll=False):
                Tx.copy(vectors_of(part), sums[index * parts + other, chunk, warp, :, lane, :])
                Tx.wg.add(total, total, part)
            rounded = T.alloc_cast_frag(total, X.dtype)
            Tx.wg.mul(rounded, total, scale)
            Tx.wg.copy(staging[i : i + CHUNK, j : j + CHUNK], rounded)
        T.cuda.cta_sync()
        block = X[entry, head, first : first + blocks.tile_m, 0:width]
        Tx.wg.copy(block, staging, mask=lambda i, j: i < rows and j < X.shape[3])
