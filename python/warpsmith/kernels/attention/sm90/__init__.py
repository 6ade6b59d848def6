"""The forward pass on Hopper. `kernel.py` has the kernel, and the other modules its parts."""
