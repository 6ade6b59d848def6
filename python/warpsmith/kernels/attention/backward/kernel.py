"""The backward pass for sm_90a, in three launches.

The main one is persistent. A CTA holds a block of keys, and streams past it the queries that see
them, from all the heads that share those keys. Two consumer warpgroups recompute P, and accumulate
dK and dV in registers. A third multiplies their dS by K, and adds that to a float32 dQ in memory.
The first launch prepares for that, and the last rounds dQ.
"""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.backward.config import CONSUMERS
from warpsmith.kernels.attention.backward.consumer import Consumer
from warpsmith.kernels.attention.backward.convert import convert
from warpsmith.kernels.attention.backward.dq import QueryGradients
from warpsmith.kernels.attention.backward.prepare import clear, prepare_queries, survey_sequences
from warpsmith.kernels.attention.backward.problem import Problem
from warpsmith.kernels.attention.backward.producer import Scheduler, TileOrder, load_keys
from warpsmith.kernels.attention.backward.shared import Shared


@T.jit
def sm90_attention_backward(
    grad: T.handle,
    q: T.handle,
    k: T.handle,
    v: T.handle,
    out: T.handle,
    lse: T.handle,
    grad_lse: T.Optional(T.handle),
    scale: T.float64,
    softcap: T.Optional(T.float64),
    window_left: T.Optional(T.float64),
    window_right: T.Optional(T.float64),
    kv_lengths: T.Optional(T.handle),
    cu_seqlens_q: T.Optional(T.handle),
    cu_seqlens_k: T.Optional(T.handle),
    dq: T.handle,
    dk: T.handle,
    dv: T.handle,
    *,
    config: T.constexpr,
) -> None:
    """The gradients of q, k and v, from those of attention's `out` and `lse`."""
    numbers = scale, softcap, window_left, window_right
    lengths = kv_lengths, cu_seqlens_q, cu_seqlens_k
    args = AttentionArgs(config.variant, config.dtype, config.head_dim, (q, k, v), numbers, lengths)
    problem = Problem(config, args, (out, grad, lse, grad_lse), (dq, dk, dv))
    if config.is_empty:
        for X in T.static((problem.dQ, problem.dK, problem.dV)):
            clear(X)
        return
    order = TileOrder(problem)
    if config.variant.packed:
        survey_sequences(problem)
    prepare_queries(problem)

    with T.launch("main"):
        T.cta_id([T.min(problem.tiles, config.num_sms)])
        warpgroup = T.warpgroup_id([2 + CONSUMERS])
        warp, lane = T.warp_id_in_wg([4]), T.lane_id([32])
        shared = Shared(problem)
        T.ptx["fence.mbarrier_init.release.cluster"]()
        T.cuda.cta_sync()
        # An MMA's accumulator starts at register 24, so dQ's 32 values need 64 registers in all.
        if warpgroup == 0:
            T.ptx.setmaxnreg.dec.sync.aligned.u32(32)
            if warp == 0:
                Scheduler(problem, shared, order, lane).run()
            elif warp == 1 and T.cuda.elect_sync() != 0:
                load_keys(problem, shared)
        elif warpgroup == 1:
            T.ptx.setmaxnreg.dec.sync.aligned.u32(64)
            QueryGradients(problem, shared, warp).run()
        else:
            T.ptx.setmaxnreg.inc.sync.aligned.u32(208)
            Consumer(problem, shared, warpgroup - 2, warp).run()

    scale, parts = T.meta_var((args.scores.scale, problem.splits))
    convert(problem, problem.dQ, problem.dq_acc, problem.q_blocks, 1, scale)
    if config.splits_queries:
        convert(problem, problem.dK, problem.dk_parts, problem.k_blocks, parts, scale)
        convert(problem, problem.dV, problem.dv_parts, problem.k_blocks, parts, 2.0**-problem.shift)
