"""Warpsmith compiles GPU kernels written in Python, and runs them on a GPU or in an emulator."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from warpsmith import cache, emulator, gpu, layout, nvrtc, ptx, tile
from warpsmith._core import __version__
from warpsmith.arrays import Tensor, empty, tensor
from warpsmith.bench import bench
from warpsmith.errors import ArgumentError, CompileError, DeviceError, EmulationError
from warpsmith.executable import Executable, compile
from warpsmith.script import language as T
from warpsmith.script.builder import Builder
from warpsmith.script.function import PrimFunc, assert_structural_equal
from warpsmith.script.primitives import Tx
from warpsmith.script.text import from_source
from warpsmith.tensor_map import TensorMap

if TYPE_CHECKING:
    from warpsmith import kernels

__all__ = [
    "ArgumentError",
    "Builder",
    "CompileError",
    "DeviceError",
    "EmulationError",
    "Executable",
    "PrimFunc",
    "T",
    "Tensor",
    "TensorMap",
    "Tx",
    "__version__",
    "assert_structural_equal",
    "bench",
    "cache",
    "compile",
    "empty",
    "emulator",
    "from_source",
    "gpu",
    "kernels",
    "layout",
    "nvrtc",
    "ptx",
    "tensor",
    "tile",
]


def __getattr__(name: str) -> ModuleType:
    # The library is written against this package, as a user's kernels are, so it loads after it.
    if name == "kernels":
        return importlib.import_module("warpsmith.kernels")
    raise AttributeError(f"module 'warpsmith' has no attribute {name!r}")
