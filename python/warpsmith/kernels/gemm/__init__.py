"""Matrix products. Read `basic.py` first; `matmul.py` is the way in for callers."""
