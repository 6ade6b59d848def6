"""How the mma.sync attention kernel is configured for a call, and when it beats Hopper's own."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from warpsmith import PrimFunc
from warpsmith.kernels.attention.sm80.config import MMA_K, Spec, Tiling
from warpsmith.kernels.attention.sm80.kernel import sm80_attention
from warpsmith.kernels.attention.variant import Variant
from warpsmith.ops import ArrayInfo, DeviceInfo

FEW_QUERIES = 16  # Up to so many, reading K and V takes longer than multiplying.
FEW_KEYS = 256  # Up to so many, a second launch costs more than splitting saves.
MANY_KEYS = 4096  # From so many on, the keys of longer queries are split if most SMs would idle.
RESERVED_BYTES = 1024  # of an SM's shared memory, for each CTA


class Sm80Config(NamedTuple):
    """A configuration of the mma.sync kernel."""

    spec: Spec

    @property
    def splits_keys(self) -> bool:
        return self.spec.split_ctas > 0

    def build(self) -> PrimFunc:
        variant = self.spec.variant
        absent = variant.absent() | ({} if variant.paged else {"page_table": None})
        return sm80_attention.specialize(spec=self.spec, **absent)


def has_few_queries(variant: Variant, q: ArrayInfo) -> bool:
    """Whether a call is one of decoding. That does not depend on the size of the batch."""
    return not variant.packed and q.shape[2] <= FEW_QUERIES


def sm80_config(
    device: DeviceInfo,
    variant: Variant,
    q: ArrayInfo,
    kv_heads: int,
    kv_length: int,
    may_split: bool,
) -> Sm80Config:
    """The best for requests of up to `kv_length` keys. Only splitting depends on the batch."""
    heads, head_dim = q.shape[1], q.shape[-1]
    pack = heads // kv_heads
    if variant.packed or variant.mask_mod is not None:
        by_head = variant.mask_mod is not None and variant.mask_mod.uses(1)
        pack = 1 if by_head else math.gcd(pack, 16)
    rows = math.inf if variant.packed else q.shape[2] * pack
    tiling = _fitted(_tiling(rows, head_dim), device, head_dim, variant.paged)
    resident, splits = device.num_sms * tiling.ctas_per_sm, False
    if may_split and not variant.packed:
        tiles = heads // pack * math.ceil(rows / tiling.tile_m)
        if has_few_queries(variant, q):
            splits = kv_length > FEW_KEYS and tiles <= resident
            if not variant.kv_lengths:
                # Memory stays busy while every SM has a CTA, so only a thin last wave loses time.
                last_wave = (q.shape[0] * tiles - 1) % resident + 1
                splits &= kv_length * (1 - last_wave / device.num_sms) > FEW_KEYS
        else:
            splits = kv_length >= MANY_KEYS and 3 * q.shape[0] * tiles <= device.num_sms
    ctas = resident if splits else 0
    return Sm80Config(Spec(variant, q.dtype, head_dim, pack, tiling, device.capability >= 90, ctas))


def _tiling(rows: float, head_dim: int) -> Tiling:
    """With the most stages and CTAs that are of use."""
    if rows <= 16:
        return Tiling(1, 4, 16, 32 if head_dim <= 64 else 16, stages=3)
    if rows <= 32:
        return Tiling(2, 2, 16, 32, stages=3)
    if rows <= 64 or head_dim > 128:
        return Tiling(4, 1, 16, 64, stages=2)
    return Tiling(4, 1, 32, 64, 2, 3) if head_dim <= 64 else Tiling(4, 1, 32, 64)


def _fitted(tiling: Tiling, device: DeviceInfo, head_dim: int, paged: bool) -> Tiling:
    """Gives up stages, then half of a block's keys, and then CTAs, to fit in shared memory."""
    widths = (tiling.warp_n, tiling.warp_n // 2) if tiling.warp_n > MMA_K else (MMA_K,)
    choices = itertools.product(
        range(tiling.ctas_per_sm, 0, -1), widths, range(tiling.stages, 0, -1)
    )
    tilings = (tiling._replace(ctas_per_sm=c, warp_n=n, stages=s) for c, n, s in choices)
    return next(
        each
        for each in tilings
        if each.ctas_per_sm * (each.shared_bytes(head_dim, paged) + RESERVED_BYTES)
        <= device.shared_bytes + RESERVED_BYTES
    )
