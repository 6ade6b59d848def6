"""The threads that share a row, from part of a warp to a cluster, and reductions over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warpsmith import T, Tx
from warpsmith.kernels.parts.dsmem import DsmemBuffer
from warpsmith.lang.types import Expr
from warpsmith.layout import S, TileLayout, tx

# Given "sum" or "max" and each thread's value, gives every thread the result.
Reduce = Callable[[str, Expr], Expr]


@T.meta_class
class ThreadGroup:
    """`threads` threads in each of a cluster's `ctas` CTAs. A CTA has `groups` such groups.

    A group of several CTAs reduces `scalars` values, and only once.
    """

    def __init__(self, groups: int, threads: int, ctas: int, thread: Expr, scalars: int) -> None:
        self.groups, self.threads, self.ctas, self.thread = groups, threads, ctas, thread
        self.size, self.rank = threads * ctas, thread
        if ctas > 1:
            self.cta_rank = T.cta_id_in_cluster([ctas])
            self.rank = self.cta_rank * threads + thread
            pool = T.SMEMPool()
            self.partials = DsmemBuffer(pool, (ctas,), scalars, readers=1, leader=thread == 0)
            pool.commit()
            T.evaluate(T.ptx["fence.mbarrier_init.release.cluster"]())
            T.evaluate(T.ptx.barrier.cluster.arrive.relaxed.aligned())

    @T.func
    def all_reduce(self, combine: Callable[..., Sequence[Expr]], *values: Expr) -> Sequence[Expr]:
        """The group's results, in every thread. `combine(reduce, *values)` says how to get them."""
        in_cta = combine(self._across_cta, *values)
        if self.ctas == 1:
            return in_cta
        if self.thread == 0:
            self.partials.expect(self.ctas)
        T.ptx.barrier.cluster.wait.aligned()
        if self.thread < self.ctas:
            self.partials.send(self.thread, [self.cta_rank], in_cta)
        self.partials.wait()
        return combine(self._across_ranks, *self.partials.message([self.thread % self.ctas]))

    def _across_cta(self, op: str, value: Expr) -> Expr:
        shape = self.groups, self.threads
        layout = TileLayout(S[shape : (self.threads @ tx, 1 @ tx)])
        parts = T.alloc_local(shape, "float32", layout=layout)
        results = T.alloc_local((self.groups, 1), "float32", layout=layout.reduce(shape, 1))
        Tx.cta.fill(parts, value)
        getattr(Tx.cta, op)(results, parts)
        result: Expr = results.local()[0]
        return result

    def _across_ranks(self, op: str, value: Expr) -> Expr:
        return {"sum": T.cuda.warp_sum, "max": T.cuda.warp_max}[op](value, self.ctas)


def sums(reduce: Reduce, *values: Expr) -> Sequence[Expr]:
    """A `combine` that adds up each value."""
    return tuple(reduce("sum", value) for value in values)
