"""The ranges that attention kernels derive from a mask, against its definition pair by pair."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.variant import Variant

SIDE, BLOCK = 24, 4
BLOCKS = SIDE // BLOCK


@T.jit
def survey(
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
    Visible: T.Buffer(("n", SIDE, SIDE), "bool"),
    Ranges: T.Buffer(("n", SIDE, SIDE, 5), "int32"),
    lse: T.Optional(T.handle),
    *,
    variant: T.constexpr,
):
    numbers = scale, softcap, window_left, window_right
    args = AttentionArgs(
        variant, "float16", None, (q, k, v), numbers, (kv_lengths, cu_seqlens_q, cu_seqlens_k)
    )
    T.device_entry()
    batch = T.cta_id([args.batches])
    j, i = T.thread_id([SIDE, SIDE])
    mask = args.sequence(batch).mask
    Visible[batch, i, j] = mask.visible(batch, 0, i, j)
    found = (*mask.key_blocks(i, BLOCK, BLOCK), *mask.query_blocks(j, BLOCK, BLOCK))
    for index, value in T.static(enumerate((*found, mask.crosses(i, BLOCK, j, BLOCK)))):
        Ranges[batch, i, j, index] = T.int32(value)


def span(flags):
    (where,) = flags.nonzero()
    return [where[0], where[-1] + 1] if where.size else [0, 0]


@pytest.mark.parametrize(
    "causal, left, right, packed",
    [(True, None, None, False), ("bottom_right", 5, None, False), (False, 2, 6, True)],
)
def test_ranges_are_exactly_the_blocks_with_a_visible_pair(causal, left, right, packed):
    variant = Variant(causal, False, left is not None, right is not None, not packed, packed)
    if packed:
        q, k = np.zeros((30, 1, 8), "float16"), np.zeros((31, 1, 8), "float16")
        arrays = np.int32([-3, 21, 21, 28, 99]), np.int32([0, 6, 8, 31, 2])
        lengths = [(21, 6), (0, 2), (7, 23), (2, 0)]
    else:
        q, k = np.zeros((4, 1, 18, 8), "float16"), np.zeros((4, 1, 23, 8), "float16")
        arrays, lengths = (np.int32([-1, 7, 18, 99]),), [(18, 0), (18, 7), (18, 18), (18, 23)]
    visible, ranges = np.zeros((4, SIDE, SIDE), bool), np.zeros((4, SIDE, SIDE, 5), "int32")
    sides = [side for side in (left, right) if side is not None]
    kernel = ws.compile(survey.specialize(variant=variant, **variant.absent()), "sm_90a")
    kernel.emulate(q, k, k, 0.0, *sides, *arrays, visible, ranges)

    i, j = np.ogrid[:SIDE, :SIDE]
    for (m, n), seen, found in zip(lengths, visible, ranges[:, ::BLOCK, ::BLOCK], strict=True):
        past = j - i - (0 if causal is True else n - m)
        band = (j < n) & (past <= (0 if causal else right)) & (past >= -(left or SIDE))
        np.testing.assert_array_equal(seen, band & (i < m))
        some = seen.reshape(BLOCKS, BLOCK, BLOCKS, BLOCK).any(axis=(1, 3))
        assert found[:, 0, :2].tolist() == [span(row) for row in some]
        assert found[0, :, 2:4].tolist() == [span(column) for column in some.T]
        whole = band.reshape(BLOCKS, BLOCK, BLOCKS, BLOCK).all(axis=(1, 3))
        np.testing.assert_array_equal(found[..., 4], ~whole)
