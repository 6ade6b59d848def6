"""What the library's functions do around a launch: find the machine, allocate, and run."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from warpsmith import arrays, executable, gpu
from warpsmith.errors import ArgumentError
from warpsmith.script.function import PrimFunc


@dataclasses.dataclass(frozen=True)
class Machine:
    """Where a kernel is to run: a GPU, or the emulator playing one."""

    arch: str
    multiprocessors: int
    emulated: bool

    @property
    def capability(self) -> int:
        """90 for sm_90a."""
        return int(self.arch.removeprefix("sm_").rstrip("af"))

    def run(self, kernel: PrimFunc, *args: object) -> None:
        """Launches `kernel`, compiling it on first use."""
        compiled = _compiled(kernel, self.arch)
        (compiled.emulate if self.emulated else compiled)(*args)


@functools.cache
def machine(device: int | None, emulate: str | None) -> Machine:
    """GPU number `device`, or the emulator if `emulate` names a target."""
    if emulate is not None:
        # Few multiprocessors, so that small arrays take a persistent kernel round its loop.
        return Machine(emulate, 4, emulated=True)
    found = gpu.Gpu.at(device or 0)
    return Machine(found.arch, found.multiprocessors, emulated=False)


@functools.cache
def _compiled(kernel: PrimFunc, arch: str) -> executable.Executable:
    return executable.compile(kernel, arch)


def allocate(like: Any, shape: Sequence[int], dtype: str) -> Any:
    """An uninitialised array of the framework and device of `like`, or else a `ws.Tensor`."""
    if (torch := sys.modules.get("torch")) and isinstance(like, torch.Tensor):
        return like.new_empty(shape, dtype=getattr(torch, dtype))
    if (cupy := sys.modules.get("cupy")) and isinstance(like, cupy.ndarray):
        with like.device:
            return cupy.empty(shape, dtype)
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype)
    return arrays.empty(shape, dtype, like.__dlpack_device__()[1])


def output(
    function: str,
    out: Any,
    like: Any,
    shape: tuple[int, ...],
    dtype: str,
    inputs: Mapping[str, arrays.ArrayInfo],
    in_place: str = "",
) -> tuple[Any, arrays.ArrayInfo]:
    """The caller's `out` or else a new array, with its description.

    `out` may be the very input that `in_place` names, but may overlap no other.
    """
    on_host = any(x.device is None for x in inputs.values())
    if out is None:
        out = allocate(like, shape, dtype)
        return out, arrays.describe(out, "out", on_host=on_host)
    result = arrays.describe(out, "out", on_host=on_host)
    if (result.dtype, result.shape) != (dtype, shape):
        raise ArgumentError(
            f"{function}: 'out' must be {dtype} of shape {shape}, "
            f"but is {result.dtype} of shape {result.shape}"
        )
    if 0 in shape:
        return out, result
    if any(n > 1 and stride == 0 for n, stride in zip(shape, result.strides, strict=True)):
        raise ArgumentError(f"{function}: 'out' is a broadcast view, with strides {result.strides}")
    for name, x in inputs.items():
        if result.may_overlap(x) and (name, x) != (in_place, result):
            raise ArgumentError(f"{function}: 'out' overlaps '{name}': give it memory of its own")
    return out, result
