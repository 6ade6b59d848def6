"""An online softmax of rows that arrive a block at a time, in wgmma's accumulators.

A thread holds parts of two rows, eight apart, and shares each row with three neighbouring threads.
Its element i lies in row `i // 2 % 2`, and `i // 4 * 8 + i % 2` columns after its first.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from warpsmith import T
from warpsmith.lang.types import Buffer, Expr, Int

# P may grow to 2 ** HEADROOM before a row is rescaled, which float16 holds with ease.
HEADROOM = 8.0
# A shift stays below 2 ** SHIFT_BITS, where rounding it to float32 is off by at most HEADROOM.
SHIFT_BITS = 28


def thread_reduce(combine: Callable[[Expr, Expr], Expr], S: Buffer, row: Int) -> Expr:
    """Combines this thread's elements of a row, in two chains that hide each other's latency."""
    starts = range(0, S.shape[0], 4)
    chains = [
        functools.reduce(combine, (S[start + 2 * row + i] for start in starts)) for i in (0, 1)
    ]
    return combine(*chains)


@T.meta_class
class OnlineSoftmax:
    """Turns scores S into P = 2 ** (S * scale - shift) in place, and keeps each row's sum.

    The shift is usually the row's scaled maximum, but any shift gives the same final result. So it
    is updated only when the maximum has outgrown it by HEADROOM. After the first block that is
    rare, and most blocks need neither shuffles nor a rescaling of the output.

    The rounding error of a huge shift would overflow all of a row's P, or flush it to zero. Such a
    row gets a smaller scale, a power of two, which makes its shift exact. Neighbouring float32
    scores are then still so far apart that only the largest contributes.
    """

    def __init__(self, S: Buffer, scale: Expr, barrier: Int) -> None:
        self.S, self.scale, self.barrier = S, scale, T.uint32(barrier)
        self.row_scale = T.alloc_local((2,), "float32")
        self.shift = T.alloc_local((2,), "float32")
        self.row_sum = T.alloc_local((2,), "float32")  # over this thread's columns
        self.correction = T.alloc_local((2,), "float32")  # 2 ** (old shift - new shift)
        self.needs_rescale = T.local_scalar("bool")

    @T.inline
    def mask(self, visible: Buffer) -> None:
        """Hides each row's columns from `visible[row]` on, counted from this thread's first."""
        for i in T.unroll(self.S.shape[0]):
            hidden: T.let = i // 4 * 8 + i % 2 >= visible[i // 2 % 2]
            self.S[i] = T.Select(hidden, T.float32("-inf"), self.S[i])

    @T.inline
    def first_block(self) -> None:
        """Takes the first block of new rows."""
        for row in T.unroll(2):
            row_max = T.cuda.warp_max(thread_reduce(T.max, self.S, row), 4)
            # Kept finite, since the whole block may be masked and inf - inf is NaN.
            self._set_shift(row, T.max(row_max, T.min_value("float32")))
            self._exponentiate(row)
            self.row_sum[row] = thread_reduce(operator.add, self.S, row)

    @T.inline
    def next_block(self) -> None:
        """Takes a later block. If it sets `needs_rescale`, the caller must `rescale` the output."""
        thread_max = T.alloc_local((2,), "float32")
        for row in T.unroll(2):
            thread_max[row] = thread_reduce(T.max, self.S, row)
        excess = [self._exponent(row, thread_max[row]) for row in range(2)]
        # The whole warpgroup must agree, since it waits for a wgmma in a branch on this.
        outgrown = T.max(*excess) > HEADROOM
        T.ptx["bar.red.or.pred"](self.needs_rescale, self.barrier, T.uint32(128), outgrown)
        # The vote changes no value. It shows the assembler that the branch is warp-uniform, which
        # lets it keep the surrounding loop in uniform registers.
        self.needs_rescale = T.cuda.any_sync(T.uint32(0xFFFFFFFF), self.needs_rescale) != 0
        if self.needs_rescale:
            for row in T.unroll(2):
                row_max = T.cuda.warp_max(thread_max[row], 4)
                before = self._exponent(row, row_max)
                change = T.float32(0)
                if before > 0:
                    self._set_shift(row, row_max)
                    change = self._exponent(row, row_max) - before
                T.ptx.ex2.approx.ftz.f32(self.correction[row], change)
                self.row_sum[row] *= self.correction[row]
        for row in T.unroll(2):
            self._exponentiate(row)
            self.row_sum[row] += thread_reduce(operator.add, self.S, row)

    @T.inline
    def rescale(self, O: Buffer) -> None:
        """Brings an output that was accumulated before the last block to the new shift."""
        for i in T.unroll(O.shape[0]):
            O[i] *= self.correction[i // 2 % 2]

    @T.inline
    def finish(self, inverse_sum: Buffer) -> None:
        """Gives the reciprocal of each row's sum, by which its output is to be multiplied."""
        for row in T.unroll(2):
            T.ptx.rcp.approx.ftz.f32(inverse_sum[row], T.cuda.warp_sum(self.row_sum[row], 4))

    def _exponent(self, row: Int, score: Expr) -> Expr:
        return T.fma(score, self.row_scale[row], -self.shift[row])

    @T.inline
    def _set_shift(self, row: Int, row_max: Expr) -> None:
        """Sets a row's scale and shift so that the score `row_max` gives a P near 1."""
        # For a maximum of m * 2**e, `limit` has the bits of 2 ** (SHIFT_BITS - 1 - e). Positive
        # floats are ordered as their bits are, and if this power overflows, its bits exceed those
        # of any float.
        exponent_bits: T.let = T.reinterpret("uint32", row_max) & T.uint32(0xFF << 23)
        limit: T.let = T.uint32((2 * 127 + SHIFT_BITS - 1) << 23) - exponent_bits
        scale_bits: T.let = T.min(T.reinterpret("uint32", self.scale), limit)
        self.row_scale[row] = T.reinterpret("float32", scale_bits)
        self.shift[row] = row_max * self.row_scale[row]

    @T.inline
    def _exponentiate(self, row: Int) -> None:
        for i in T.unroll(self.S.shape[0] // 2):
            score = T.meta_var(self.S[i // 2 * 4 + 2 * row + i % 2])
            T.ptx.ex2.approx.ftz.f32(score, self._exponent(row, score))
