"""Dropout whose mask is a function of a seed, so that the backward pass can draw it again."""

from warpsmith import T, Tx

BLOCK = 1024


@T.jit
def dropout(
    X: T.Buffer(("n",), "float16"),
    Y: T.Buffer(("n",), "float16"),
    p: T.float32,
    seed: T.uint64,
    *,
    warps: T.constexpr = 2,
):
    first = BLOCK * T.device_entry(grid=T.ceildiv(n, BLOCK), threads=32 * warps)
    x = Tx.cta.load(X[first : first + BLOCK], mask="bounds")
    Y[first : first + BLOCK] = T.Select(T.rand(seed, first + x.index()) >= p, x * (1 / (1 - p)), 0)
