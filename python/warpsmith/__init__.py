"""Warpsmith compiles GPU kernels written in Python, and runs them on a GPU or in an emulator."""

from warpsmith import cache, gpu, nvrtc, ptx
from warpsmith._core import __version__
from warpsmith.arrays import Tensor, empty, tensor
from warpsmith.bench import bench
from warpsmith.errors import ArgumentError, CompileError, DeviceError
from warpsmith.executable import Executable, compile
from warpsmith.script import language as T
from warpsmith.script.builder import Builder
from warpsmith.script.function import PrimFunc, assert_structural_equal
from warpsmith.script.text import from_source
from warpsmith.tensor_map import TensorMap

__all__ = [
    "ArgumentError",
    "Builder",
    "CompileError",
    "DeviceError",
    "Executable",
    "PrimFunc",
    "T",
    "Tensor",
    "TensorMap",
    "__version__",
    "assert_structural_equal",
    "bench",
    "cache",
    "compile",
    "empty",
    "from_source",
    "gpu",
    "nvrtc",
    "ptx",
    "tensor",
]
