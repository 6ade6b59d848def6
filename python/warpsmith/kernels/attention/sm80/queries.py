"""A tile of queries: where its rows are, and how they are loaded and their results stored."""

from __future__ import annotations

from collections.abc import Iterator

from warpsmith import T, Tx
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.sm80.config import Spec
from warpsmith.lang.types import Bool, Buffer, Expr, Int

VECTOR = 8  # the elements in 16 bytes


@T.func
def in_vectors(X: Buffer) -> Buffer:
    """On the host, a view of X whose strides are provably whole vectors, as X's must be."""
    for extent, stride in T.static(zip(X.shape[:-1], X.strides, strict=False)):
        assert extent <= 1 or stride % VECTOR == 0, "rows start at multiples of 16 bytes"
    strides = [T.bind(stride // VECTOR) * VECTOR for stride in X.strides[:-1]]
    return T.decl_buffer(X.shape, X.dtype, X.data, (*strides, 1), layout=None)


def column_spans(spec: Spec) -> Iterator[slice]:
    """Cuts a shared tile into widths that are powers of two, so that a thread keeps its column."""
    width = 64 if spec.shared_dim % 128 else 128
    return (slice(first, first + width) for first in range(0, spec.shared_dim, width))


def in_head(spec: Spec, columns: slice, j: Expr) -> Bool:
    """Whether column j of a span is no padding."""
    left: int = spec.head_dim - columns.start
    return True if columns.stop <= spec.head_dim else j // VECTOR < left // VECTOR


class QueryTile:
    """`tile_m` rows of one request. Row r is query `r // pack` of head `r % pack` of a pack."""

    def __init__(self, spec: Spec, args: AttentionArgs, batch: Int, pack: Int, index: Int) -> None:
        self.spec, self.batch, self.index = spec, T.bind(batch), T.bind(index)
        self.sequence = args.sequence(self.batch)
        self.mask = self.sequence.mask
        self.first_head = T.bind(pack * spec.pack)
        self.first_query = T.bind(self.query(0))
        self.queries = T.bind(self.query(spec.tiling.tile_m - 1) + 1 - self.first_query)

    @property
    def rows(self) -> Expr:
        """How many exist."""
        tile_m = self.spec.tiling.tile_m
        return T.min(self.mask.q_length * self.spec.pack - self.index * tile_m, tile_m)

    def query(self, row: Int) -> Int:
        return (self.index * self.spec.tiling.tile_m + row) // self.spec.pack

    def head(self, row: Int) -> Int:
        return self.first_head + (self.index * self.spec.tiling.tile_m + row) % self.spec.pack

    def exists(self, row: Int) -> Bool:
        return self.query(row) < self.mask.q_length

    def position(self, row: Int) -> tuple[Int, Int]:
        """A row's head and token in Q and in the results."""
        return self.head(row), self.sequence.q_start + self.query(row)

    def key_blocks(self) -> tuple[Expr, Expr]:
        """The range of the blocks of keys that some row sees."""
        return self.mask.key_blocks(self.first_query, self.queries, self.spec.tiling.tile_n)

    @T.inline
    def load(self, Qs: Buffer, Q: Buffer) -> None:
        """Starts the CTA's copy of the rows to shared memory."""
        for columns in T.static(column_spans(self.spec)):
            Tx.cta.copy_async(
                Qs[:, columns],
                Q[self.sequence.entry, :, :, columns],
                src_rows=lambda i: self.position(i),
                mask=lambda i, j: self.exists(i) and in_head(self.spec, columns, j),  # noqa: B023
                other=0,
            )

    @T.inline
    def store(self, Out: Buffer, Os: Buffer, top: Int) -> None:
        """Copies a warp's rows, from `top` on, out of shared memory."""
        for columns in T.static(column_spans(self.spec)):
            Tx.warp.copy(
                Out[self.sequence.entry, :, :, columns],
                Os[top : top + self.spec.tiling.warp_m, columns],
                dst_rows=lambda i: self.position(top + i),
                mask=lambda i, j: self.exists(top + i) and in_head(self.spec, columns, j),  # noqa: B023
            )
