"""The arguments that every GEMM kernel takes."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith import T
from warpsmith.kernels.gemm.batches import Batches, Matrices
from warpsmith.kernels.gemm.sm90.block_scales import BlockScales
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.epilogue import Fusion, TileWriter
from warpsmith.kernels.parts.operand import transposed
from warpsmith.lang import RasterOrder
from warpsmith.lang.types import Buffer, Expr, Int


class GemmArgs(NamedTuple):
    """C = fusion(A @ B), with matrices that are laid out as `spec` says.

    With `batches`, each of the three may have leading dimensions.
    """

    spec: GemmSpec
    A: Buffer  # (..., m, k)
    B: Buffer  # (..., k, n)
    C: Buffer
    fusion: Fusion = Fusion()
    batches: Batches | None = None
    block_scales: tuple[BlockScales, ...] = ()  # of A and of B.T
    is_swapped: bool = False  # `fusion` and `batches` describe the GEMM that this transposes.

    @property
    def m(self) -> Expr:
        """The rows of A and C."""
        rows: Expr = self.A.shape[-2]
        return rows

    @property
    def n(self) -> Expr:
        """The columns of B and C."""
        columns: Expr = self.B.shape[-1]
        return columns

    @property
    def k(self) -> Expr:
        """The columns of A, and the rows of B."""
        inner: Expr = self.A.shape[-1]
        return inner

    def swapped(self) -> GemmArgs:
        """The same GEMM, written as C.T = B.T @ A.T."""
        A, B, C = map(transposed, (self.B, self.A, self.C))
        scales = self.block_scales[::-1]
        return GemmArgs(self.spec.swapped, A, B, C, self.fusion, self.batches, scales, True)

    def raster_order(self, tile_m: int, tile_n: int, group: int = 8) -> RasterOrder:
        """An order of all the tiles of C. For the host section."""
        tiles = T.ceildiv(self.m, tile_m), T.ceildiv(self.n, tile_n)
        return RasterOrder(*tiles, group, None if self.batches is None else self.batches.count)

    def matrices(self, batch: Int) -> Matrices:
        """Where the GEMM with this number has its matrices."""
        if self.batches is None:
            return Matrices()
        if not self.is_swapped:
            return self.batches.locate(batch, self.A, self.B)
        b, a, c = self.batches.locate(batch, self.B, self.A)
        return Matrices(a, b, c)

    def writer(self) -> TileWriter:
        """What finishes a warp's accumulators, and stores them to C."""
        return TileWriter(self.C, self.spec.c_aligned, self.fusion, self.is_swapped)
