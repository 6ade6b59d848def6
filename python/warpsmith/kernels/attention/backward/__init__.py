"""The backward pass on Hopper. `op.py` is the entry point, and `kernel.py` has the design."""
