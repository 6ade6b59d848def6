"""A launch that gathers rows ahead of the GEMM.

The GEMM can gather them itself, by cp.async, but does so again for each column of tiles, and at
only some 25 GB/s for each SM. That doubles its time if the groups are tall.
"""

from __future__ import annotations

from warpsmith import T, Tx
from warpsmith.kernels.parts.tma import swizzle_elements
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Buffer

TILE = 8192  # elements


def gathered(X: Buffer, indices: Buffer, width: int) -> Buffer:
    """`X[indices]`, with zeros for an index outside X. A CTA copies `width` columns."""
    unit = swizzle_elements(X.dtype)
    shape, pitch = (indices.shape[0], X.shape[1]), materialize(T.ceildiv(X.shape[1], unit) * unit)
    padded = T.workspace((shape[0], pitch), X.dtype)
    _gather(padded, X, indices, TILE // width, width)
    return T.decl_buffer(shape, X.dtype, padded.data, (T.int64(pitch), 1), layout=None)


@T.inline
def _gather(Y: Buffer, X: Buffer, indices: Buffer, height: int, width: int) -> None:
    with T.launch("gather"):
        tile_m, tile_n = T.cta_id([T.ceildiv(Y.shape[0], height), T.ceildiv(Y.shape[1], width)])
        T.thread_id([256])
        row, column = tile_m * height, tile_n * width
        Tx.cta.copy(
            Y[row : row + height, column : column + width],
            X[:, column : column + width],
            src_rows=lambda i: indices[row + i],
            mask="bounds",
            other=0,
        )
