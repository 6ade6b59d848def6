"""Tensor maps of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from warpsmith import T

_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTE_TO_128_BYTES = 2  # 256 costs a tenth where rows straddle cache lines


def encode_matrix(
    tensor_map: Any, X: Any, row_major: bool, box: tuple[int, int], swizzle: int
) -> Any:
    """Describes X to TMA. `box`, like coordinates, has the contiguous dimension first."""
    outer, inner = (0, 1) if row_major else (1, 0)
    pitch = X.strides[outer] * np.dtype(X.dtype).itemsize
    return T.call_packed(
        "runtime.cuTensorMapEncodeTiled", tensor_map, X.dtype, 2, X.data,
        X.shape[inner], X.shape[outer], pitch, *box, 1, 1,
        0, _SWIZZLES[swizzle], _PROMOTE_TO_128_BYTES, 0,
    )  # fmt: skip
