"""Routes each token to the k experts with the highest scores, weighted by a softmax over those.

A warp takes a token. Equal scores go to the lower expert, and scores are finite.
"""

from warpsmith import T, Tx


@T.jit
def route(
    scores: T.Buffer(("tokens", "experts"), "float32"),
    chosen: T.Buffer(("tokens", "k"), "int32"),
    weights: T.Buffer(("tokens", "k"), "float32"),
    *,
    experts: T.constexpr,
    k: T.constexpr,
    warps: T.constexpr = 4,
):
    block = T.device_entry(grid=T.ceildiv(tokens, warps), threads=32 * warps)
    token = block * warps + T.warp_id([warps])
    if token < tokens:
        x = Tx.warp.load(scores[token, :])
        top, ids = Tx.warp.full(k, 0.0), Tx.warp.full(k, 0)
        for rank in T.unroll(k):
            best = x.argmax()
            top = T.Select(top.index() == rank, x.max(), top)
            ids = T.Select(ids.index() == rank, best, ids)
            x = T.Select(x.index() == best, float("-inf"), x)
        top = T.exp(top - top.max())
        weights[token, :] = top / top.sum()
        chosen[token, :] = ids
