"""Which keys a query sees. Indices count from the start of their sequence; ranges are half-open."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.variant import Variant
from warpsmith.lang.types import Bool, Expr, Int
from warpsmith.ops import Bound


class Mask:
    """The mask of one sequence: its lengths, a band about the diagonal, and `mask_mod`.

    Only `visible` and `allows` know of `mask_mod`. `left` and `right` are the window's sides, or
    None where the variant has none.
    """

    def __init__(
        self,
        variant: Variant,
        q_length: Int,
        kv_length: Int,
        left: Int | None,
        right: Int | None,
        mask_mod: Bound | None,
    ) -> None:
        self.variant, self.q_length, self.kv_length = variant, q_length, kv_length
        self.mask_mod = mask_mod
        diagonal = kv_length - q_length if variant.bottom_right else 0
        right = 0 if variant.causal else right
        # The band holds the pairs with lowest <= j - i <= highest.
        self._lowest = None if left is None else diagonal - left
        self._highest = None if right is None else diagonal + right

    def first_key(self, i: Int) -> Int:
        """Query i sees no key before this one, which may be negative."""
        return 0 if self._lowest is None else i + self._lowest

    def end_key(self, i: Int) -> Int:
        """Query i sees no key from this one on. It may be negative."""
        if self._highest is None:
            return self.kv_length
        return T.min(i + self._highest + 1, self.kv_length)

    def first_query(self, j: Int) -> Int:
        """No query before this one sees key j. It may be negative."""
        return 0 if self._highest is None else j - self._highest

    def end_query(self, j: Int) -> Int:
        """No query from this one on sees key j. It may be negative."""
        if self._lowest is None:
            return self.q_length
        return T.min(j - self._lowest + 1, self.q_length)

    def key_blocks(self, query: Int, queries: Int, tile_n: int) -> tuple[Expr, Expr]:
        """The range of the blocks of `tile_n` keys that `queries` queries from `query` on see."""
        last = T.min(query + queries, self.q_length) - 1
        return _blocks(self.first_key(query), self.end_key(last), tile_n, query < self.q_length)

    def query_blocks(self, key: Int, keys: Int, tile_m: int) -> tuple[Expr, Expr]:
        """The range of the blocks of `tile_m` queries that see `keys` keys from `key` on."""
        last = T.min(key + keys, self.kv_length) - 1
        return _blocks(self.first_query(key), self.end_query(last), tile_m, key < self.kv_length)

    def crosses(self, query: Int, queries: Int, key: Int, keys: Int) -> Bool:
        """Whether the band or the end of the keys hides part of a block.

        Queries past the last one do not count as hidden.
        """
        crosses = self.end_key(query) < key + keys
        if self._lowest is None:
            return crosses
        return T.Or(crosses, self.first_key(query + queries - 1) > key)

    def allows(self, batch: Int, head: Int, i: Int, j: Int) -> Bool:
        """What `mask_mod` says of a pair."""
        return True if self.mask_mod is None else self.mask_mod(batch, head, i, j)

    def visible(self, batch: Int, head: Int, i: Int, j: Int) -> Bool:
        """Whether query i sees key j, for any indices from 0 on."""
        in_band = T.And(j >= self.first_key(i), j < self.end_key(i))
        return T.And(T.And(i < self.q_length, in_band), self.allows(batch, head, i, j))


def _blocks(begin: Int, end: Int, size: int, exists: Bool) -> tuple[Expr, Expr]:
    """The blocks that hold the range from `begin` to `end`; (0, 0) if it is empty."""
    begin = T.max(begin, 0)
    exists = T.And(exists, begin < end)
    return T.Select(exists, begin // size, 0), T.ceildiv(T.Select(exists, T.max(end, 0), 0), size)
