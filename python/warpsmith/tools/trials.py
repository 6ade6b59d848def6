"""Trial launches on a caller's own arrays: undoing them, and comparing what they compute."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from warpsmith import gpu
from warpsmith._core.runtime import DeviceMemory, fallback_stream
from warpsmith.errors import ArgumentError, EmulationError
from warpsmith.executable import Executable
from warpsmith.runtime import arrays
from warpsmith.runtime.tensor_map import array_behind

Results = dict[str, NDArray[Any]]
_CHUNK = 1 << 20  # elements that are compared at a time


class _HostBackup:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self._saved = array, array.copy()

    def restore(self) -> None:
        np.copyto(self._array, self._saved)

    def read(self) -> NDArray[Any]:
        return self._array.copy()


def _numpy_view(info: arrays.ArrayInfo) -> NDArray[Any]:
    """Of another framework's host array. NumPy's own import refuses bfloat16."""
    memory = (ctypes.c_char * (info.stop - info.start)).from_address(info.start)
    dtype = "uint8" if info.dtype.startswith("float4") else info.dtype
    strides = [stride * info.itemsize for stride in info.strides]
    return np.ndarray(info.shape, dtype, memoryview(memory), info.address - info.start, strides)


class _GpuBackup:
    def __init__(self, info: arrays.ArrayInfo, device: gpu.Gpu) -> None:
        self._info = info
        self._saved = DeviceMemory(device, info.stop - info.start)
        device.synchronize()
        self._saved.upload(info.start)

    def restore(self) -> None:
        self._saved.copy_to(self._info.start, fallback_stream())

    def read(self) -> NDArray[Any]:
        info, device = self._info, self._saved.gpu
        now = DeviceMemory(device, self._saved.bytes)
        device.synchronize()
        now.upload(info.start)
        if info.dtype.startswith("float4"):  # in pairs, which NumPy has no type for
            return arrays.Tensor(now, np.dtype("uint8"), [now.bytes], [1]).numpy()
        offset = info.address - info.start
        return arrays.Tensor(now, np.dtype(info.dtype), info.shape, info.strides, offset).numpy()


class Trials:
    """Keeps a copy of each array that one of `executables` may write.

    `others` are those that it reaches by their addresses, or None if the caller has not said.
    """

    def __init__(
        self,
        executables: Collection[Executable],
        args: Sequence[Any],
        others: Iterable[Any] | None,
        device: gpu.Gpu | None,
    ) -> None:
        self._args, self._device = args, device
        self._backups: dict[str, _HostBackup | _GpuBackup] = {}
        for executable in executables:
            if others is None and (span := executable._first.first_indirect_write()):
                raise _cannot_undo(f"an address that is no argument, at {span.file}:{span.line}")
            for name, arg in executable._written_arguments(args):
                if isinstance(arg, int | np.integer | ctypes.c_void_p):
                    if arg and others is None:
                        raise _cannot_undo(f"'{name}', which is a bare address")
                elif name not in self._backups:
                    self._save(name, array_behind(arg))
        for number, array in enumerate(others or ()):
            if not hasattr(array, "__dlpack__"):
                raise TypeError(f"restore= gives a list of arrays, not of {type(array).__name__}")
            self._save(f"restore[{number}]", array)

    def _save(self, name: str, array: Any) -> None:
        if isinstance(array, np.ndarray):
            if array.flags.writeable:
                self._backups[name] = _HostBackup(array)
        elif hasattr(array, "__dlpack__"):
            info = arrays.describe(array, name, on_host=self._device is None)
            if self._device and all(info.shape):
                self._backups[name] = _GpuBackup(info, self._device)
            elif all(info.shape):
                self._backups[name] = _HostBackup(_numpy_view(info))

    def queue_restore(self) -> None:
        """Puts the arrays back, in the order of Warpsmith's current stream."""
        for backup in self._backups.values():
            backup.restore()

    def restore(self) -> None:
        """Puts the arrays back after all earlier work, and before any later."""
        self._wait()
        self.queue_restore()
        self._wait()

    def results(self, executable: Executable, names: Collection[str] | None) -> Results:
        """What one launch leaves in the arrays of these names, by default all that it writes."""
        chosen = {k: v for k, v in self._backups.items() if names is None or k in names}
        if not chosen:
            return {}
        self.restore()
        if self._device:
            executable(*self._args)
        else:
            try:
                executable.emulate(*self._args, check=False)
            except EmulationError as error:
                if error.kind not in ("unsupported", "step_limit"):
                    raise
                return {}
        return {name: backup.read() for name, backup in chosen.items()}

    def _wait(self) -> None:
        if self._device:
            self._device.synchronize()


def takes_tickets(executable: Executable) -> bool:
    """Whether it uses what an integer atomic returns, so that the schedule orders its results."""
    ptx = executable.ptx
    registers = re.findall(r"\batom\.\S*[bsu](?:32|64)\s+(%\w+)", ptx)
    return any(len(re.findall(rf"{register}\b", ptx)) > 1 for register in registers)


def _cannot_undo(address: str) -> ArgumentError:
    return ArgumentError(
        f"ws.autotune cannot undo what its trials write through {address}: pass the array itself, "
        "or give restore=, a function of the arguments that returns the arrays behind it"
    )


def difference(
    a: Results, b: Results, tolerance: float | None, any_order: bool = False
) -> str | None:
    """Names an element in which two results differ by more than rounding explains."""
    for name in (name for name in a if name in b):
        x, y = a[name].ravel(), b[name].ravel()
        at = _first_apart(x, y, tolerance)
        if at is None or (any_order and _first_apart(_sorted(x), _sorted(y), tolerance) is None):
            continue
        index = ", ".join(map(str, np.unravel_index(at, a[name].shape)))
        return f"{name}[{index}] is {x[at]} against {y[at]}"
    return None


def _sorted(x: NDArray[Any]) -> NDArray[Any]:
    """NumPy orders NaNs only in its own floats."""
    return np.sort(x) if x.dtype.kind in "biu" else np.sort(x.astype("float64")).astype(x.dtype)


def _first_apart(x: NDArray[Any], y: NDArray[Any], tolerance: float | None) -> int | None:
    for first in range(0, x.size, _CHUNK):
        apart = _apart(x[first : first + _CHUNK], y[first : first + _CHUNK], tolerance)
        if apart.any():
            return first + int(apart.argmax())
    return None


def _apart(x: NDArray[Any], y: NDArray[Any], tolerance: float | None) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        unequal = np.asarray(x != y)
        if x.dtype.kind in "biu" or not unequal.any():
            return unequal
        if tolerance is None:
            tolerance = _rounding(x.dtype)
        x, y = x.astype("float64"), y.astype("float64")
        # A sum that cancels has the error of its terms, which the typical element stands for.
        sizes = np.minimum(abs(x), abs(y))
        typical = sizes[np.isfinite(sizes) & (sizes > 0)]
        bound = tolerance * (sizes + (np.median(typical) if typical.size else 0))
        close = np.isfinite(x) & np.isfinite(y) & (abs(x - y) <= bound)
        return np.asarray(unequal & ~close & ~(np.isnan(x) & np.isnan(y)))


def _rounding(dtype: np.dtype[Any]) -> float:
    """Wide floats are summed in their own type, and in any order. Narrow ones are only rounded."""
    eps = float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
    return eps**0.5 if dtype.itemsize >= 4 else 4 * eps if dtype.itemsize == 2 else eps
