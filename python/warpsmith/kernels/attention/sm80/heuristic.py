"""How the mma.sync attention kernel is configured for a call, and when it beats Hopper's own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from warpsmith import PrimFunc
from warpsmith.kernels.attention.sm80.config import MMA_K, Spec, Tiling
from warpsmith.kernels.attention.sm80.kernel import sm80_attention
from warpsmith.kernels.attention.variant import Variant
from warpsmith.ops import ArrayInfo, DeviceInfo

FEW_QUERIES = 16  # Up to so many, reading K and V takes longer than multiplying.
FEW_KEYS = 256  # Up to so many, a second launch costs more than splitting saves.
MANY_KEYS = 4096  # From so many on, the keys of longer queries are split if most SMs would idle.


class Sm80Config(NamedTuple):
    """A configuration of the mma.sync kernel."""

    spec: Spec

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
    spec = next(_fitting(Spec(variant, q.dtype, head_dim, pack, _tiling(rows, head_dim), device)))
    if may_split and not variant.packed and _gains_by_splitting(spec, q, kv_length):
        # A third stage would delay the start of each part, which measured 1 to 4% slower.
        tiling = spec.tiling._replace(stages=min(spec.tiling.stages, 2))
        spec = next(_fitting(spec._replace(tiling=tiling, splits_keys=True)), spec)
    return Sm80Config(spec)


def _gains_by_splitting(spec: Spec, q: ArrayInfo, kv_length: int) -> bool:
    batches, heads, length, _ = q.shape
    num_sms, resident = spec.device.num_sms, spec.resident_ctas
    tiles = heads // spec.pack * math.ceil(length * spec.pack / spec.tiling.tile_m)
    if length > FEW_QUERIES:
        return kv_length >= MANY_KEYS and 3 * batches * tiles <= num_sms
    # With equal lengths, only a last wave that leaves SMs without a CTA loses time.
    last_wave = (batches * tiles - 1) % resident + 1
    idle = 1 if spec.variant.kv_lengths else 1 - last_wave / num_sms
    return tiles <= resident and kv_length * idle > FEW_KEYS


def _tiling(rows: float, head_dim: int) -> Tiling:
    """With the most stages and CTAs that are of use."""
    if rows <= 16:
        return Tiling(1, 4, 16, 32 if head_dim <= 64 else 16, stages=3)
    if rows <= 32:
        return Tiling(2, 2, 16, 32, stages=3)
    if rows > 64 and head_dim > 192:
        return Tiling(8, 1, 16, 64, ctas_per_sm=1)
    if rows <= 64 or head_dim > 128:
        return Tiling(4, 1, 16, 64, stages=2)
    return Tiling(4, 1, 32, 64, stages=2 if head_dim <= 64 else 1)


def _fitting(spec: Spec) -> Iterator[Spec]:
    """Gives up stages, then half of a block's keys, and then CTAs, to fit in shared memory."""
    tiling = spec.tiling
    widths = (tiling.warp_n, tiling.warp_n // 2) if tiling.warp_n > MMA_K else (MMA_K,)
    choices = itertools.product(
        range(tiling.ctas_per_sm, 0, -1), widths, range(tiling.stages, 0, -1)
    )
    specs = (
        spec._replace(tiling=tiling._replace(ctas_per_sm=c, warp_n=n, stages=s))
        for c, n, s in choices
    )
    return (each for each in specs if each.fits)
