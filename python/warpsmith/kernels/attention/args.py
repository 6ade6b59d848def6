"""The arguments of an attention kernel, and the sequences in its arrays."""

from __future__ import annotations

import math
from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.kernels.attention.checks import MAX_LENGTH, MAX_WINDOW
from warpsmith.kernels.attention.mask import Mask
from warpsmith.kernels.attention.scores import Scores
from warpsmith.kernels.attention.variant import Variant
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.ops import bind

# A precise tanh takes five times as long, and a precise division's subroutine serialises wgmma.
_APPROXIMATIONS = {"tanh": T.cuda.tanh_approx, "divide": T.cuda.fdividef}


class Sequence(NamedTuple):
    """Where one request lies: its query i is `Q[entry, head, q_start + i]`, and so for keys."""

    entry: Int
    q_start: Int
    kv_start: Int
    mask: Mask  # which has the lengths


class AttentionArgs:
    """Matches a kernel's parameters, on the host. Those that the variant lacks are None.

    Q, K and V are (entries, heads, length, head_dim). Packed arrays are viewed as one entry, which
    holds all `batches` sequences. Paged K and V keep their own shape. A `head_dim` of None is taken
    from the arrays.
    """

    def __init__(
        self,
        variant: Variant,
        dtype: str,
        head_dim: int | None,
        qkv: tuple[Expr, Expr, Expr],
        numbers: tuple[Expr, Expr | None, Expr | None, Expr | None],
        lengths: tuple[Expr | None, Expr | None, Expr | None],
        page_table: Expr | None = None,
    ) -> None:
        """`numbers` are NUMBER_OPERANDS, and `lengths` are `kv_lengths` and both `cu_seqlens`."""
        self.variant, self.dtype = variant, dtype
        self.head_dim = T.int32() if head_dim is None else head_dim
        self.heads, self.kv_heads, length, kv_length = (T.int32() for _ in range(4))
        entries = 1 if variant.packed else T.int32()
        self.Q = self.match(qkv[0], (entries, self.heads, length, self.head_dim))
        if variant.paged:
            shape = (T.int32(), kv_length, self.kv_heads, self.head_dim)
            self.K, self.V = (self.match(x, shape) for x in qkv[1:])
            assert page_table is not None
            width, strides = T.int32(), (T.int64(), T.int64())
            self.page_table = T.match_buffer(page_table, (entries, width), "int32", strides=strides)
            kv_length = T.bind(T.int32(T.min(T.int64(width) * kv_length, MAX_LENGTH)))
        else:
            self.K = self.match(qkv[1], (entries, self.kv_heads, kv_length, self.head_dim))
            self.V = self.match(qkv[2], self.K.shape)
        self.max_kv_length = kv_length
        if variant.packed:
            offsets = T.int32()
            self.cu_seqlens = [_match_vector(handle, offsets) for handle in lengths[1:]]
        self.batches = offsets - 1 if variant.packed else entries
        self.kv_lengths = _match_vector(lengths[0], entries) if variant.kv_lengths else None
        scale, softcap, *sides = numbers
        self._check(length, kv_length, *numbers)
        self.left, self.right = (None if x is None else T.bind(T.int32(x)) for x in sides)
        self.group = T.bind(self.heads // self.kv_heads)  # the heads of Q that share one of K
        (score_mod,) = bind(variant.score_mod, using=_APPROXIMATIONS)
        (self.mask_mod,) = bind(variant.mask_mod)
        self.scores = Scores(self.head_dim, scale, softcap, score_mod)

    def match(self, handle: Expr, shape: tuple[Int, ...]) -> Buffer:
        """An array that is laid out as Q or K may be, as a buffer of their four dimensions."""
        entry, head, row = T.int64(), T.int64(), T.int64()
        if not self.variant.packed:
            return T.match_buffer(
                handle, shape, self.dtype, strides=(entry, head, row, 1), align=16
            )
        _, heads, tokens, head_dim = shape
        X = T.match_buffer(
            handle, (tokens, heads, head_dim), self.dtype, strides=(row, head, 1), align=16
        )
        return T.decl_buffer(shape, self.dtype, X.data, (row, head, row, 1), layout=None)

    def match_lse(self, handle: Expr) -> Buffer:
        """A dense array with a float32 for each row of Q. A packed one is (heads, tokens)."""
        shape = self.Q.shape[:3]
        if self.variant.packed:
            return T.match_buffer(handle, shape[1:], "float32").view(*shape)
        return T.match_buffer(handle, shape, "float32")

    def sequence(self, batch: Int) -> Sequence:
        """Reads a request's lengths, and brings those that are out of range into the arrays."""
        entry, q_start, kv_start = batch, T.int32(0), T.int32(0)
        q_length, kv_length = self.Q.shape[2], self.max_kv_length
        if self.variant.packed:
            entry = 0
            q_start, q_length = _segment(self.cu_seqlens[0], batch, q_length)
            kv_start, kv_length = _segment(self.cu_seqlens[1], batch, kv_length)
        elif self.kv_lengths is not None:
            kv_length = clamp(self.kv_lengths[batch], 0, kv_length)
        return Sequence(entry, q_start, kv_start, self.mask(q_length, kv_length))

    @T.func
    def count_sequences(self) -> Int:
        """A whole warp counts the requests. Packed ones end at an offset that falls.

        So no two of them share a token, whatever the offsets are.
        """
        if not self.variant.packed:
            return self.batches
        count = self.batches
        for batch in range(T.lane_id([32]), self.batches, 32, unroll=False):
            for offsets in T.static(self.cu_seqlens):
                if offsets[batch + 1] < offsets[batch]:
                    count = T.min(count, batch)
        return T.int32(T.cuda.reduce_min_sync_u32(-1, T.uint32(count)))

    @T.inline
    def clear_unused(
        self, Out: Buffer, Lse: Buffer | None, sequences: Int, cta: Expr, ctas: Int, side: int = 0
    ) -> None:
        """One warp of each CTA gives zeros to the packed tokens outside the first `sequences`.

        They are queries or, if `side` is 1, keys.
        """
        _, heads, tokens, head_dim = T.meta_var(Out.shape)
        start, end = (clamp(self.cu_seqlens[side][b], 0, tokens) for b in (0, sequences))
        lane = T.lane_id([32])
        zeros = T.alloc_local((8,), Out.dtype)
        Tx.zero(zeros)
        for index in range(cta, start + tokens - end, ctas, unroll=False):
            token = index if index < start else index - start + end
            for head in range(heads, unroll=False):
                if 8 * lane < head_dim:
                    Tx.copy(
                        Out[0, head, token, 8 * lane : 8 * lane + 8],
                        zeros,
                        dispatch="vec_128b",
                    )
                if Lse is not None and lane == 0:
                    Lse[0, head, token] = -math.inf

    def mask(self, q_length: Int, kv_length: Int) -> Mask:
        """The mask of a sequence of these lengths."""
        return Mask(self.variant, q_length, kv_length, self.left, self.right, self.mask_mod)

    @T.inline
    def _check(
        self, length: Expr, kv_length: Expr, scale: Expr, softcap: Expr | None, *sides: Expr | None
    ) -> None:
        assert self.kv_heads != 0 and self.heads % self.kv_heads == 0, "heads share keys evenly"
        assert length <= MAX_LENGTH and kv_length <= MAX_LENGTH, "a length is at most 2**29"
        assert scale == 0 or 1e-38 <= scale <= 1e38, "scale is 0, or from 1e-38 to 1e38"
        if softcap is not None:
            assert 1e-38 <= softcap <= 1e38, "softcap is from 1e-38 to 1e38"
        for side in T.static(sides):
            if side is not None:
                assert 0 <= side <= MAX_WINDOW, "a side of the window is from 0 to 2**30"


def clamp(value: Int, low: Int, high: Int) -> Expr:
    """`value` if it lies from `low` to `high`, or else the nearer of those. It is read once."""
    return T.bind(T.min(T.max(value, low), high))


def _match_vector(handle: Expr | None, size: Int) -> Buffer:
    assert handle is not None
    return T.match_buffer(handle, (size,), "int32", strides=(T.int64(),))


def _segment(offsets: Buffer, batch: Int, tokens: Int) -> tuple[Expr, Expr]:
    """The start and length of a packed sequence."""
    start = clamp(offsets[batch], 0, tokens)
    return start, T.bind(clamp(offsets[batch + 1], start, tokens) - start)
