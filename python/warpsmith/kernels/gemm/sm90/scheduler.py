"""Which tiles of C a CTA computes, and over which K-tiles."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.lang import RasterOrder, RasterScheduler
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Expr, Int


@T.meta_class
class SplitK:
    """Divides `k_tiles` into `splits` ranges. Construct it in the host section."""

    def __init__(self, k_tiles: Expr, splits: Int) -> None:
        self.shortest, self.longer = materialize(k_tiles // splits), materialize(k_tiles % splits)

    def range(self, split: Int) -> tuple[Expr, Expr]:
        """The first K-tile of a split, and how many it has."""
        first = split * self.shortest + T.min(split, self.longer)
        return first, self.shortest + T.int32(split < self.longer)


class TileScheduler(RasterScheduler):
    """Gives `row` and `column`, the corner of this CTA's part of each cluster-sized tile.

    C has this `shape`, and the CTA this `rank` in its cluster.
    """

    def __init__(
        self,
        order: RasterOrder,
        clusters: Expr,
        tiling: Tiling,
        spec: GemmSpec,
        shape: tuple[Expr, Expr],
        rank: Int,
    ) -> None:
        super().__init__(order, clusters)
        self.tiling, (self.m, self.n) = tiling, shape
        self.shifts_columns = tiling.shifts_columns(spec)
        self.rank_m = rank % tiling.cluster_m
        self.rank_n = rank // tiling.cluster_m % tiling.cluster_n
        self.row, self.column, self.row_shift = (T.local_scalar("int32") for _ in range(3))

    def _locate(self) -> None:
        super()._locate()
        t = self.tiling
        top = (self.m_idx * t.cluster_m + self.rank_m) * t.m
        # TMA zero-fills a row outside the matrix more slowly than it loads one, which would make
        # the last row of tiles the slowest. So a tile that overhangs C is shifted up, in units of
        # the rows that are stored together. Warps that then repeat the tile above store nothing.
        unit = t.row_shift_step
        self.row_shift = T.min(top, T.max(top + t.m - self.m, 0) // unit * unit)
        self.row = top - self.row_shift
        self.column = (self.n_idx * t.cluster_n + self.rank_n) * t.n
        # Without these the compiler delays the arithmetic until the first load, which it holds up.
        T.evaluate(T.cuda.wgmma.noop_barrier(self.row))
        T.evaluate(T.cuda.wgmma.noop_barrier(self.column))

    def column_shift(self) -> Int:
        """How far to the left a tile that overhangs C starts its loads of B, to avoid zero fill.

        The MMAs skip as many rows of the stage, and so run on into those of A that follow it. What
        they make of those lies outside C.
        """
        if not self.shifts_columns:
            return 0
        overhang = T.max(self.column - self.n + self.tiling.n, 0)
        return T.min(T.min(overhang, self.column), self.tiling.m) // 8 * 8

    def multicasts(self) -> tuple[tuple[int, Int, Int], tuple[int, Int, Int]]:
        """For `Load`: A is multicast along this CTA's row of the cluster, and B down its column."""
        t = self.tiling
        first_row = sum(1 << i * t.cluster_m for i in range(t.cluster_n))
        first_column = (1 << t.cluster_m) - 1
        return (
            (t.cluster_n, self.rank_n, first_row << self.rank_m),
            (t.cluster_m, self.rank_m, first_column << self.rank_n * t.cluster_m),
        )
