"""The peak rates of GPUs, and which of them a launch's counts press hardest."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith._core.emulator import DEVICES
from warpsmith.emulator.profile.counts import SECTOR_BYTES, Counts, LaunchCounts

# What every SM can do in a cycle.
_INSTRUCTIONS = 4
_WAVEFRONTS = 1
_SECTORS = 2  # from L2


class Peaks(NamedTuple):
    """A GPU's nominal rates."""

    gigahertz: float
    dram_gigabytes: int  # a second
    tensor_flops: int  # dense, of 16-bit operands with float32 accumulators, for an SM and a cycle
    flops: int = 256  # of float32, likewise


PEAKS = {
    "A100": Peaks(1.41, 2039, 2048, 128),
    "A10": Peaks(1.695, 600, 1024),
    "RTX 3090": Peaks(1.695, 936, 512),
    "Orin": Peaks(1.3, 205, 2048),
    "L40S": Peaks(2.52, 864, 1024),
    "L4": Peaks(2.04, 300, 1024),
    "RTX 4090": Peaks(2.52, 1008, 512),
    "H100": Peaks(1.83, 3350, 4096),
    "H100 PCIe": Peaks(1.62, 2000, 4096),
    "H200": Peaks(1.83, 4800, 4096),
    "B200": Peaks(1.86, 8000, 8192),
    "B300": Peaks(1.86, 8000, 8192),
    "RTX 5090": Peaks(2.41, 1792, 512),
}


def sm_cycles(counts: Counts, device: str) -> dict[str, float]:
    """The cycles of one SM that each of its units needs for these counts, at its peak rate."""
    sectors = counts.global_sectors + counts.local_bytes / SECTOR_BYTES
    cycles = {
        "global sectors": sectors / _SECTORS,
        "shared memory": counts.shared_wavefronts / _WAVEFRONTS,
        "instruction issue": counts.instructions / _INSTRUCTIONS,
    }
    if device in PEAKS:
        cycles["tensor cores"] = counts.tensor_load / PEAKS[device].tensor_flops
        cycles["floating point"] = counts.flops / PEAKS[device].flops
    return cycles


def busy_sms(launch: LaunchCounts) -> int:
    """How many SMs the grid has a CTA for."""
    x, y, z = launch.grid
    return max(min(x * y * z, DEVICES[launch.device]), 1)


def _cycles(launch: LaunchCounts) -> dict[str, float]:
    needs = sm_cycles(launch.total, launch.device)
    cycles = {name: need / busy_sms(launch) for name, need in needs.items()}
    if peaks := PEAKS.get(launch.device):
        cycles["DRAM"] = launch.bytes_moved * peaks.gigahertz / peaks.dram_gigabytes
    return cycles


def pressures(launch: LaunchCounts) -> dict[str, float]:
    """Each limit's load as a share of that on the one that binds, which comes first."""
    cycles = sorted(_cycles(launch).items(), key=lambda item: -item[1])
    return {name: need / cycles[0][1] for name, need in cycles if need}


class Roofline(NamedTuple):
    """A launch under the roofs of its device. Rates are in operations or bytes a second."""

    unit: str
    peak: float
    bandwidth: float
    intensity: float  # operations for each byte of DRAM
    ceiling: float  # the rate that the limit which binds allows


def roofline(launch: LaunchCounts) -> Roofline | None:
    """Of the tensor cores if the launch uses them, else of float32, else of all instructions."""
    total, peaks = launch.total, PEAKS.get(launch.device)
    if peaks is None or not total.thread_instructions:
        return None
    if total.tensor_load:
        unit, work = "tensor-core FLOP", total.tensor_flops
        per_cycle = peaks.tensor_flops * total.tensor_flops / total.tensor_load
    elif total.flops:
        unit, work, per_cycle = "FLOP", total.flops, peaks.flops
    else:
        unit, work, per_cycle = "instructions", total.thread_instructions, 32 * _INSTRUCTIONS
    hertz = peaks.gigahertz * 1e9
    return Roofline(
        unit,
        peak=per_cycle * DEVICES[launch.device] * hertz,
        bandwidth=peaks.dram_gigabytes * 1e9,
        intensity=work / max(launch.bytes_moved, SECTOR_BYTES),
        ceiling=work / max(_cycles(launch).values()) * hertz,
    )
