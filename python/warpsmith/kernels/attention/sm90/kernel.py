"""The attention kernel for sm_90a: persistent and warp-specialised.

One warp schedules tiles, and three load Q, K and V by TMA. Each consumer warpgroup takes 64 of a
tile's queries through the blocks of keys, from the last to the first, which seldom need masks.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from warpsmith import PrimFunc, T
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.checks import MAX_LENGTH
from warpsmith.kernels.attention.sm90.consumer import Consumer
from warpsmith.kernels.attention.sm90.epilogue import Epilogue
from warpsmith.kernels.attention.sm90.loader import Context, KeyLoader, QueryLoader, ValueLoader
from warpsmith.kernels.attention.sm90.scheduler import TileScheduler
from warpsmith.kernels.attention.sm90.tile import TileQueue
from warpsmith.kernels.attention.sm90.tiling import Tiling, ranked_tilings
from warpsmith.kernels.attention.variant import Variant
from warpsmith.lang import WarpgroupRole
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.ops import ArrayInfo, DeviceInfo


class Sm90Config(NamedTuple):
    """Everything that the kernel is specialised on."""

    variant: Variant
    dtype: str
    head_dim: int
    tiling: Tiling
    num_sms: int
    pack_gqa: bool = False  # The heads of Q that share their keys are treated as one long head.

    def build(self) -> PrimFunc:
        return sm90_attention.specialize(config=self, **self.variant.absent())


def sm90_configs(
    device: DeviceInfo, variant: Variant, q: ArrayInfo, k: ArrayInfo, out: ArrayInfo
) -> Iterator[Sm90Config]:
    """Best first. No choice that changes a request's bits depends on its batch."""
    head_dim, group = q.shape[-1], q.shape[1] // k.shape[1]
    length, kv_length = (x.shape[0 if variant.packed else 2] for x in (q, k))
    # Short heads that share their keys can share a tile too, unless their position matters.
    pack_gqa = (
        group > 1
        and length <= 64
        and not (variant.positional or variant.packed)
        and (length == 1 or all(x.strides[1] == length * x.strides[2] for x in (q, out)))
    )
    if pack_gqa:
        length, group = length * group, 1
    for tiling in ranked_tilings(variant, head_dim, length, kv_length, group):
        yield Sm90Config(variant, q.dtype, head_dim, tiling, device.num_sms, pack_gqa)


@T.func
def pack_heads(X: Buffer, kv_heads: Int) -> Buffer:
    """X with the heads that share their keys joined into one."""
    (batches, heads, length, head_dim), (batch, head, row, _) = T.meta_var((X.shape, X.strides))
    head_stride, row_stride = X.strides[1:3]
    assert length == 1 or head_stride == length * row_stride, "rows are evenly spaced"
    group = T.meta_var(heads // kv_heads)
    assert T.int64(group) * length <= MAX_LENGTH, "a joined head has at most 2**29 rows"
    shape = (batches, kv_heads, T.bind(group * length), head_dim)
    strides = (batch, group * head, T.Select(length == 1, head, row), 1)
    return T.decl_buffer(shape, X.dtype, X.data, strides, layout=None)


def match_outputs(
    args: AttentionArgs, out: Expr, lse: Expr | None, pack_gqa: bool
) -> tuple[Buffer, Buffer | None]:
    """With `pack_gqa`, these and `args` get one long head of Q for each head of K."""
    Out, Lse = args.match(out, args.Q.shape), None if lse is None else args.match_lse(lse)
    if not pack_gqa:
        return Out, Lse
    args.Q, args.group = pack_heads(args.Q, args.kv_heads), T.int32(1)
    return pack_heads(Out, args.kv_heads), None if Lse is None else Lse.view(*args.Q.shape[:3])


@T.jit
def sm90_attention(
    q: T.handle,
    k: T.handle,
    v: T.handle,
    scale: T.float64,
    softcap: T.Optional(T.float64),
    window_left: T.Optional(T.float64),
    window_right: T.Optional(T.float64),
    kv_lengths: T.Optional(T.handle),
    cu_seqlens_q: T.Optional(T.handle),
    cu_seqlens_k: T.Optional(T.handle),
    out: T.handle,
    lse: T.Optional(T.handle),
    *,
    config: T.constexpr,
) -> None:
    """Takes the operands and outputs of `Attention` or `VarlenAttention`."""
    variant, dtype, head_dim, tiling, num_sms, pack_gqa = T.meta_var(config)
    numbers = scale, softcap, window_left, window_right
    lengths = kv_lengths, cu_seqlens_q, cu_seqlens_k
    args = AttentionArgs(variant, dtype, head_dim, (q, k, v), numbers, lengths)
    Out, Lse = match_outputs(args, out, lse, pack_gqa)
    assert args.group % tiling.tile_heads == 0, "the heads of a tile share their keys"
    scheduler = TileScheduler(args, tiling, num_sms)

    with T.launch():
        T.launch_options(min_blocks_per_sm=1, programmatic=True)
        cta = T.cta_id([scheduler.order.ctas])
        warpgroup = T.warpgroup_id([1 + tiling.consumers])
        warp, lane = T.warp_id_in_wg([4]), T.lane_id([32])

        pool = T.SMEMPool()
        # Barriers and the like come first, so that they leave no gaps between the aligned tiles.
        small_pool = T.SMEMPool(pool.alloc((1024,), "uint8").data)
        queue = TileQueue(small_pool, args, 3 + 4 * tiling.consumers, scheduler.is_dynamic)
        context = Context(tiling, pool, small_pool, queue, scheduler.block_mask, lane)
        q_loader = QueryLoader(context, args.Q)
        k_loader, v_loader = KeyLoader(context, args.K), ValueLoader(context, args.V)
        epilogue = Epilogue(pool, Out, Lse, tiling, warpgroup - 1, warp)
        pool.commit()
        T.ptx["fence.mbarrier_init.release.cluster"]()
        T.cuda.cta_sync()
        # Programmatic dependent launch: everything above may overlap the previous kernel.
        T.ptx.griddepcontrol.wait()
        T.ptx.griddepcontrol.launch_dependents()

        with WarpgroupRole(warpgroup, 0, regs=tiling.registers[0]):
            if warp == 0:
                sequences = args.count_sequences()
                scheduler.run(queue, sequences, cta, lane)
                if variant.packed:
                    args.clear_unused(Out, Lse, sequences, cta, scheduler.order.ctas)
            elif warp == 1:
                q_loader.run()
            elif warp == 2:
                k_loader.run()
            else:
                v_loader.run()
        consumers = T.meta_var((1, 1 + tiling.consumers))
        with WarpgroupRole(warpgroup, consumers, regs=tiling.registers[1], increase=True):
            consumer = Consumer(tiling, queue, (q_loader, k_loader, v_loader), epilogue)
            consumer.run()
