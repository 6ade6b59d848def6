"""The reduction after a grid split of K, which keeps the GPU busy when C has only a few tiles."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.parts.epilogue import Fusion
from warpsmith.lang.types import Buffer

WARPS = 8


@T.inline
def reduce_split_k(P: Buffer, C: Buffer, fusion: Fusion | None = None) -> None:
    """Launches C = the sum of the float32 matrices in P, whose rows are padded to whole vectors.

    A CTA sums 32 vectors. Its warps divide the splits among them, always in the same way. The
    matrices have been scaled already, and the rest of `fusion` is applied here.
    """
    (splits, m, pitch), n = T.meta_var((P.shape, C.shape[1]))
    with T.launch("reduce_split_k"):
        T.launch_options(programmatic=True)
        cta = T.cta_id([T.ceildiv(m * pitch, 4 * 32)])
        warp = T.warp_id([WARPS])
        lane = T.lane_id([32])
        warp_totals = T.alloc_shared((WARPS, 4 * 32), "float32", align=16)
        vector: T.let = T.min(32 * cta + lane, m * pitch // 4 - 1)
        total = T.cast(0.0, "float32x4")
        T.ptx.griddepcontrol.wait()
        for i in range(warp, splits, WARPS, unroll=4):
            total += P.vload([i, vector // (pitch // 4), vector % (pitch // 4) * 4], "float32x4")
        warp_totals.vstore([warp, 4 * lane], total)
        T.cuda.cta_sync()
        thread: T.let = 32 * warp + lane
        y, x = (4 * 32 * cta + thread) // pitch, (4 * 32 * cta + thread) % pitch
        if thread < 4 * 32 and y < m and x < n:
            scaled: T.let = sum(warp_totals[i, thread] for i in range(WARPS))
            C[y, x] = T.cast(
                scaled if fusion is None else fusion.after_scales(scaled, y, x), C.dtype
            )
