"""Helpers for sizes and indices."""

from __future__ import annotations


def ceildiv(a: int, b: int) -> int:
    """`a / b` rounded up, as a Python integer. `T.ceildiv` would give a run-time value."""
    return -(-a // b)
