"""The arguments that every GEMM kernel takes."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith.kernels.gemm.sm90.block_scales import BlockScales
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.epilogue import TileWriter
from warpsmith.lang.types import Buffer, Expr


class GemmArgs(NamedTuple):
    """C = alpha * scale_a * (A @ B) * scale_b, with matrices that are laid out as `spec` says.

    An array of scales has one value, or one for each row or column of C.
    """

    spec: GemmSpec
    A: Buffer  # (m, k)
    B: Buffer  # (k, n)
    C: Buffer
    alpha: Expr
    scale_a: Buffer | None = None
    scale_b: Buffer | None = None
    block_scales: tuple[BlockScales, ...] = ()  # of A and of B.T

    @property
    def m(self) -> Expr:
        """The rows of A and C."""
        rows: Expr = self.A.shape[0]
        return rows

    @property
    def n(self) -> Expr:
        """The columns of B and C."""
        columns: Expr = self.B.shape[1]
        return columns

    @property
    def k(self) -> Expr:
        """The columns of A, and the rows of B."""
        inner: Expr = self.A.shape[1]
        return inner

    def swapped(self) -> GemmArgs:
        """The same GEMM, written as C.T = B.T @ A.T."""
        A, B, C = (X.permute(1, 0) for X in (self.B, self.A, self.C))
        scales = self.scale_b, self.scale_a, self.block_scales[::-1]
        return GemmArgs(self.spec.swapped, A, B, C, self.alpha, *scales)

    def writer(self, C: Buffer | None = None) -> TileWriter:
        """What scales a thread's accumulators, and stores them to C or to a matrix in its place."""
        alpha = self.alpha if self.spec.scaled else None
        C = self.C if C is None else C
        return TileWriter(C, self.spec.c_aligned, alpha, self.scale_a, self.scale_b)
