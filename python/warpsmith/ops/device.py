"""The description of a GPU that configurations are chosen for."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith import emulator, gpu
from warpsmith._core.arch import shared_bytes_of


class DeviceInfo(NamedTuple):
    """What an operator may know of a GPU: its target, such as "sm_90a", and its number of SMs."""

    arch: str
    num_sms: int

    @staticmethod
    def of_gpu(ordinal: int) -> DeviceInfo:
        """The GPU of this machine that has this number."""
        found = gpu.Gpu.at(ordinal)
        return DeviceInfo(found.arch, found.multiprocessors)

    @staticmethod
    def of_target(arch: str) -> DeviceInfo:
        """The GPU that the emulator plays for a target: an H100 for "sm_90a"."""
        return DeviceInfo(arch, emulator.DEVICES[emulator.default_device(arch)])

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that a CTA can have. An SM has 1 KiB more."""
        return shared_bytes_of(self.arch)

    @property
    def capability(self) -> int:
        """90 for sm_90a."""
        return int(self.arch.removeprefix("sm_").rstrip("af"))
