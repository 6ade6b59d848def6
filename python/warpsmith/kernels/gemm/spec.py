"""The dtypes and layouts that a GEMM kernel is compiled for."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith.kernels.parts.tma import SWIZZLE_BYTES


class GemmSpec(NamedTuple):
    """What a kernel is specialised on besides its tiling. No size is part of it.

    A and B each have a contiguous dimension, and their address and other stride are multiples of
    16 bytes.
    """

    a_dtype: str
    b_dtype: str
    c_dtype: str
    a_k_major: bool = True  # K is the contiguous dimension: A is row-major
    b_k_major: bool = True  # likewise: B is column-major
    c_aligned: bool = True  # C is row-major, with rows of whole 16-byte units
    scaled: bool = False  # by alpha, or by arrays of scales
    fast_accumulation: bool = True  # the accumulators stay in the tensor cores for all of K
    block_scaled: bool = False  # by a scale for each 1 x 128 block of A and 128 x 128 block of B

    @property
    def swapped(self) -> GemmSpec:
        """The spec of the same GEMM, written as C.T = B.T @ A.T."""
        return self._replace(
            a_dtype=self.b_dtype,
            b_dtype=self.a_dtype,
            a_k_major=self.b_k_major,
            b_k_major=self.a_k_major,
            c_aligned=False,
        )

    @property
    def itemsize(self) -> int:
        """The bytes of an element of A or B. For nvfp4, an element is a byte of two values."""
        return 2 if self.a_dtype in ("bfloat16", "float16") else 1

    @property
    def tile_k(self) -> int:
        """The extent of a K-tile, which fills one swizzle row."""
        return SWIZZLE_BYTES // self.itemsize
