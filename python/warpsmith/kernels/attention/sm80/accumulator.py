"""A warp's running result: the two GEMMs of a block of keys, and the softmax between them."""

from __future__ import annotations

import functools
import itertools
import math

from warpsmith import T, Tx
from warpsmith.kernels.attention.scores import Scores
from warpsmith.kernels.attention.sm80.config import MMA_K, SWIZZLE_COLUMNS, Spec
from warpsmith.kernels.attention.sm80.partials import reciprocal, weight
from warpsmith.kernels.attention.sm80.queries import QueryTile
from warpsmith.lang.types import Bool, Buffer, Expr, Int
from warpsmith.layout import mma_fragment_layout

MAX_SHIFT = 256.0  # Rounding a shift up to this size changes a weight by 1e-5 at most.


def fragment(operand: str, shape: tuple[int, int], dtype: str = "float32") -> Buffer:
    """An operand of mma.sync in a warp's registers."""
    return T.alloc_local(shape, dtype, layout=mma_fragment_layout(operand, shape))


@T.meta_class
class Accumulator:
    """For each of a warp's rows, the highest score so far, and sums of weights relative to that.

    `total` sums the weights, each lane its own until `finish`, and `O` the weighted values.
    """

    def __init__(self, spec: Spec, scores: Scores, warp: Expr) -> None:
        self.spec, self.scores, self.warp = spec, scores, warp
        self.rows, self.keys = spec.tiling.warp_m, spec.tiling.warp_n
        self.top = T.bind(warp % spec.tiling.warps_m * self.rows)  # in the tile of Q
        self.left = T.bind(warp // spec.tiling.warps_m * self.keys)  # in a block of keys
        self.S = fragment("C", (self.rows, self.keys))
        # In blocks of columns, since ldmatrix cannot follow a swizzle through a block and a half.
        edges = itertools.pairwise([*range(0, spec.mma_dim, SWIZZLE_COLUMNS), spec.mma_dim])
        self.O = [(slice(a, b), fragment("C", (self.rows, b - a))) for a, b in edges]
        self.peak, self.total = self.row_values(), self.row_values()

    def row_values(self) -> Buffer:
        """A float32 for each row, in the four lanes that share the row."""
        layout = mma_fragment_layout("C", self.S.shape).reduce(self.S.shape, axes=1)
        return T.alloc_local((self.rows, 1), "float32", layout=layout)

    @T.inline
    def clear(self) -> None:
        for _, O in T.static(self.O):
            Tx.warp.zero(O)
        Tx.warp.zero(self.total)
        Tx.warp.fill(self.peak, T.min_value("float32"))  # finite, since inf - inf is NaN

    @T.inline
    def multiply_keys(self, Qs: Buffer, Ks: Buffer, stage: Int) -> None:
        """S = Q @ K.T."""
        for k in T.static(range(0, self.spec.mma_dim, MMA_K)):
            q = fragment("A", (self.rows, MMA_K), self.spec.dtype)
            keys = fragment("B", (MMA_K, self.keys), self.spec.dtype)
            Tx.warp.copy(q, Qs[self.top : self.top + self.rows, k : k + MMA_K])
            Tx.warp.copy(
                keys.permute(1, 0), Ks[stage, self.left : self.left + self.keys, k : k + MMA_K]
            )
            Tx.warp.gemm(self.S, q, keys, self.S, beta=float(k > 0))

    @T.inline
    def modify(self, tile: QueryTile, key: Int, is_crossed: Bool) -> None:
        """Transforms and masks the scores of the block that starts at `key`."""
        first: T.let = key + self.left

        def indices(i: Expr, j: Expr) -> tuple[Int, Int, Int, Int]:
            return tile.batch, tile.head(self.top + i), tile.query(self.top + i), first + j

        if not self.scores.is_identity:
            Tx.warp.map(
                self.S,
                lambda product, i, j: self.scores.transform(product, *indices(i, j)),
                self.S,
                lambda i, j: i,
                lambda i, j: j,
            )
        if is_crossed:
            mask = tile.mask

            def is_visible(i: Expr, j: Expr) -> Bool:
                # Counted from the block's start, the bounds cost one comparison each.
                query = tile.query(self.top + i)
                visible = T.And(j < mask.end_key(query) - first, mask.allows(*indices(i, j)))
                if not self.spec.variant.window_left:
                    return visible
                return T.And(j >= mask.first_key(query) - first, visible)

            Tx.warp.select(self.S, self.S, -math.inf, is_visible)

    @T.inline
    def softmax(self) -> None:
        """Turns the scores into weights, and brings the earlier sums to the new peaks."""
        new_peak, shift = self.row_values(), self.row_values()
        Tx.warp.max(new_peak, self.S)
        Tx.warp.maximum(new_peak, new_peak, self.peak)
        self._rescale(new_peak)
        # One fma gives a score's exponent, unless the shift is too large to round harmlessly.
        Tx.warp.mul(shift, self.peak, -self.scores.factor)
        largest = functools.reduce(T.max, [abs(shift.local()[i]) for i in range(self.rows // 8)])
        if T.cuda.any_sync(-1, largest > MAX_SHIFT) != 0:
            Tx.warp.sub(self.S, self.S, self.peak)
            Tx.warp.zero(shift)
        Tx.warp.fma(self.S, self.S, self.scores.factor, shift)
        Tx.warp.map(self.S, T.cuda.exp2_approx, self.S)
        Tx.warp.sum(self.total, self.S, accum=True, thread_reduce=False)

    @T.inline
    def multiply_values(self, Vs: Buffer, stage: Int) -> None:
        """O += P @ V."""
        for k in T.static(range(0, self.keys, MMA_K)):
            P = fragment("A", (self.rows, MMA_K), self.spec.dtype)
            Tx.warp.cast(P, self.S[:, k : k + MMA_K])
            first: T.let = self.left + k
            for columns, O in T.static(self.O):
                values = fragment("B", (MMA_K, O.shape[1]), self.spec.dtype)
                Tx.warp.copy(values, Vs[stage, first : first + MMA_K, columns])
                Tx.warp.gemm(O, P, values, O, beta=1.0)

    @T.inline
    def finish(self) -> None:
        """Completes each row's total."""
        Tx.warp.sum(self.total, self.total, thread_reduce=True)

    @T.inline
    def store_partials(self, Partials: Buffer) -> None:
        """Stores the warp's sums in a shared (warps_n, tile_m) array of partial results."""
        width = T.meta_var(self.spec.mma_dim)
        own = Partials.sub[self.left // self.keys, self.top : self.top + self.rows]
        for columns, O in T.static(self.O):
            Tx.warp.copy(own[:, columns], O)
        Tx.warp.copy(own[:, width : width + 1], self.peak)
        Tx.warp.copy(own[:, width + 1 : width + 2], self.total)

    @T.inline
    def normalize(self, Os: Buffer) -> None:
        """Stores the warp's rows of the result in a shared tile."""
        scale = self.row_values()
        Tx.warp.map(scale, reciprocal, self.total)
        for columns, O in T.static(self.O):
            rounded = T.alloc_cast_frag(O, self.spec.dtype)
            Tx.warp.mul(rounded, O, scale)
            Tx.warp.copy(Os[self.top : self.top + self.rows, columns], rounded)
        T.cuda.warp_sync()

    @T.inline
    def _rescale(self, new_peak: Buffer) -> None:
        decay = self.row_values()
        Tx.warp.map(decay, weight, self.peak, new_peak, self.scores.factor)
        Tx.warp.cast(self.peak, new_peak)
        Tx.warp.mul(self.total, self.total, decay)
        for _, O in T.static(self.O):
            Tx.warp.mul(O, O, decay)
