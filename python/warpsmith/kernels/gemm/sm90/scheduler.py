"""Which tiles of C a CTA computes, and over which K-tiles."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith import T
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.parts.scalars import materialize
from warpsmith.lang import RasterOrder
from warpsmith.lang.types import Expr, Int


class Multicast(NamedTuple):
    """A CTA's place among the CTAs of its cluster that read the same tile of an operand."""

    rank: Int  # which part of the tile it loads for them all
    mask: Int  # a bit for each of them


@T.meta_class
class TileScheduler:
    """Gives cluster-sized tiles to the `clusters` in rotation. Construct it in the host section.

    After `start` and each `advance`, `row` and `column` are the corner of this CTA's tile, which
    covers `k_tiles` K-tiles from `first_k_tile` on.
    """

    def __init__(self, args: GemmArgs, tiling: Tiling, clusters: Expr, grid_splits: Int) -> None:
        self.tiling, self.m, self.clusters = tiling, args.m, clusters
        tiles_m = T.ceildiv(args.m, tiling.m * tiling.cluster_m)
        tiles_n = T.ceildiv(args.n, tiling.n * tiling.cluster_n)
        self.order = RasterOrder(tiles_m, tiles_n, tiling.raster_group)
        # If K does not split evenly, the first `longer_splits` splits have one more K-tile.
        k_tiles, splits = T.ceildiv(args.k, args.spec.tile_k), grid_splits * tiling.cluster_split_k
        self.min_k_tiles = materialize(k_tiles // splits)
        self.longer_splits = materialize(k_tiles % splits)

    def start(self, cluster: Expr, rank: Expr, grid_split: Expr) -> None:
        """Goes to the first tile of the CTA with this `rank` in a cluster."""
        t = self.tiling
        self.rank_m, self.rank_n = rank % t.cluster_m, rank // t.cluster_m % t.cluster_n
        split = grid_split * t.cluster_split_k + rank % t.cluster_split_k
        self.first_k_tile = split * self.min_k_tiles + T.min(split, self.longer_splits)
        self.k_tiles = self.min_k_tiles + T.int32(split < self.longer_splits)
        self.position = materialize(cluster)
        self.row, self.column, self.row_shift = (T.local_scalar("int32") for _ in range(3))
        self._locate()

    def has_tile(self) -> Expr:
        """Whether there is work left."""
        return self.position < self.order.count

    @T.inline
    def advance(self) -> None:
        """Goes to the next tile."""
        self.position += self.clusters
        self._locate()

    @T.inline
    def _locate(self) -> None:
        t = self.tiling
        tile_m, tile_n = self.order.coordinates(self.position)
        top = (tile_m * t.cluster_m + self.rank_m) * t.m
        # TMA zero-fills a row outside the matrix more slowly than it loads one, which would make
        # the last row of tiles the slowest. So a tile that overhangs C is shifted up, in units of
        # the rows that are stored together. Warps that then repeat the tile above store nothing.
        unit = T.meta_var(64 if t.swap_ab else 16)
        self.row_shift = T.min(top, T.max(top + t.m - self.m, 0) // unit * unit)
        self.row = top - self.row_shift
        self.column = (tile_n * t.cluster_n + self.rank_n) * t.n
        # Without these the compiler delays the arithmetic until the first load, which it holds up.
        T.cuda.wgmma.noop_barrier(self.row)
        T.cuda.wgmma.noop_barrier(self.column)

    def multicasts(self) -> tuple[Multicast, Multicast]:
        """A is multicast along this CTA's row of the cluster, and B down its column."""
        t = self.tiling
        first_row = sum(1 << i * t.cluster_m for i in range(t.cluster_n))
        first_column = (1 << t.cluster_m) - 1
        return (
            Multicast(self.rank_n, first_row << self.rank_m),
            Multicast(self.rank_m, first_column << self.rank_n * t.cluster_m),
        )
