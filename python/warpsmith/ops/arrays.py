"""Descriptions of arrays that do not exist yet, and their allocation."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from warpsmith._core.expr import Type
from warpsmith.runtime import arrays
from warpsmith.runtime.arrays import ArrayInfo


class Shaped(Protocol):
    """All that `Op.infer` reads of an array. An `ArraySpec` and an `ArrayInfo` both have it."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents."""

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "bfloat16"."""


class ArraySpec(NamedTuple):
    """An array's shape, and the name of its dtype."""

    shape: tuple[int, ...]
    dtype: str


def dense(shape: Sequence[int], dtype: Any, order: Literal["C", "F"] = "C") -> ArrayInfo:
    """Describes a new array to `Op.configs`: row- or column-major, aligned, and with no overlap."""
    strides, stride = [], 1
    for extent in reversed(shape) if order == "C" else shape:
        strides.append(stride)
        stride *= extent
    if order == "C":
        strides.reverse()
    dtype = dtype if isinstance(dtype, str) else Type(dtype).dtype
    return ArrayInfo(dtype, _itemsize(dtype), tuple(shape), tuple(strides), 0, 0, 0, None)


@functools.cache
def _itemsize(dtype: str) -> int:
    return Type(dtype).bytes(1)


def allocator(like: Any, spec: ArraySpec) -> Callable[[], Any]:
    """Makes uninitialised arrays of the framework and device of `like`, or else `ws.Tensor`s."""
    shape, dtype = spec
    if (torch := sys.modules.get("torch")) and isinstance(like, torch.Tensor):
        strides, dtype = arrays.row_major_strides([n or 1 for n in shape]), getattr(torch, dtype)
        # It is the quickest of torch's ways to allocate.
        return functools.partial(
            torch.empty_strided, shape, strides, dtype=dtype, device=like.device
        )
    if (cupy := sys.modules.get("cupy")) and isinstance(like, cupy.ndarray):
        return functools.partial(_cupy_empty, cupy, shape, dtype, like.device.id)
    if isinstance(like, np.ndarray):
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(arrays.empty, shape, dtype, like.__dlpack_device__()[1])


def _cupy_empty(cupy: Any, shape: tuple[int, ...], dtype: str, device: int) -> Any:
    with cupy.cuda.Device(device):
        return cupy.empty(shape, dtype)
