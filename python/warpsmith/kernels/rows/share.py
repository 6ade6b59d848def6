"""How threads share the rows of a kernel that reduces each row and then rewrites it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from warpsmith import T
from warpsmith.arrays import ArrayInfo
from warpsmith.kernels.rows.vectors import are_contiguous, common_lanes, row_of, vector_type


@dataclasses.dataclass(frozen=True)
class Plan:
    """`threads` threads hold a chunk of a row in registers: `vectors` vectors of `lanes` each."""

    lanes: int
    vectors: int
    threads: int
    one_chunk: bool  # Otherwise all chunks but the last are read twice, the second time from L2.
    contiguous: bool
    ahead: int  # If not 0, a CTA calls the row so many further on to L2.

    @property
    def rows(self) -> int:
        """Of a CTA, which takes several if a warp is enough for each."""
        return 128 // self.threads if self.threads <= 32 else 1


def choose_plan(arrays: Sequence[ArrayInfo], multiprocessors: int) -> Plan:
    """Lengths up to the same power of two share a plan, and so a compiled kernel."""
    lanes = common_lanes(*arrays)
    needed = 1 << (arrays[0].shape[-1] // lanes - 1).bit_length()
    vectors = min(needed, 8 if lanes == 1 else 2 if needed <= 128 else 4)
    threads = min(needed // vectors, 1024)
    one_chunk = threads * vectors == needed
    # So large a CTA has its multiprocessor to itself, and memory would be idle while it computes.
    # Fetching for its successor meanwhile gains 7% on an H200.
    ahead = multiprocessors if one_chunk and threads == 1024 and lanes > 1 else 0
    return Plan(lanes, vectors, threads, one_chunk, are_contiguous(*arrays), ahead)


@T.meta_class
class Share:
    """This thread's part of one row of arrays of `shape`. Making it declares the launch."""

    def __init__(self, shape: Sequence[Any], plan: Plan) -> None:
        self.plan, self.outer = plan, shape[:-1]
        self.rows = math.prod(self.outer, start=T.int64(1))
        cta = T.cta_id([T.ceildiv(self.rows, plan.rows)])
        thread = T.thread_id([plan.rows * plan.threads])
        self.number = T.int64(cta) * plan.rows + thread // plan.threads
        self.thread = thread % plan.threads
        # Threads beyond the last row have nothing to move, but stay for their warp's shuffles.
        self.length = T.Select(self.number < self.rows, shape[-1], 0)
        self.count = plan.vectors * plan.lanes
        self.span = plan.threads * self.count
        self.chunks = 1 if plan.one_chunk else T.ceildiv(shape[-1], self.span)

    def row(self, X: Any, ahead: int = 0) -> Any:
        """This thread's row of X, or the one so far `ahead`."""
        return row_of(X, _unravel(self.number + ahead, self.outer), self.plan.lanes)

    def column(self, chunk: Any, vector: Any) -> Any:
        """Where one of this thread's vectors starts."""
        return chunk * self.span + (vector * self.plan.threads + self.thread) * self.plan.lanes

    @T.inline
    def prefetch(self, X: Any) -> None:
        """Calls to L2 the row that this multiprocessor is likely to take next."""
        if self.plan.ahead > 0:
            column: T.let = self.thread * self.count
            if self.number + self.plan.ahead < self.rows and column < self.length:
                row = self.row(X, self.plan.ahead)
                T.ptx["prefetch.global.L2"](row.ptr_to([column]))

    @T.inline
    def load(self, values: Any, row: Any, chunk: Any, fill: float) -> None:
        """Reads a chunk as float32, with `fill` beyond the row's end."""
        lanes = T.meta_var(self.plan.lanes)
        vector = T.meta_var(vector_type(row.dtype, lanes))
        # Held as words, or each load would be awaited and unpacked before the next could start.
        words = T.meta_var("uint32x4" if lanes > 1 else vector)
        held = T.alloc_local((self.plan.vectors,), words)
        for v in T.unroll(self.plan.vectors):
            held[v] = T.reinterpret(words, T.cast(fill, vector))
            if self.column(chunk, v) < self.length:
                held[v] = T.reinterpret(words, row.vload([self.column(chunk, v)], vector))
        for v in T.unroll(self.plan.vectors):
            values.vstore(
                [v * lanes], T.cast(T.reinterpret(vector, held[v]), vector_type("float32", lanes))
            )

    @T.inline
    def store(self, row: Any, chunk: Any, values: Any, weights: Any = None) -> None:
        """Writes a chunk, times the same columns of `weights` if there are any."""
        lanes = T.meta_var(self.plan.lanes)
        wide = T.meta_var(vector_type("float32", lanes))
        for v in T.unroll(self.plan.vectors):
            column: T.let = self.column(chunk, v)
            if column < self.length:
                vector = values.vload([v * lanes], wide)
                if weights is not None:
                    vector *= T.cast(
                        weights.vload([column], vector_type(weights.dtype, lanes)), wide
                    )
                row.vstore([column], T.cast(vector, vector_type(row.dtype, lanes)))

    def fold(self, combine: Callable[[Any, Any], Any], values: Any, start: Any) -> Any:
        """Combines this thread's values."""
        return functools.reduce(combine, (values[i] for i in range(self.count)), start)

    @T.inline
    def reduce(self, value: Any, op: str) -> None:
        """Replaces a scalar by the "sum" or "max" of those of all the row's threads."""
        warps = T.meta_var(self.plan.threads // 32)
        if self.plan.threads > 1:
            value = T.cuda.warp_reduce(value, op, min(self.plan.threads, 32))
        if warps > 1:
            # Every warp finishes the job for itself, which takes one barrier less than cta_reduce.
            slots = T.alloc_shared((warps,), "float32")
            if self.thread % 32 == 0:
                slots[self.thread // 32] = value
            T.cuda.cta_sync()
            value = T.cuda.warp_reduce(slots[self.thread % warps], op, warps)


def _unravel(row: Any, extents: Sequence[Any]) -> list[Any]:
    if len(extents) <= 1:
        return [row] * len(extents)
    return [*_unravel(row // extents[-1], extents[:-1]), row % extents[-1]]
