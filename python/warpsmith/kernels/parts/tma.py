"""The swizzle of the tiles that TMA moves."""

# A swizzle row is one row of a tile in shared memory, within which TMA permutes 16-byte units.
SWIZZLE_BYTES = 128
