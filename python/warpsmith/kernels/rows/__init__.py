"""Kernels whose speed is that of memory: each element is read once and written once."""
