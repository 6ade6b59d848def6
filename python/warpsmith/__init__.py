"""Warpsmith compiles GPU kernels written in Python, and runs them on a GPU or in an emulator."""

from warpsmith import cache, gpu, nvrtc, ptx
from warpsmith._core import __version__
from warpsmith.arrays import Tensor, empty, tensor
from warpsmith.bench import bench
from warpsmith.errors import ArgumentError, CompileError, DeviceError
from warpsmith.tensor_map import TensorMap

__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceError",
    "Tensor",
    "TensorMap",
    "__version__",
    "bench",
    "cache",
    "empty",
    "gpu",
    "nvrtc",
    "ptx",
    "tensor",
]
