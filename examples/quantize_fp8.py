"""Quantises bfloat16 to fp8, with one float32 scale for each block of 128 values of a row.

Sixteen lanes share a block, eight values each, so a shuffle finds its largest magnitude.
"""

from __future__ import annotations

from warpsmith import T

BLOCK = 128
VECTOR = 8
LANES = BLOCK // VECTOR
THREADS = 256
LARGEST = 448.0  # of float8_e4m3fn


@T.prim_func
def quantize(x_ptr: T.handle, q_ptr: T.handle, scales_ptr: T.handle):
    """X is about Q times its block's scale."""
    rows, blocks = T.int32(), T.int32()
    X = T.match_buffer(x_ptr, (rows, blocks * BLOCK), "bfloat16")
    Q = T.match_buffer(q_ptr, (rows, blocks * BLOCK), "float8_e4m3fn")
    scales = T.match_buffer(scales_ptr, (rows, blocks), "float32")
    T.device_entry()
    row, group = T.cta_id([rows, T.ceildiv(blocks * LANES, THREADS)])
    thread = group * THREADS + T.thread_id([THREADS])
    block = thread // LANES

    # Lanes past the end of the row still take part in the shuffle.
    x: T.float32x8 = 0.0
    if block < blocks:
        x = X.vload([row, thread * VECTOR], "bfloat16x8")
    largest = 1e-10
    for k in T.unroll(VECTOR):
        largest = T.max(largest, T.abs(x[k]))
    scale = T.cuda.warp_max(largest, LANES) / LARGEST

    if block < blocks:
        Q.vstore([row, thread * VECTOR], x / scale)
        if thread % LANES == 0:
            scales[row, block] = scale
