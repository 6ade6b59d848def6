"""What the backward pass is specialised on, and its tile sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warpsmith import T
from warpsmith.kernels.attention.variant import Variant
from warpsmith.lang.types import Expr, Int

CONSUMERS = 2  # the warpgroups that accumulate dK and dV
WG_ROWS = 64  # the rows of a warpgroup's MMA

_MIN_SPLIT_STEPS = 8  # A shorter tile spends more on its partial sums than it saves.


class Tiling(NamedTuple):
    """A CTA holds `tile_n` keys, and takes `tile_m` queries in each step."""

    width: int  # head_dim, as it is padded in shared memory
    tile_m: int
    tile_n: int
    kv_stages: int
    q_stages: int
    dq_stages: int  # of a chunk each

    @property
    def consumer_width(self) -> int:
        """The consumers take half of the keys each or, of 64 keys, half of the columns."""
        return self.width // CONSUMERS if self.tile_n == WG_ROWS else self.width


def tiling_for(head_dim: int) -> Tiling:
    """The tiling of a head size. Past 128, a warpgroup cannot hold dK and dV of 64 whole keys."""
    if head_dim <= 64:
        return Tiling(64, 128, 128, kv_stages=2, q_stages=2, dq_stages=2)
    if head_dim <= 128:
        return Tiling(128, 64, 128, kv_stages=1, q_stages=3, dq_stages=2)
    return Tiling(256, 64, 64, kv_stages=1, q_stages=2, dq_stages=1)


class BackwardConfig(NamedTuple):
    """Everything that the launches are specialised on."""

    variant: Variant
    dtype: str
    head_dim: int
    tiling: Tiling
    num_sms: int
    deterministic: bool = False
    has_grad_lse: bool = False
    is_empty: bool = False  # There is no query, or no key.
    splits_queries: bool = False  # Several CTAs may share the queries that see a block of keys.


def count_splits(config: BackwardConfig, q_shape: Sequence[Int], k_shape: Sequence[Int]) -> Expr:
    """Among how many CTAs to share each block of keys, where those are too few to fill the GPU."""
    (entries, heads, length, *_), (_, kv_heads, kv_length, *_) = q_shape, k_shape
    tiles = T.max(entries * kv_heads * T.ceildiv(kv_length, config.tiling.tile_n), 1)
    # Under a causal mask, a long tile and a short one make an SM's share.
    wanted = config.num_sms * (2 if config.variant.bounded_right else 1) // tiles
    blocks = T.ceildiv(length, config.tiling.tile_m)
    steps = blocks * (heads // T.max(kv_heads, 1))
    return T.max(T.min(wanted, T.min(blocks, steps // _MIN_SPLIT_STEPS)), 1)
