"""Warpsmith compiles GPU kernels written in Python, and runs them on a GPU or in an emulator."""

from warpsmith import cache, nvrtc
from warpsmith._core import __version__
from warpsmith.errors import ArgumentError, CompileError, DeviceError

__all__ = ["ArgumentError", "CompileError", "DeviceError", "__version__", "cache", "nvrtc"]
