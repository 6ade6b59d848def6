"""The ranges that attention kernels derive from a mask, against its definition pair by pair."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.block_mask import CROSSED, HIDDEN, VISIBLE, BlockMask
from warpsmith.kernels.attention.variant import Variant
from warpsmith.ops import trace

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


@T.jit
def classify(
    q: T.handle,
    k: T.handle,
    v: T.handle,
    cu_seqlens_q: T.handle,
    cu_seqlens_k: T.handle,
    States: T.Buffer(("n", 2, BLOCKS, BLOCKS), "int32"),
    *,
    variant: T.constexpr,
):
    numbers, lengths = (T.float64(0), None, None, None), (None, cu_seqlens_q, cu_seqlens_k)
    args = AttentionArgs(variant, "float16", 8, (q, k, v), numbers, lengths)
    blocks = BlockMask(args, BLOCK, BLOCK)
    with T.launch():
        batch, head = T.cta_id([args.batches, 2])
        j, i = T.thread_id([BLOCKS, BLOCKS])
        mask = args.sequence(batch).mask
        if i * BLOCK < mask.q_length and j * BLOCK < mask.kv_length:
            States[batch, head, i, j] = blocks.state(batch, head, i, j)


def test_a_first_launch_finds_what_mask_mod_does_to_each_block():
    sizes = np.int32([[5, 9], [3, 3], [8, 13]])

    def mask_mod(b, h, i, j):
        return i // sizes[b, h] == j // sizes[b, h]

    traced = trace(mask_mod, "mask_mod", "b, h, i, j", mask=True)
    kernel = ws.compile(
        classify.specialize(variant=Variant(packed=True, mask_mod=traced)), "sm_90a"
    )
    q, offsets = np.zeros((45, 2, 8), "float16"), np.int32([0, 22, 22, 45])
    states = np.full((3, 2, BLOCKS, BLOCKS), -1, "int32")
    kernel.emulate(q, q, q, offsets, offsets, states, sizes, check="strict")
    for b, h, i, j in np.ndindex(states.shape):
        tokens = np.arange(offsets[b + 1] - offsets[b])
        rows, columns = (tokens[x * BLOCK :][:BLOCK] for x in (i, j))
        seen = mask_mod(b, h, rows[:, None], columns)
        expected = VISIBLE if seen.all() else CROSSED if seen.any() else HIDDEN
        assert states[b, h, i, j] == (expected if seen.size else -1)
