"""The kernel language: the parser, and the names that kernels use."""
