"""The GPUs of this machine, the stream that launches go to, and launches of ready-made cubins."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from warpsmith._core.runtime import Gpu, GpuKernel, fallback_stream, set_fallback_stream
from warpsmith.arrays import Tensor, tensor
from warpsmith.errors import ArgumentError, DeviceError
from warpsmith.tensor_map import TensorMap

__all__ = ["Gpu", "available", "current", "launch", "synchronize", "use_stream"]


def available() -> bool:
    """Whether there is a driver and a GPU."""
    try:
        current()
    except DeviceError:
        return False
    return True


def current() -> Gpu:
    """The GPU of this thread's context, else the first. Raises DeviceError if there is none.

    It has `.name`, `.arch`, `.capability`, `.multiprocessors`, `.max_shared_bytes` and `.l2_bytes`.
    """
    return Gpu.current()


def synchronize() -> None:
    """Waits for all work on the current GPU."""
    current().synchronize()


@contextlib.contextmanager
def use_stream(handle: int) -> Iterator[None]:
    """Makes a CUstream this thread's current one, for torch and CuPy too if they are imported."""
    with contextlib.ExitStack() as stack:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(handle)))
        if cupy := sys.modules.get("cupy"):
            stack.enter_context(cupy.cuda.ExternalStream(handle))
        stack.callback(set_fallback_stream, fallback_stream())
        set_fallback_stream(handle)
        yield


def launch(
    cubin: bytes,
    entry: str,
    args: Sequence[Any],
    grid: Sequence[int] = (1, 1, 1),
    block: Sequence[int] = (128, 1, 1),
    cluster: Sequence[int] = (1, 1, 1),
    shared_bytes: int = 0,
) -> None:
    """Runs one kernel of a cubin and waits for it: `ws.emulator.launch`, on the current GPU.

    A NumPy array is copied to the GPU, passed as a pointer and, if writable, copied back. A
    `ws.Tensor` is passed as a pointer, and a `ws.TensorMap`, NumPy scalars and bytes by value.
    """
    if not cubin.startswith(b"\x7fELF"):
        raise ArgumentError("this is not a cubin; ws.nvrtc.compile_cubin makes one")
    copies: dict[int, tuple[np.ndarray[Any, Any], Tensor]] = {}

    def on_gpu(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in copies:
            copies[id(value)] = value, tensor(value)
        return copies[id(value)][1]

    def parameter(value: object) -> bytes:
        if isinstance(value, TensorMap):
            return value._encode(current(), on_gpu(value.array).address)
        value = on_gpu(value)
        if isinstance(value, Tensor):
            value = np.uint64(value.address)
        if isinstance(value, np.generic):
            return value.tobytes()
        if isinstance(value, bytes):
            return value
        raise ArgumentError(
            f"cannot pass {type(value).__name__} to a cubin, which does not say its parameters' "
            "types: use an array, bytes, or a NumPy scalar such as np.int32(3)"
        )

    sizes = [(*size, 1, 1)[:3] for size in (grid, block, cluster)]
    kernel = GpuKernel(current(), cubin, entry)
    kernel.launch([parameter(value) for value in args], sizes[0], sizes[1], sizes[2], shared_bytes)
    synchronize()
    for host, copy in copies.values():
        if host.flags.writeable:
            host[...] = copy.numpy()
