"""Warpsmith compiles GPU kernels written in Python, and runs them on a GPU or in an emulator."""

from warpsmith.errors import ArgumentError, CompileError

__all__ = ["ArgumentError", "CompileError"]
