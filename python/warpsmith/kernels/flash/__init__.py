"""Attention that stores no scores. `attention.py` is the way in; `hopper.py` the kernel."""
