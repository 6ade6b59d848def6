"""Kernels from another compiler, and what it takes to run them in the emulator."""
