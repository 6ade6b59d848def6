"""The attention kernel for sm_90a: persistent and warp-specialised.

Three producer warps load Q, K and V by TMA. Each consumer warpgroup takes 64 of a tile's queries
through the blocks of keys, from the last to the first, since only the last need masks.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from warpsmith import T
from warpsmith.kernels.attention.sm90.consumer import Consumer
from warpsmith.kernels.attention.sm90.epilogue import Epilogue
from warpsmith.kernels.attention.sm90.loader import Loader
from warpsmith.kernels.attention.sm90.scheduler import TileScheduler
from warpsmith.kernels.attention.sm90.tiling import Tiling
from warpsmith.lang import WarpgroupRole
from warpsmith.lang.types import Buffer, Expr, Int


class AttentionConfig(NamedTuple):
    """Everything that the kernel is specialised on."""

    dtype: str
    head_dim: int
    causal: bool
    tiling: Tiling
    num_sms: int
    pack_gqa: bool = False  # The heads of Q that share their keys are treated as one long head.


def match_heads(handle: Expr, shape: tuple[Int, ...], dtype: str) -> Buffer:
    """A (batch, heads, length, head_dim) array with contiguous rows."""
    strides = T.int64(), T.int64(), T.int64(), 1
    return T.match_buffer(handle, shape, dtype, strides=strides, align=16)


def pack_heads(X: Buffer, kv_heads: Int) -> Buffer:
    """X with the heads that share their keys joined into one. Its rows must be evenly spaced."""
    (batches, heads, length, head_dim), (batch, head, row, _) = X.shape, X.strides
    group = heads // kv_heads
    shape = (batches, kv_heads, group * length, head_dim)
    strides = (batch, group * head, T.Select(length == 1, head, row), 1)
    return T.decl_buffer(shape, X.dtype, X.data, strides, layout=None)


@T.jit
def sm90_attention(
    q: T.handle, k: T.handle, v: T.handle, scale: T.float64, out: T.handle, *, config: T.constexpr
) -> None:
    """O = softmax(Q @ K.T * scale) @ V, where a scale of 0 stands for head_dim ** -0.5."""
    dtype, head_dim, causal, tiling, num_sms, pack_gqa = T.meta_var(config)
    batches, heads, kv_heads, length, kv_length = (T.int32() for _ in range(5))
    queries = match_heads(q, (batches, heads, length, head_dim), dtype)
    K = match_heads(k, (batches, kv_heads, kv_length, head_dim), dtype)
    V = match_heads(v, (batches, kv_heads, kv_length, head_dim), dtype)
    outputs = match_heads(out, (batches, heads, length, head_dim), dtype)
    assert kv_length != 0 and kv_heads != 0 and heads % kv_heads == 0, "each query needs keys"
    assert scale == 0 or 1e-38 <= scale <= 1e38, "scale is 0, or from 1e-38 to 1e38"
    if pack_gqa:
        for X in T.static((queries, outputs)):
            head_stride, row_stride = X.strides[1:3]
            assert length == 1 or head_stride == length * row_stride, "rows are evenly spaced"
    Q, O = (pack_heads(X, kv_heads) if pack_gqa else X for X in (queries, outputs))
    group: T.let = Q.shape[1] // kv_heads
    scale_log2: T.let = T.float32(T.Select(scale == 0, head_dim**-0.5, scale) * math.log2(math.e))
    all_heads: T.let = batches * Q.shape[1]
    tiles: T.let = all_heads * T.ceildiv(Q.shape[2], tiling.tile_m)
    ctas: T.let = T.min(tiles, num_sms)
    # As few heads as give every CTA two tiles or more.
    raster_group: T.let = T.ceildiv(all_heads, T.max(tiles // T.max(2 * ctas, 1), 1))

    T.device_entry()
    # The consumers' main loop places its own wait, and was tuned with the others left free.
    T.launch_options(min_blocks_per_sm=1, movable_wgmma_waits=True)
    cta = T.cta_id([ctas])
    warpgroup = T.warpgroup_id([1 + tiling.consumers])
    warp = T.warp_id_in_wg([4])
    T.lane_id([32])

    pool = T.SMEMPool()
    epilogue = Epilogue(pool, O, tiling.consumers, warpgroup - 1, warp)
    q_loader = Loader(pool, Q, tiling.tile_m, 1, 4 * tiling.consumers)
    k_loader = Loader(pool, K, tiling.tile_n, tiling.stages, 4 * tiling.consumers)
    v_loader = Loader(pool, V, tiling.tile_n, tiling.stages, 4 * tiling.consumers)
    pool.commit()
    scheduler = TileScheduler(Q, K, tiling, causal, raster_group, cta, ctas)
    T.ptx["fence.mbarrier_init.release.cluster"]()
    T.cuda.cta_sync()

    with WarpgroupRole(warpgroup, 0, regs=tiling.registers[0]):
        if T.cuda.elect_sync() != 0:
            if warp == 0:
                q_loader.load_queries(scheduler)
            elif warp == 1:
                k_loader.load_keys(scheduler, group)
            elif warp == 2:
                v_loader.load_keys(scheduler, group)
    with WarpgroupRole(warpgroup, (1, 1 + tiling.consumers), tiling.registers[1], increase=True):
        Consumer(q_loader, k_loader, v_loader, epilogue, scheduler, scale_log2).run()
