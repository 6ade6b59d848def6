"""An online softmax of rows that arrive a block at a time, in wgmma's accumulators."""

from __future__ import annotations

import math

from warpsmith import T, Tx
from warpsmith.lang.types import Buffer, Expr, Int

LN_2 = math.log(2)
# P may grow to 2 ** HEADROOM before a row is rescaled, which float16 holds with ease.
HEADROOM = 8.0
# A shift stays below 2 ** SHIFT_BITS, where rounding it to float32 is off by at most HEADROOM.
SHIFT_BITS = 28


def alloc_rows(S: Buffer, dtype: str = "float32") -> Buffer:
    """A value for each row of S, in each of the threads that share the row."""
    return T.alloc_local((S.shape[0], 1), dtype, layout=S.layout.reduce(S.shape, axes=1))


@T.meta_class
class OnlineSoftmax:
    """Turns scores S into P = 2 ** (S * scale - shift) in place, and keeps each row's sum.

    The shift is usually the row's scaled maximum, but any shift gives the same final result. So it
    is updated only when the maximum has outgrown it by HEADROOM. After the first block that is
    rare, and most blocks need neither shuffles nor a rescaling of the output. Each row moves
    its shift by itself, so its bits do not depend on the others.

    The rounding error of a huge shift would overflow all of a row's P, or flush it to zero. Such a
    row gets a smaller scale, a power of two, which makes its shift exact. Neighbouring float32
    scores are then still so far apart that only the largest contributes.
    """

    def __init__(self, S: Buffer, scale: Expr, barrier: Int) -> None:
        self.S, self.scale, self.barrier = S, scale, T.uint32(barrier)
        self.row_scale, self.shift = alloc_rows(S), alloc_rows(S)
        self.row_sum = alloc_rows(S)  # over this thread's columns
        self.correction = alloc_rows(S)  # 2 ** (old shift - new shift)
        self.needs_rescale = T.local_scalar("bool")

    @T.inline
    def first_block(self) -> None:
        """Takes the first block of new rows."""
        row_max = alloc_rows(self.S)
        Tx.wg.max(row_max, self.S)
        # Kept finite, since the whole block may be masked and inf - inf is NaN.
        Tx.wg.maximum(row_max, row_max, T.min_value("float32"))
        Tx.wg.map(self.row_scale, self._scale_for, row_max)
        Tx.wg.mul(self.shift, row_max, self.row_scale)
        self._exponentiate(accumulate=False)

    @T.inline
    def next_block(self) -> None:
        """Takes a later block. If it sets `needs_rescale`, the caller must `rescale` the output."""
        row_max = alloc_rows(self.S)
        Tx.wg.max(row_max, self.S, thread_reduce=False)
        rows = row_max.local(), self.row_scale.local(), self.shift.local()
        outgrown = T.max(*(_exponent(*(x[row] for x in rows)) for row in range(2))) > HEADROOM
        # The whole warpgroup must agree, since it waits for a wgmma in a branch on this.
        T.ptx["bar.red.or.pred"](self.needs_rescale, self.barrier, T.uint32(128), outgrown)
        # The vote changes no value. It shows the assembler that the branch is warp-uniform, which
        # lets it keep the surrounding loop in uniform registers.
        self.needs_rescale = T.cuda.any_sync(T.uint32(0xFFFFFFFF), self.needs_rescale) != 0
        if self.needs_rescale:
            Tx.wg.max(row_max, row_max, thread_reduce=True)
            for row in T.unroll(2):
                self.correction.local()[row] = self._update_shift(row, *rows)
            Tx.wg.mul(self.row_sum, self.row_sum, self.correction)
        self._exponentiate(accumulate=True)

    @T.inline
    def rescale(self, O: Buffer) -> None:
        """Brings an output that was accumulated before the last block to the new shift."""
        Tx.wg.mul(O, O, self.correction)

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
    def _update_shift(self, row: Int, row_max: Buffer, row_scale: Buffer, shift: Buffer) -> Expr:
        """Moves the shift of one of this thread's rows if need be, and gives its correction."""
        before = _exponent(row_max[row], row_scale[row], shift[row])
        moves = before > HEADROOM
        row_scale[row] = T.Select(moves, self._scale_for(row_max[row]), row_scale[row])
        shift[row] = T.Select(moves, row_max[row] * row_scale[row], shift[row])
        after = _exponent(row_max[row], row_scale[row], shift[row])
        return T.Select(moves, T.cuda.exp2_approx(after - before), 1.0)

    def _scale_for(self, row_max: Expr) -> Expr:
        # For a maximum of m * 2**e, `limit` has the bits of 2 ** (SHIFT_BITS - 1 - e). Positive
        # floats are ordered as their bits are, and if this power overflows, its bits exceed those
        # of any float.
        exponent_bits = T.reinterpret("uint32", row_max) & T.uint32(0xFF << 23)
        limit = T.uint32((2 * 127 + SHIFT_BITS - 1) << 23) - exponent_bits
        return T.reinterpret("float32", T.min(T.reinterpret("uint32", self.scale), limit))

    def _exponentiate(self, accumulate: bool) -> None:
        operands = self.S, self.row_scale, self.shift
        Tx.wg.map(self.S, lambda *each: T.cuda.exp2_approx(_exponent(*each)), *operands)
        Tx.wg.sum(self.row_sum, self.S, accum=accumulate, thread_reduce=False)


def _exponent(score: Expr, scale: Expr, shift: Expr) -> Expr:
    return T.fma(score, scale, -shift)
