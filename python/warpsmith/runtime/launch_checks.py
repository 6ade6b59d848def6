"""Checks of a launch's options and raw arguments, which the GPU and the emulator share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from warpsmith._core.emulator import Options
from warpsmith.errors import ArgumentError

Check = bool | Literal["strict"]


def unsigned(name: str, value: int, bits: int) -> int:
    """`value` as a Python integer that fits in `bits`."""
    if not isinstance(value, int | np.integer) or not 0 <= int(value) < 2**bits:
        raise ArgumentError(f"{name} must be an integer from 0 to {2**bits - 1}, not {value!r}")
    return int(value)


def three_sizes(name: str, sizes: Sequence[int]) -> list[int]:
    """The extents of a grid, a block or a cluster, filled up with ones."""
    if np.ndim(sizes) != 1 or not 1 <= len(sizes) <= 3:
        raise ArgumentError(f"{name} must be a tuple of one to three sizes, not {sizes!r}")
    return [unsigned(f"a size of the {name}", size, bits=32) for size in (*sizes, 1, 1)[:3]]


def emulation_options(
    check: Check,
    seed: int,
    max_steps: int,
    device: str | None,
    registers: int,
    threads: int | None = None,
    profile: bool = False,
) -> Options:
    """The options as the core takes them. Any integer is a seed."""
    if isinstance(check, str) and check != "strict":
        raise ArgumentError(f'check must be True, False or "strict", not {check!r}')
    if not isinstance(seed, int | np.integer):
        raise ArgumentError(f"seed must be an integer, not {seed!r}")
    if device is not None and not (isinstance(device, str) and device):
        raise ArgumentError(f'device is the name of a GPU, such as "H100", not {device!r}')
    if threads is not None and not (isinstance(threads, int | np.integer) and threads > 0):
        raise ArgumentError(f"threads must be a positive integer or None, not {threads!r}")
    return Options(
        bool(check),
        check == "strict",
        int(seed) % 2**64,
        unsigned("max_steps", max_steps, bits=64),
        device or "",
        unsigned("registers", registers, bits=8),
        unsigned("threads", threads or 0, bits=32),
        bool(profile),
    )


def by_value(index: int, arg: object) -> bytes:
    """The bytes of a scalar, for code that does not say its parameters' types."""
    if isinstance(arg, np.generic):
        return arg.tobytes()
    if isinstance(arg, bytes | bytearray):
        return bytes(arg)
    raise ArgumentError(
        f"argument {index} is a {type(arg).__name__}, which has no fixed size: use a NumPy array, "
        "a TensorMap, bytes, or a NumPy scalar such as np.int32(3)"
    )
