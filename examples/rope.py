"""Rotary position embedding, in place: element j of each head turns with element j + size / 2.

Each CTA takes some heads, which are rows of X, and gathers the angles of their tokens' positions.
`align=16` spares the masked loads and stores a test of each tensor's address.
X is read once, so `cache="cg"` leaves L1 to the angles.
"""

from warpsmith import T, Tx

ROWS = 16


@T.jit
def rope(
    X: T.Buffer(("rows", "size"), "bfloat16", align=16),
    positions: T.Buffer(("tokens",), "int32"),
    cosines: T.Buffer(("length", "angles"), "float32", align=16),
    sines: T.Buffer(("length", "angles"), "float32", align=16),
    *,
    heads: T.constexpr,
    half: T.constexpr,
    warps: T.constexpr = 2,
):
    assert rows == tokens * heads and size == 2 * half and angles == half
    first = ROWS * T.device_entry(grid=T.ceildiv(rows, ROWS), threads=32 * warps)
    x = Tx.cta.load(X[first : first + ROWS, :half], mask="bounds", cache="cg")
    y = Tx.cta.load(X[first : first + ROWS, half : 2 * half], mask="bounds", cache="cg")
    position = positions[T.min((first + x.index(0)) // heads, tokens - 1)]
    cos = Tx.cta.load(cosines[:, :half], src_rows=position)
    sin = Tx.cta.load(sines[:, :half], src_rows=position)
    X[first : first + ROWS, :half] = x * cos - y * sin
    X[first : first + ROWS, half : 2 * half] = y * cos + x * sin
