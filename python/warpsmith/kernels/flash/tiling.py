"""How attention is cut into tiles, and which CTA takes which."""

from __future__ import annotations

import dataclasses
from typing import Any

from warpsmith import T


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A CTA takes a tile of 64 queries for each consumer warpgroup through blocks of keys."""

    consumers: int
    keys: int  # in a block
    stages: int  # of K, and of V

    @property
    def queries(self) -> int:
        """The rows of a tile."""
        return 64 * self.consumers

    def tiles(self, length: int) -> int:
        """How many tiles cover `length` queries."""
        return -(-length // self.queries)

    @property
    def registers(self) -> tuple[int, int]:
        """Of a thread that loads and of one that multiplies: together, all there are."""
        return (24, 240) if self.consumers == 2 else (32, 160)


def choose_tiling(size: int, length: int) -> Tiling:
    """The tiling for a head size and a number of queries."""
    if size == 128:
        return Tiling(consumers=2, keys=128, stages=2)
    # At this size the exponentials take as long as the products. A third warpgroup gains about a
    # tenth, unless its taller tiles waste more than that at the end.
    two, three = Tiling(consumers=2, keys=128, stages=3), Tiling(consumers=3, keys=96, stages=4)
    return (
        three
        if three.tiles(length) * three.queries <= 1.1 * two.tiles(length) * two.queries
        else two
    )


@T.meta_class
class Schedule:
    """The tiles of all heads in one line, so that the CTAs at work share their keys in L2.

    Causal tiles differ in length. A head's go longest, shortest, second longest and so on, and a
    CTA that has several takes a `run` of two at a time: every such pair is the same amount of work.
    """

    def __init__(self, Q: Any, K: Any, tiling: Tiling, causal: bool, cta: Any, ctas: Any) -> None:
        # Unsigned, since that makes division cheaper.
        self.tiling, self.causal, self.ctas = tiling, causal, T.uint32(ctas)
        self.heads, self.keys = T.uint32(Q.shape[1]), K.shape[2]
        self.per_head = T.uint32(T.ceildiv(Q.shape[2], tiling.queries))
        self.tiles = T.uint32(Q.shape[0]) * self.heads * self.per_head
        self.run = T.uint32(T.Select(self.tiles > self.ctas, 2, 1) if causal else 1)
        self.first = T.uint32(cta) * self.run

    def after(self, index: Any) -> Any:
        """The tile that this CTA takes next."""
        ends_run = ((index + 1) & (self.run - 1)) == 0
        return T.Select(ends_run, index + 1 + self.run * (self.ctas - 1), index + 1)

    def place(self, index: Any) -> tuple[Any, Any, Any]:
        """A tile's first query, head and batch."""
        head, tile = index // self.per_head, index % self.per_head
        if self.causal:
            last = self.per_head - 1
            # Every other head goes backwards, so that with odd counts the middle tiles pair up.
            turn = T.Select(head & 1 == 0, tile, last - tile)
            tile = T.Select(turn & 1 == 0, last - (turn >> 1), turn >> 1)
        return (
            T.int32(tile) * self.tiling.queries,
            T.int32(head % self.heads),
            T.int32(head // self.heads),
        )

    def seen(self, query: Any) -> Any:
        """How many keys a query sees."""
        return T.min(query + 1, self.keys) if self.causal else self.keys

    def blocks(self, query: Any) -> Any:
        """How many blocks of keys the tile from `query` on sees."""
        return T.ceildiv(self.seen(query + self.tiling.queries - 1), self.tiling.keys)
