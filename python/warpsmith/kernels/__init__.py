"""Tuned kernels, written in the language itself: to call, to read and to copy."""

from warpsmith.kernels.gemm.matmul import matmul

__all__ = ["matmul"]
