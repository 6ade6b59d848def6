"""Runs, checks and profiles anyone's PTX on the CPU. For Warpsmith's kernels, see `exe.emulate`."""

from __future__ import annotations

from warpsmith._core.emulator import DEFAULT_MAX_STEPS, DEVICES, default_device
from warpsmith.emulator.device import Device, launch
from warpsmith.emulator.profile import Profile
from warpsmith.errors import EmulationError, EmulationWarning
from warpsmith.runtime.tensor_map import TensorMap

__all__ = [
    "DEFAULT_MAX_STEPS",
    "DEVICES",
    "Device",
    "EmulationError",
    "EmulationWarning",
    "Profile",
    "TensorMap",
    "default_device",
    "launch",
]
