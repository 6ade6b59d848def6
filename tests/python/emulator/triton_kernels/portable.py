"""Triton kernels that compile for every target. Matrices are row-major and C = A @ B."""

import triton
import triton.language as tl


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, mask=columns < width, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), mask=columns < width)


@triton.jit
def pointer_matmul(a, b, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        left = tl.load(a + rows * k + depth[None, :], mask=depth[None, :] < k, other=0.0)
        right = tl.load(b + depth[:, None] * n + columns, mask=depth[:, None] < k, other=0.0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, total)


@triton.jit
def tma_matmul(a, b_transposed, c, k, BM: tl.constexpr, BN: tl.constexpr, SPECIALIZE: tl.constexpr):
    row = tl.program_id(0) * BM
    column = tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for step in tl.range(tl.cdiv(k, a.block_shape[1]), warp_specialize=SPECIALIZE):
        depth = step * a.block_shape[1]
        total = tl.dot(a.load([row, depth]), b_transposed.load([column, depth]).T, total)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def causal_attention(q, k, v, out, length, scale, BLOCK: tl.constexpr, DIM: tl.constexpr):
    head = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    queries = tl.load(q + head + rows[:, None] * DIM)
    peak = tl.full((BLOCK,), -float("inf"), tl.float32)
    mass = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for block in range(tl.program_id(0) + 1):
        seen = block * BLOCK + tl.arange(0, BLOCK)
        scores = tl.dot(queries, tl.load(k + head + seen[:, None] * DIM).T) * scale
        scores = tl.where(seen[None, :] <= rows[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        fade = tl.exp(peak - new_peak)
        weights = tl.exp(scores - new_peak[:, None])
        values = tl.load(v + head + seen[:, None] * DIM)
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
        mass = mass * fade + tl.sum(weights, 1)
        peak = new_peak
    tl.store(out + head + rows[:, None] * DIM, total / mass[:, None])


@triton.jit
def load_rows(matrix, rows, width, step, COUNT: tl.constexpr):
    return tl.load(matrix + rows[:, None] * width + step * COUNT + tl.arange(0, COUNT)[None, :])


@triton.jit
def scaled_matmul(
    a,
    a_scales,
    b_transposed,
    b_scales,
    c,
    n,
    K: tl.constexpr,
    A_FORMAT: tl.constexpr,
    B_FORMAT: tl.constexpr,
    GROUP: tl.constexpr,
    BN: tl.constexpr,
):
    BK: tl.constexpr = 128
    A_PACK: tl.constexpr = 2 if A_FORMAT == "e2m1" else 1
    B_PACK: tl.constexpr = 2 if B_FORMAT == "e2m1" else 1
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((128, BN), tl.float32)
    for step in range(K // BK):
        total = tl.dot_scaled(
            load_rows(a, rows, K // A_PACK, step, BK // A_PACK),
            load_rows(a_scales, rows, K // GROUP, step, BK // GROUP),
            A_FORMAT,
            load_rows(b_transposed, columns, K // B_PACK, step, BK // B_PACK).T,
            load_rows(b_scales, columns, K // GROUP, step, BK // GROUP),
            B_FORMAT,
            total,
        )
    tl.store(c + rows[:, None] * n + columns[None, :], total)
