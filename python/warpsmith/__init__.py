"""Warpsmith compiles GPU kernels written in Python, and runs them on a GPU or in an emulator."""

import importlib
from typing import TYPE_CHECKING

from warpsmith._core import __version__
from warpsmith.errors import ArgumentError, CompileError, DeviceError, EmulationError

if TYPE_CHECKING:
    from warpsmith import cache, compat, emulator, gpu, kernels, lang, layout, nvrtc, ops, ptx, tile
    from warpsmith.builder.builder import Builder
    from warpsmith.builder.function import PrimFunc, assert_structural_equal
    from warpsmith.builder.primitives import Tx
    from warpsmith.executable import Executable, compile
    from warpsmith.runtime.arrays import Tensor, empty, tensor
    from warpsmith.runtime.emulating import emulating
    from warpsmith.runtime.tensor_map import TensorMap
    from warpsmith.script import T, from_source
    from warpsmith.tools.bench import bench
    from warpsmith.tools.tuning import autotune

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
    "autotune",
    "bench",
    "cache",
    "compat",
    "compile",
    "empty",
    "emulating",
    "emulator",
    "from_source",
    "gpu",
    "kernels",
    "lang",
    "layout",
    "nvrtc",
    "ops",
    "ptx",
    "tensor",
    "tile",
]

# These load on first use, so that a program pays only for the parts that it needs. Any other public
# name is a submodule.
_HOMES = {
    "Builder": "builder.builder",
    "Executable": "executable",
    "PrimFunc": "builder.function",
    "T": "script",
    "Tensor": "runtime.arrays",
    "TensorMap": "runtime.tensor_map",
    "Tx": "builder.primitives",
    "assert_structural_equal": "builder.function",
    "autotune": "tools.tuning",
    "bench": "tools.bench",
    "compile": "executable",
    "empty": "runtime.arrays",
    "emulating": "runtime.emulating",
    "from_source": "script",
    "tensor": "runtime.arrays",
}


def _load(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'warpsmith' has no attribute {name!r}")
    if name in _HOMES:
        value = getattr(importlib.import_module(f"warpsmith.{_HOMES[name]}"), name)
    else:
        value = importlib.import_module(f"warpsmith.{name}")
    globals()[name] = value
    return value


if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
