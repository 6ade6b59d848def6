"""The order in which CTAs visit the tiles of a matrix.

The host precomputes the reciprocals of the divisors. An integer division on the GPU takes some
thirty dependent instructions, which would delay a short kernel's first load.
"""

from __future__ import annotations

from collections.abc import Callable

from warpsmith import core_language as T
from warpsmith.lang.checks import constant
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Expr, Int


@T.meta_class
class FastDivisor:
    """A positive number and its 32-bit reciprocal, with which the GPU divides by multiplying.

    Construct it in the host section.
    """

    def __init__(self, value: Int) -> None:
        self.value = materialize(T.uint32(T.max(value, 1)))
        self.reciprocal = materialize(T.uint32(2**32 - 1) // self.value)

    def divmod(self, x: Int) -> tuple[Expr, Expr]:
        """The quotient and remainder of an int32 that is not negative, as pure expressions."""
        quotient, remainder = _divmod(T.uint32(x), self.value, self.reciprocal, lambda e: e)
        return T.int32(quotient), T.int32(remainder)


def _divmod(
    x: Expr, divisor: Expr, reciprocal: Expr, keep: Callable[[Expr], Expr] = T.bind
) -> tuple[Expr, Expr]:
    """The quotient and remainder of a uint32. Multiplying gives the quotient, or one less."""
    low = keep(T.uint32(T.uint64(x) * T.uint64(reciprocal) >> 32))
    quotient = keep(low + T.uint32(x - low * divisor >= divisor))
    return quotient, keep(x - quotient * divisor)


@T.meta_class
class RasterOrder:
    """Visits `group` rows of tiles at a time, column by column, so that operands stay in L2.

    Construct it in the host section. With `batches`, so many matrices follow one another.
    """

    def __init__(
        self, tiles_m: Int, tiles_n: Int, group: int = 8, batches: Int | None = None
    ) -> None:
        self.group = constant(group, "a raster order's group", 1)
        tiles_m, tiles_n = T.int32(tiles_m), T.int32(tiles_n)
        self.tiles_n, self.count = materialize(tiles_n), materialize(tiles_m * tiles_n)
        self.matrix_tiles = None if batches is None else FastDivisor(self.count)
        if batches is not None:
            self.count = materialize(self.count * batches)
        self.group_tiles = FastDivisor(group * tiles_n)
        self.full_groups = materialize(T.uint32(tiles_m // group))
        self.last_rows = FastDivisor(tiles_m % group)

    def batch(self, index: Int) -> tuple[Int, Int]:
        """The number of the matrix at this position in the order, and the position within it."""
        return (0, index) if self.matrix_tiles is None else self.matrix_tiles.divmod(index)

    def coordinates(self, index: Int) -> tuple[Expr, Expr]:
        """The row and column, in tiles, of the tile at this position in its matrix."""
        tiles = self.group_tiles
        group, within = _divmod(T.uint32(index), tiles.value, tiles.reciprocal)
        is_last = group == self.full_groups
        column, row = _divmod(
            within,
            T.Select(is_last, self.last_rows.value, T.uint32(self.group)),
            T.Select(is_last, self.last_rows.reciprocal, T.uint32((2**32 - 1) // self.group)),
        )
        # Every other group runs right to left, and so starts on the columns that were read last.
        return (
            T.int32(group * T.uint32(self.group) + row),
            T.Select(group & 1 == 0, T.int32(column), self.tiles_n - 1 - T.int32(column)),
        )
