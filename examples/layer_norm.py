"""Layer normalisation: one CTA for each row, which is read once and kept in registers."""

from __future__ import annotations

from warpsmith import T

WARPS = 4
THREADS = 32 * WARPS
VECTOR = 8  # 16 bytes of bfloat16


@T.jit
def layer_norm(
    X: T.Buffer(("rows", width), "bfloat16"),
    weight: T.Buffer((width,), "bfloat16"),
    bias: T.Buffer((width,), "bfloat16"),
    Y: T.Buffer(("rows", width), "bfloat16"),
    eps: T.float32,
    *,
    width: T.constexpr,
):
    T.static_assert(width % VECTOR == 0, f"the width is a multiple of {VECTOR}")
    T.device_entry()
    row = T.cta_id([X.shape[0]])
    thread = T.thread_id([THREADS])
    steps = T.meta_var(-(-width // (THREADS * VECTOR)))
    x = T.alloc_local((steps, VECTOR), "float32")
    # One for each reduction, so that the second needs no barrier before it.
    scratch = T.alloc_shared((2, WARPS), "float32")

    @T.inline
    def for_each_vector(action):
        for step in T.unroll(steps):
            first = (step * THREADS + thread) * VECTOR
            if first < width:
                action(step, first)

    total = 0.0

    @T.inline
    def load(step, first):
        nonlocal total
        for k in T.vectorized(VECTOR):
            x[step, k] = X[row, first + k]
        total += sum(x[step, k] for k in range(VECTOR))

    for_each_vector(load)
    mean = T.cuda.cta_sum(total, WARPS, scratch.ptr_to([0, 0])) / width

    squares = 0.0

    @T.inline
    def centre(step, first):
        nonlocal squares
        for k in T.unroll(VECTOR):
            x[step, k] -= mean
            squares += x[step, k] * x[step, k]

    for_each_vector(centre)
    scale = T.rsqrt(T.cuda.cta_sum(squares, WARPS, scratch.ptr_to([1, 0])) / width + eps)

    @T.inline
    def store(step, first):
        for k in T.vectorized(VECTOR):
            Y[row, first + k] = x[step, k] * scale * weight[first + k] + bias[first + k]

    for_each_vector(store)
