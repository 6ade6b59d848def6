"""Attention on Hopper, for heads of size 128. Compile it with `fast_math=True` for a quick exp2."""

import math

from warpsmith import T, Tx
from warpsmith.lang import Pipeline, WarpgroupRole
from warpsmith.layout import wgmma_fragment_layout

BLOCK, SIZE, CTAS = 128, 128, 132
SCALE = math.log2(math.e) / math.sqrt(SIZE)
ACC = wgmma_fragment_layout("D", (64, 128), "float32")  # A warpgroup's scores, and its output too.
ROWS = ACC.reduce((64, 128), axes=1)
Heads = T.Buffer(("heads", "length", SIZE), "bfloat16")


def weight(score, peak):
    scale = T.min(SCALE, 2**26 / abs(peak))  # The rounding of a huge product would overflow.
    return T.exp2(T.fma(score, scale, -peak * scale))


@T.jit
def attention(Q: Heads, K: Heads, V: Heads, Out: Heads, *, causal: T.constexpr):
    cta, blocks = T.device_entry(grid=CTAS, threads=384), T.ceildiv(Q.shape[1], BLOCK)
    warpgroup, thread, pool = T.warpgroup_id([3]), T.thread_id_in_wg([128]), T.SMEMPool()
    Qs, Ks, Vs, Os = [pool.alloc_mma((n, BLOCK, SIZE), "bfloat16") for n in (1, 2, 3, 1)]
    pipes = [Pipeline(pool, n, full="tma", empty="mbar", init_empty=8) for n in (1, 2, 3)]
    pool.commit()
    T.ptx["fence.mbarrier_init.release.cluster"]()
    T.cuda.cta_sync()
    tiles = sum(T.ceildiv(Q.shape[0] * blocks - 2 * cta - odd, 2 * CTAS) for odd in (0, 1))

    def locate(tile):  # Its head, first query and last block. Long and short causal ones alternate.
        head, index = divmod((tile // 2 * CTAS + cta) * 2 + tile % 2, blocks)
        block = T.Select(index % 2 == 0, blocks - 1 - index // 2, index // 2)
        return head, block * BLOCK, block if causal else blocks - 1

    with WarpgroupRole(warpgroup, 0, regs=24):
        queries, keys, values = [pipe.producer() for pipe in pipes]
        for tile in range(tiles if thread == 0 else 0):
            head, query, last = locate(tile)
            with queries.acquire() as q:
                q.copy(Qs[0], Q[head, query : query + BLOCK])
            for key in range(last * BLOCK, -1, -BLOCK, unroll=False):  # Only the first is masked.
                for side, Xs, X in T.static([(keys, Ks, K), (values, Vs, V)]):
                    with side.acquire() as stage:
                        stage.copy(Xs[stage.index], X[head, key : key + BLOCK])
    # Two warpgroups take 64 queries each, so that one's softmax overlaps the other's MMAs.
    with WarpgroupRole(warpgroup, (1, 3), regs=240, increase=True):
        queries, keys, values = [pipe.consumer(fence=pipe.stages == 1) for pipe in pipes]
        S, E, O = [T.alloc_local((64, 128), layout=ACC) for _ in range(3)]
        Qr, P = [T.alloc_cast_frag(S, "bfloat16") for _ in range(2)]
        peak, old, part, total = [T.alloc_local((64, 1), layout=ROWS) for _ in range(4)]
        top, end = (warpgroup - 1) * 64, Q.shape[1] - (blocks - 1) * BLOCK

        def exponentiate(sums):
            Tx.wg.map(E, weight, S, peak)
            Tx.wg.sum(sums, E, thread_reduce=False)
            Tx.wg.cast(P, E)

        for tile in range(tiles):
            head, query, last = locate(tile)
            with queries.acquire():
                Tx.wg.copy(Qr, Qs[0, top : top + 64])
            with keys.acquire() as k:
                Tx.wg.gemm_async(S, Qr, Ks[k.index])
                T.wgmma_commit()
                T.wgmma_wait()
            Tx.wg.select(S, S, -math.inf, lambda i, j: j <= top + i if causal else j < end)
            Tx.wg.max(peak, S)
            exponentiate(total)
            for step in range(last, unroll=False):
                with values.acquire() as v, keys.acquire() as k:
                    Tx.wg.gemm_async(O, P, Vs[v.index], transB=True, accum=step > 0)
                    Tx.wg.gemm_async(S, Qr, Ks[k.index])
                    T.wgmma_commit()
                    T.wgmma_wait()
                exponentiate(part)  # Any peak will do, until the weights grow too large.
                if T.cuda.any_sync(-1, T.max(part.local()[0], part.local()[1]) > 2**20):
                    Tx.wg.cast(old, peak)
                    Tx.wg.max(peak, S, accum=True)
                    for X in T.static((O, total)):
                        Tx.wg.map(X, lambda x, a, b: x * T.exp2((a - b) * SCALE), X, old, peak)
                    exponentiate(part)
                Tx.wg.add(total, total, part)
            with values.acquire() as v:
                Tx.wg.gemm_async(O, P, Vs[v.index], transB=True, accum=last > 0)
                T.wgmma_commit()
                T.wgmma_wait()
            Tx.wg.sum(total, total, thread_reduce=True)
            Tx.wg.map(P, lambda o, total: o * (1 / total), O, total)
            T.ptx.cp.async_.bulk.wait_group.read(0)
            T.cuda.warpgroup_sync(warpgroup)
            Tx.wg.copy(Os[0, top : top + 64], P)
            T.ptx["fence.proxy.async.shared::cta"]()
            T.cuda.warpgroup_sync(warpgroup)
            if thread == 0:
                Tx.copy_async(Out[head, query + top : query + top + 64], Os[0, top : top + 64])
            T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group.read(0)
