"""The swizzle of the tiles that TMA moves."""

import numpy as np

# A swizzle row is one row of a tile in shared memory, within which TMA permutes 16-byte units.
SWIZZLE_BYTES = 128


def swizzle_elements(dtype: str) -> int:
    """How many elements a swizzle row holds."""
    return SWIZZLE_BYTES // np.dtype(dtype).itemsize
