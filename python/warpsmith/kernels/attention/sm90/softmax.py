"""An online softmax of rows that arrive a block at a time, in wgmma's accumulators."""

from __future__ import annotations

import math

from warpsmith import T, Tx
from warpsmith.lang.types import Buffer, Expr, Int

LN_2 = math.log(2)
# How far P may grow before a row's shift moves. float16 holds no more.
MAX_WEIGHT = {"float16": 2.0**15, "bfloat16": 2.0**24}
# A shift stays below 2 ** SHIFT_BITS, where rounding it to float32 is off by at most 8.
SHIFT_BITS = 28


def alloc_rows(S: Buffer, dtype: str = "float32") -> Buffer:
    """A value for each row of S, in each of the threads that share the row."""
    return T.alloc_local((S.shape[0], 1), dtype, layout=S.layout.reduce(S.shape, axes=1))


@T.meta_class
class OnlineSoftmax:
    """Turns scores S into P = 2 ** (S * scale - shift) in place, and keeps each row's sum.

    Any shift gives the same final result, as long as P neither overflows nor vanishes. So a row
    keeps the maximum of its first block, and later blocks need no maximum, no shuffles and no
    rescaling of the output. Their sums show the rare block that has outgrown the shift, which is
    then taken again. Each row moves its shift by itself, so its bits do not depend on the others.

    The rounding error of a huge shift would overflow all of a row's P, or flush it to zero. Such a
    row gets a smaller scale, a power of two, which makes its shift exact. Neighbouring float32
    scores are then still so far apart that only the largest contributes.
    """

    def __init__(self, S: Buffer, scale: Expr, dtype: str, barrier: Int) -> None:
        self.S, self.scale, self.barrier = S, scale, T.uint32(barrier)
        self.limit = MAX_WEIGHT[dtype]
        self.row_scale, self.shift = alloc_rows(S), alloc_rows(S)
        self.row_sum, self.block_sum = alloc_rows(S), alloc_rows(S)  # over this thread's columns
        self.overflowed = T.local_scalar("bool")

    @T.inline
    def first_block(self) -> None:
        """Takes the first block of new rows."""
        row_max = alloc_rows(self.S)
        Tx.wg.max(row_max, self.S)
        # Kept finite, since the whole block may be masked and inf - inf is NaN.
        Tx.wg.maximum(row_max, row_max, T.min_value("float32"))
        Tx.wg.map(self.row_scale, self._scale_for, row_max)
        Tx.wg.mul(self.shift, row_max, self.row_scale)
        self._exponentiate(self.row_sum)

    @T.inline
    def try_block(self) -> None:
        """Takes a later block, unless it sets `overflowed`. S is then lost."""
        self._exponentiate(self.block_sum)
        sums = self.block_sum.local()
        # The whole warpgroup must agree, since it takes the block again with a wgmma.
        is_over = T.max(sums[0], sums[1]) > self.limit
        T.ptx["bar.red.or.pred"](self.overflowed, self.barrier, T.uint32(128), is_over)
        # The vote changes no value. It shows the assembler that the branch is warp-uniform, which
        # lets it keep the surrounding loop in uniform registers.
        self.overflowed = T.cuda.any_sync(-1, self.overflowed) != 0

    @T.inline
    def skip_try(self) -> None:
        """Treats every row as if it had overflowed, and keeps S."""
        Tx.wg.fill(self.block_sum, math.inf)
        self.overflowed = True

    @T.inline
    def retake_block(self, O: Buffer) -> None:
        """Moves the shifts of the rows that overflowed, rescales their O, and takes the block."""
        row_max, correction = alloc_rows(self.S), alloc_rows(self.S)
        Tx.wg.max(row_max, self.S)
        for row in T.unroll(2):
            correction.local()[row] = self._move_shift(row, row_max.local()[row])
        Tx.wg.mul(self.row_sum, self.row_sum, correction)
        self._exponentiate(self.block_sum)
        T.wgmma_wait()
        Tx.wg.mul(O, O, correction)

    @T.inline
    def add_block(self) -> None:
        """Ends a later block."""
        Tx.wg.add(self.row_sum, self.row_sum, self.block_sum)

    @T.inline
    def finish(self, inverse_sum: Buffer) -> None:
        """Gives the reciprocal of each row's sum, or 0 if the row has no visible key."""
        Tx.wg.sum(self.row_sum, self.row_sum, thread_reduce=True)
        Tx.wg.map(inverse_sum, lambda x: T.Select(x == 0, 0.0, T.cuda.rcp_approx(x)), self.row_sum)

    def log_sum_exp(self) -> Buffer:
        """Each row's, in natural logarithms, after `finish`."""

        def of_row(total: Expr, row_scale: Expr, shift: Expr) -> Expr:
            peak = shift * T.cuda.rcp_approx(row_scale)  # exact, if the row has its own scale
            whole = T.Select(row_scale == self.scale, shift * LN_2, peak * (self.scale * LN_2))
            return T.log(total) + whole

        lse = alloc_rows(self.S)
        Tx.wg.map(lse, of_row, self.row_sum, self.row_scale, self.shift)
        return lse

    @T.func
    def _move_shift(self, row: Int, row_max: Expr) -> Expr:
        """For one of this thread's rows. It gives 2 ** (old shift - new shift)."""
        row_scale, shift = self.row_scale.local(), self.shift.local()
        before = _exponent(row_max, row_scale[row], shift[row])
        moves = (T.cuda.warp_max(self.block_sum.local()[row], 4) > self.limit) & (before > 0)
        row_scale[row] = T.Select(moves, self._scale_for(row_max), row_scale[row])
        shift[row] = T.Select(moves, row_max * row_scale[row], shift[row])
        after = _exponent(row_max, row_scale[row], shift[row])
        return T.Select(moves, T.cuda.exp2_approx(after - before), 1.0)

    def _scale_for(self, row_max: Expr) -> Expr:
        # For a maximum of m * 2**e, `limit` has the bits of 2 ** (SHIFT_BITS - 1 - e). Positive
        # floats are ordered as their bits are, and if this power overflows, its bits exceed those
        # of any float.
        exponent_bits = T.reinterpret("uint32", row_max) & T.uint32(0xFF << 23)
        limit = T.uint32((2 * 127 + SHIFT_BITS - 1) << 23) - exponent_bits
        return T.reinterpret("float32", T.min(T.reinterpret("uint32", self.scale), limit))

    def _exponentiate(self, sums: Buffer) -> None:
        operands = self.S, self.row_scale, self.shift
        Tx.wg.map(self.S, lambda *each: T.cuda.exp2_approx(_exponent(*each)), *operands)
        Tx.wg.sum(sums, self.S, thread_reduce=False)


def _exponent(score: Expr, scale: Expr, shift: Expr) -> Expr:
    return T.fma(score, scale, -shift)
