"""What the emulator counts, for a line and for a launch."""

from __future__ import annotations

import collections
import dataclasses
import linecache
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from warpsmith.errors import Place

SECTOR_BYTES = 32


@dataclasses.dataclass(frozen=True)
class Counts:
    """What some instructions did, over all the warps of the grid."""

    instructions: int  # PTX instructions that a warp reached, whether or not its guard held
    thread_instructions: int  # the lanes that ran them
    divergent_branches: int  # that some of a warp's running lanes took, and some did not
    shared_wavefronts: int  # passes through shared memory's banks, for the threads' own accesses
    bank_conflicts: int  # those of the wavefronts that conflicts added
    global_sectors: int  # of 32 bytes, counted again for each instruction of a warp and each copy
    global_bytes: int  # that were wanted of those sectors
    atomics: int  # of single threads, on global or shared memory
    local_bytes: int  # that threads moved to and from local memory
    flops: int  # of floating-point add, sub, mul and fma
    tensor_flops: int  # of MMAs: two for each multiplication
    tensor_load: int  # as many dense 16-bit operations as would keep the tensor cores as busy

    @property
    def active_lanes(self) -> float:
        """How many of a warp's 32 lanes ran an instruction, on average."""
        return self.thread_instructions / max(self.instructions, 1)

    @property
    def sector_use(self) -> float:
        """The share of the sectors' bytes that was wanted; 1 if there were none."""
        return self.global_bytes / self.global_sectors / SECTOR_BYTES if self.global_sectors else 1

    @property
    def conflict_ways(self) -> float:
        """The wavefronts, as a multiple of those that would do without bank conflicts."""
        needed = self.shared_wavefronts - self.bank_conflicts
        return self.shared_wavefronts / needed if needed else 1


def summed(parts: Iterable[Counts]) -> dict[str, int]:
    """The fields of their total."""
    parts = list(parts)
    names = [field.name for field in dataclasses.fields(Counts)]
    return {name: sum(getattr(part, name) for part in parts) for name in names}


@dataclasses.dataclass(frozen=True)
class Line(Counts):
    """The counts of one source line. In PTX with no line information, `file` is "PTX"."""

    file: str
    line: int
    source: str  # or, if the file cannot be read, one of the line's instructions


def merged(lines: Iterable[Line]) -> list[Line]:
    """One for each source line, in order."""
    groups = collections.defaultdict(list)
    for line in lines:
        groups[line.file, line.line].append(line)
    return [
        dataclasses.replace(max(group, key=_traffic), **summed(group))  # type: ignore[arg-type]
        for _, group in sorted(groups.items())
    ]


def _traffic(counts: Counts) -> int:
    return counts.shared_wavefronts + counts.global_sectors + counts.tensor_flops


def _lines_of(instructions: Sequence[tuple[Place, Mapping[str, int]]]) -> list[Line]:
    # An instruction that the compiler gave no line goes with the one before it, or the first.
    known = first = next((place for place, _ in instructions if place.file), None)
    lines = []
    for place, counts in instructions:
        known = place if place.file else known
        if place is instructions[-1][0] and place.instruction == "ret":
            known = first  # Its own line is the one after the kernel's last.
        file, number = (known.file, known.line) if known else ("PTX", place.ptx_line)
        source = linecache.getline(file, number).strip() if known else ""
        lines.append(Line(**counts, file=file, line=number, source=source or place.instruction))
    return merged(lines)


@dataclasses.dataclass(frozen=True)
class LaunchCounts:
    """The counts of one launch, and how its CTAs fit the device."""

    kernel: str
    device: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int  # of a CTA
    registers: int  # of a thread; 0 if they are not known
    ctas_per_sm: int  # that can be resident at once
    occupancy: float  # the share of an SM's warps that those fill
    occupancy_limit: str  # "warps", "CTAs", "shared memory" or "registers"
    bytes_read: int  # in distinct sectors of global memory
    bytes_written: int
    lines: list[Line]
    total: Counts

    @staticmethod
    def of(facts: dict[str, Any]) -> LaunchCounts:
        lines = _lines_of(facts.pop("ptx"))
        return LaunchCounts(**facts, lines=lines, total=Counts(**summed(lines)))

    @property
    def bytes_moved(self) -> int:
        """The least that passes to and from DRAM, if the caches start empty."""
        return self.bytes_read + self.bytes_written
