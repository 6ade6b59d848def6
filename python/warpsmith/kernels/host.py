"""What the library's functions do around a launch: find the machine, allocate, and run."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpsmith import arrays, executable, gpu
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
