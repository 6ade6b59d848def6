"""The launches that come before the main one."""

from __future__ import annotations

import math

from warpsmith import T, Tx
from warpsmith.kernels.attention.backward.problem import DELTA, LSE, Problem
from warpsmith.kernels.attention.scores import LOG2_E
from warpsmith.lang.types import Buffer

_WARPS = 8
# From here on, rounding lse to float32 can change a row's P by several percent.
_MAX_LSE = 2.0**18


@T.inline
def prepare_queries(problem: Problem) -> None:
    """Computes the statistics of each block of queries, and clears its accumulator of dQ.

    They are lse in base 2, and delta = dO . O - grad_lse. Padding and queries that see no key get
    an lse of infinity, which makes their P zero. A row whose lse is too large to give P back gets
    NaN, unless nothing depends on that row.
    """
    args, tiling = T.meta_var((problem.args, problem.config.tiling))
    with T.launch("prepare"):
        blocks = problem.stats.shape[0]
        # The main launch starts at the first blocks, and finds them in L2 if they come last here.
        index = blocks - 1 - T.cta_id([T.max(blocks, 1)])
        thread = T.thread_id([32 * _WARPS])
        if index == blocks - 1 and thread == 0:
            problem.next_tile[0] = 0
        if index < 0:
            return
        number, head = divmod(index, args.heads)
        entry, first, rows = problem.q_blocks.rows_of(number, problem.sequences())
        Out, dO = [Tx.cta.alloc((tiling.tile_m, tiling.width), args.dtype) for _ in range(2)]
        for tile, X in T.static([(Out, problem.Out), (dO, problem.dO)]):
            block = X[entry, head, first : first + tiling.tile_m, 0 : tiling.width]
            Tx.cta.copy(tile, block, mask=lambda i, j: i < rows and j < args.head_dim, other=0)
        row = first + thread
        is_query = thread < T.min(rows, tiling.tile_m)
        lse = problem.lse[entry, head, row] if is_query else -math.inf
        Tx.cta.zero(problem.dq_acc[index])
        products = Tx.cta.alloc(Out.shape, "float32")
        Tx.cta.map(products, lambda o, do: T.float32(o) * T.float32(do), Out, dO)
        sums = Tx.cta.alloc((tiling.tile_m, 1), "float32")
        Tx.cta.sum(sums, products)
        dots = T.alloc_shared((tiling.tile_m,), "float32")
        Tx.cta.copy(dots, sums)
        T.cuda.cta_sync()
        if thread < tiling.tile_m:
            exponent, delta = T.float32(math.inf), T.float32(0)
            if lse != -math.inf:
                exponent, delta = lse * LOG2_E - problem.shift, dots[thread]
                if problem.grad_lse is not None:
                    delta -= problem.grad_lse[entry, head, row]
                if abs(lse) >= _MAX_LSE:
                    matters = delta != 0
                    for j in range(args.head_dim, unroll=False):
                        matters = matters or problem.dO[entry, head, row, j] != 0
                    exponent = T.Select(matters, math.nan, math.inf)
            problem.stats[index, LSE, thread] = exponent
            problem.stats[index, DELTA, thread] = delta * 2.0**-problem.shift


@T.inline
def survey_sequences(problem: Problem) -> None:
    """Counts the packed sequences, and gives zero gradients to the tokens outside them."""
    assert problem.sequence_count is not None
    ctas = T.meta_var(problem.config.num_sms * _WARPS)
    with T.launch("survey"):
        cta = T.cta_id([ctas])
        lane = T.thread_id([32])
        sequences = problem.args.count_sequences()
        if cta == 0 and lane == 0:
            problem.sequence_count[0] = sequences
        for X, side in T.static([(problem.dQ, 0), (problem.dK, 1), (problem.dV, 1)]):
            problem.args.clear_unused(X, None, sequences, cta, ctas, side)


@T.inline
def clear(X: Buffer) -> None:
    """Fills a gradient with zeros."""
    with T.launch("clear"):
        head, row = divmod(T.cta_id([X.shape[0] * X.shape[1] * X.shape[2]]), X.shape[2])
        T.thread_id([32])
        Tx.warp.zero(X[head // X.shape[1], head % X.shape[1], row])
