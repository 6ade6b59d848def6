"""The running sums along each row."""

from warpsmith import T, Tx


@T.jit
def scan(
    X: T.Buffer(("rows", "width"), "float32"),
    Y: T.Buffer(("rows", "width"), "float32"),
    *,
    width: T.constexpr,
    warps: T.constexpr = 4,
):
    row = T.device_entry(grid=rows, threads=32 * warps)
    Y[row, :] = Tx.cta.load(X[row, :], cache="cg").cumsum()  # Read once, so not into L1.
