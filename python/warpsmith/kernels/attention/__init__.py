"""Flash attention. `op.py` is the entry point for callers, and each kernel has a folder.

The other modules say once what the options mean, for all the kernels.
"""
