"""The orders in which persistent CTAs visit tiles.

CTAs that run at the same time should read the same operands, so that those stay in L2. Hence the
orders go through a few rows at a time.
"""

from __future__ import annotations

import abc

from warpsmith import core_language as T
from warpsmith.builder.builder import current
from warpsmith.lang.checks import at_least, is_static
from warpsmith.lang.raster import RasterOrder
from warpsmith.lang.types import Buffer, Expr, Int


def _divmod(position: Int, size: Int) -> tuple[Expr, Expr]:
    """For a position that is not negative. An empty range gives some answer that nobody uses."""
    position, size = current().let(position, "position"), T.max(size, 1)
    return T.truncdiv(position, size), T.truncmod(position, size)


def _in_groups(position: Int, rows: Int, columns: Int, height: Int) -> tuple[Expr, Expr]:
    """The row and column at `position`, going down each column of a group of `height` rows."""
    group, inside = _divmod(position, height * columns)
    all_whole = is_static(rows % height) and int(rows % height) == 0
    column, row = _divmod(inside, height if all_whole else T.min(height, rows - group * height))
    return group * height + row, column


def _in_blocks(position: Int, rows: Int, columns: Int, side: Int) -> tuple[Expr, Expr]:
    """As `_in_groups`, going down and up the columns of square blocks, and along rows inside one.

    The strip to the right of the blocks follows, and then the strip below both.
    """
    block_rows = rows // side
    height, width = block_rows * side, columns // side * side
    block, inside = _divmod(position, side * side)
    block_column, step = _divmod(block, block_rows)
    block_row = T.Select(block_column % 2 == 0, step, block_rows - 1 - step)
    row, column = _divmod(inside, side)
    right_row, right_column = _divmod(position - height * width, columns - width)
    low_row, low_column = _divmod(position, columns)

    def pick(in_block: Expr, right: Expr, low: Expr) -> Expr:
        return T.Select(
            position < height * width, in_block, T.Select(position < height * columns, right, low)
        )

    return (
        pick(block_row * side + row, right_row, low_row),
        pick(block_column * side + column, width + right_column, low_column),
    )


@T.meta_class
class _Scheduler(abc.ABC):
    """Visits the positions `i`, `i + stride`, ... below `total`."""

    def __init__(self, total: Int, stride: Int) -> None:
        self._total = total
        self._stride = stride
        self.linear_idx = T.local_scalar("int32")
        self.tile_idx = T.local_scalar("int32")

    @abc.abstractmethod
    def _locate(self) -> None:
        """Sets the coordinates of the tile at `linear_idx`."""

    @T.inline
    def init(self, position: Int) -> None:
        """Starts at this position, which is usually the index of the CTA or cluster."""
        self.linear_idx = position
        self.tile_idx = 0
        self._locate()

    def valid(self) -> Expr:
        """Whether there is a tile at this position."""
        return self.linear_idx < T.int32(self._total)

    def next_tile(self) -> None:
        """Goes to this CTA's next tile."""
        self.next_tile_stride(self._stride)

    @T.inline
    def next_tile_stride(self, stride: Int) -> None:
        """Goes `stride` positions further."""
        self.linear_idx += stride
        self.tile_idx += 1
        self._locate()


class ClusterPersistentScheduler2D(_Scheduler):
    """Gives `m_idx` and `n_idx`, in groups of `l2_group_size` rows or in squares of that side.

    Consecutive positions fill a cluster of `cluster_m` by `cluster_n` tiles, m fastest. A cluster
    at the edge may reach past the last tile. `tile_idx` counts the tiles done; `prefix` is unused.
    """

    def __init__(
        self,
        prefix: str,
        num_m_tiles: Int,
        num_n_tiles: Int,
        num_clusters: Int,
        l2_group_size: Int = 8,
        cluster_m: int = 1,
        cluster_n: int = 1,
        serpentine: bool = False,
    ) -> None:
        self._cluster_m = at_least(cluster_m, "cluster_m")
        self._cluster_n = at_least(cluster_n, "cluster_n")
        self._rows = T.ceildiv(at_least(num_m_tiles, "num_m_tiles", 0), cluster_m)
        self._columns = T.ceildiv(at_least(num_n_tiles, "num_n_tiles", 0), cluster_n)
        self._group = at_least(l2_group_size, "l2_group_size")
        self._order = _in_blocks if serpentine else _in_groups
        super().__init__(
            self._rows * self._columns * cluster_m * cluster_n,
            at_least(num_clusters, "num_clusters"),
        )
        self.m_idx = T.local_scalar("int32")
        self.n_idx = T.local_scalar("int32")

    def _locate(self) -> None:
        self.update_current_m_n_idx(self.linear_idx)

    def update_current_m_n_idx(self, position: Int) -> None:
        """Sets `m_idx` and `n_idx` to the tile at any position, without going there."""
        rest, m_offset = _divmod(T.int32(position), self._cluster_m)
        cluster, n_offset = _divmod(rest, self._cluster_n)
        row, column = self._order(
            cluster, T.int32(self._rows), T.int32(self._columns), T.int32(self._group)
        )
        T.store(self.m_idx, row * self._cluster_m + m_offset)
        T.store(self.n_idx, column * self._cluster_n + n_offset)


class RasterScheduler(_Scheduler):
    """Gives `batch_idx`, `m_idx` and `n_idx` in a `RasterOrder`, to the clusters in rotation."""

    def __init__(self, order: RasterOrder, num_clusters: Int) -> None:
        self.order = order
        super().__init__(order.count, at_least(num_clusters, "num_clusters"))
        self.batch_idx = T.local_scalar("int32")
        self.m_idx = T.local_scalar("int32")
        self.n_idx = T.local_scalar("int32")

    def _locate(self) -> None:
        self.batch_idx, position = self.order.batch(self.linear_idx)
        self.m_idx, self.n_idx = self.order.coordinates(position)


class GroupMajor3D(_Scheduler):
    """Gives `m_idx`, `n_idx` and `k_idx`, in that order within groups of `group_rows` rows."""

    def __init__(
        self, prefix: str, m_tiles: Int, n_tiles: Int, k_tiles: Int, group_rows: Int, step: Int = 1
    ) -> None:
        self._rows = at_least(m_tiles, "m_tiles", 0)
        self._columns = at_least(n_tiles, "n_tiles", 0)
        self._k_tiles = at_least(k_tiles, "k_tiles", 0)
        self._group = at_least(group_rows, "group_rows")
        super().__init__(m_tiles * n_tiles * k_tiles, at_least(step, "step"))
        self.m_idx = T.local_scalar("int32")
        self.n_idx = T.local_scalar("int32")
        self.k_idx = T.local_scalar("int32")

    def _locate(self) -> None:
        row, rest = _in_groups(
            self.linear_idx, self._rows, self._columns * self._k_tiles, self._group
        )
        k_idx, column = _divmod(rest, self._columns)
        T.store(self.m_idx, row)
        T.store(self.n_idx, column)
        T.store(self.k_idx, k_idx)


class IndexedTripleTileScheduler(_Scheduler):
    """Gives `b_idx`, `h_idx` and `q_idx` from three lists, in an order that the host has planned.

    CTA `i` has the entries from `tiles_indptr[i]` up to `tiles_indptr[i + 1]`.
    """

    def __init__(
        self,
        prefix: str,
        b_indices: Buffer,
        h_indices: Buffer,
        q_indices: Buffer,
        tiles_indptr: Buffer,
    ) -> None:
        self._lists = (b_indices, h_indices, q_indices)
        self._starts = tiles_indptr
        self._end = T.local_scalar("int32")
        super().__init__(self._end, 1)
        self.b_idx = T.local_scalar("int32")
        self.h_idx = T.local_scalar("int32")
        self.q_idx = T.local_scalar("int32")

    def init(self, position: Int) -> None:
        """Starts at the first entry of the CTA with this index."""
        T.store(self._end, self._starts[position + 1])
        super().init(self._starts[position])

    @T.inline
    def _locate(self) -> None:
        if self.valid():  # The lists may end here.
            self.b_idx = self._lists[0][self.linear_idx]
            self.h_idx = self._lists[1][self.linear_idx]
            self.q_idx = self._lists[2][self.linear_idx]


class _AttentionScheduler(_Scheduler):
    def __init__(
        self, num_batches: Int, num_heads: Int, num_m_blocks: Int, num_ctas: Int | None
    ) -> None:
        self._heads = at_least(num_heads, "num_heads")
        self._pairs = at_least(num_batches, "num_batches", 0) * num_heads
        self._blocks = at_least(num_m_blocks, "num_m_blocks", 0)
        total = self._pairs * self._blocks
        super().__init__(total, total if num_ctas is None else at_least(num_ctas, "num_ctas"))
        self.batch_idx = T.local_scalar("int32")
        self.head_idx = T.local_scalar("int32")
        self.m_block_idx = T.local_scalar("int32")

    def _go_to(self, pair: Expr, block: Expr) -> None:
        batch, head = _divmod(pair, self._heads)
        T.store(self.batch_idx, batch)
        T.store(self.head_idx, head)
        T.store(self.m_block_idx, block)


class FlashAttentionLinearScheduler(_AttentionScheduler):
    """Gives `batch_idx`, `head_idx` and `m_block_idx` in row-major order."""

    def __init__(
        self, prefix: str, num_batches: Int, num_heads: Int, num_m_blocks: Int, num_ctas: Int
    ) -> None:
        super().__init__(num_batches, num_heads, num_m_blocks, num_ctas)

    def _locate(self) -> None:
        self._go_to(*_divmod(self.linear_idx, self._blocks))


class FlashAttentionLPTScheduler(_AttentionScheduler):
    """Gives the same indices, last block first: under a causal mask that one has the most work.

    It takes `l2_swizzle` (batch, head) pairs at a time. Without `num_ctas` a CTA has one tile.
    """

    def __init__(
        self,
        prefix: str,
        num_batches: Int,
        num_heads: Int,
        num_m_blocks: Int,
        l2_swizzle: Int,
        num_ctas: Int | None = None,
    ) -> None:
        super().__init__(num_batches, num_heads, num_m_blocks, num_ctas)
        self._group = at_least(l2_swizzle, "l2_swizzle")

    def _locate(self) -> None:
        pair, from_last = _in_groups(self.linear_idx, self._pairs, self._blocks, self._group)
        self._go_to(pair, self._blocks - 1 - from_last)
