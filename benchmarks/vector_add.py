"""The smallest useful kernel, for the costs of compiling and launching."""

from __future__ import annotations

from warpsmith import T


@T.prim_func
def add(
    X: T.Buffer(("n",), "float32"), Y: T.Buffer(("n",), "float32"), Z: T.Buffer(("n",), "float32")
):
    T.device_entry()
    cta = T.cta_id([T.ceildiv(X.shape[0], 256)])
    thread = T.thread_id([256])
    i = cta * 256 + thread
    if i < X.shape[0]:
        Z[i] = X[i] + Y[i]
