"""`ws.emulating`, which sends every launch to the emulator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from warpsmith._core.emulator import DEFAULT_MAX_STEPS, default_device
from warpsmith._core.runtime import emulation
from warpsmith.errors import ArgumentError
from warpsmith.runtime.launch_checks import Check, emulation_options


class Emulation(NamedTuple):
    """The settings of an open block."""

    arch: str
    check: Check
    seed: int
    max_steps: int


# Runs a block's launches in place of `exe.emulate`. It is given the kernel, block and arguments.
launcher: ContextVar[Callable[..., None] | None] = ContextVar("launcher", default=None)


@contextlib.contextmanager
def emulating(
    arch: str = "sm_90a", *, check: Check = True, seed: int = 0, max_steps: int = DEFAULT_MAX_STEPS
) -> Iterator[None]:
    """Runs every call that this thread makes in the block in the emulator, on host arrays.

    That covers kernels, jit and autotuned ones, the library, and PyTorch operators with their
    backward passes. The options are those of `exe.emulate`.
    """
    if not isinstance(arch, str):
        raise ArgumentError(f'arch is the name of a target, such as "sm_90a", not {arch!r}')
    emulation_options(check, seed, max_steps, default_device(arch), 0)
    token = emulation.set(Emulation(arch, check, seed, max_steps))
    try:
        yield
    finally:
        emulation.reset(token)
