"""A launch's counts in words and columns, for the terminal and for the page."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from warpsmith._core.emulator import DEVICES
from warpsmith.emulator.profile.counts import Counts, LaunchCounts
from warpsmith.emulator.profile.limits import busy_sms, pressures

_WIDEST_TEXT = 60


class Column(NamedTuple):
    """`cell` is empty where there is nothing to say. `is_waste` marks what a user could mend."""

    heading: str
    meaning: str
    cell: Callable[[Counts], str]
    is_waste: Callable[[Counts], bool] = lambda counts: False


def _count(name: str) -> Callable[[Counts], str]:
    return lambda counts: f"{getattr(counts, name):,}" if getattr(counts, name) else ""


def _conflicts(counts: Counts) -> str:
    if not counts.bank_conflicts:
        return ""
    return f"{counts.bank_conflicts:,} ({counts.conflict_ways:.3g}-way)"


_COLUMNS = [
    Column("instructions", "PTX instructions, counted once for a warp", _count("instructions")),
    Column(
        "lanes",
        "Active lanes of a warp, on average",
        lambda counts: f"{counts.active_lanes:.0f}" if counts.instructions else "",
    ),
    Column("divergent", "Branches that split a warp", _count("divergent_branches")),
    Column("wavefronts", "Passes through the banks of shared memory", _count("shared_wavefronts")),
    Column(
        "conflicts",
        "Wavefronts that bank conflicts added",
        _conflicts,
        lambda counts: counts.conflict_ways >= 1.5,
    ),
    Column("sectors", "32-byte sectors of global memory", _count("global_sectors")),
    Column(
        "used",
        "The share of those sectors' bytes that was wanted",
        lambda counts: f"{counts.sector_use:.0%}" if counts.global_sectors else "",
        lambda counts: counts.sector_use <= 0.5,
    ),
    Column("atomics", "Atomic operations of single threads", _count("atomics")),
    Column(
        "local bytes",
        "Traffic to and from local memory",
        _count("local_bytes"),
        lambda counts: counts.local_bytes > 0,
    ),
    Column("tensor FLOP", "Operations of the tensor cores", _count("tensor_flops")),
]


def columns(launch: LaunchCounts) -> list[Column]:
    """Those that have something to say of this launch."""
    return [column for column in _COLUMNS if column.cell(launch.total)]


def with_prefix(value: float) -> str:
    """Such as "1.5 M", for a unit to follow."""
    for prefix in ("", "k", "M", "G", "T"):
        if value < 999.5:
            return f"{value:.3g} {prefix}"
        value /= 1000
    return f"{value:.3g} P"


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDEST_TEXT else text[: _WIDEST_TEXT - 3] + "..."


def title(launch: LaunchCounts, repeats: int) -> str:
    x, y, z = launch.block
    times = f", each of {repeats} launches" if repeats > 1 else ""
    kernel = _shortened(launch.kernel)
    return f"{kernel} on the {launch.device}: grid {launch.grid}, {x * y * z} threads{times}"


def summary(launch: LaunchCounts) -> dict[str, str]:
    """The facts about the whole launch, by their labels."""
    total, sms = launch.total, DEVICES[launch.device]
    registers = f"{launch.registers} registers" if launch.registers else "registers not counted"
    loads = [f"{name} {share:.0%}" for name, share in pressures(launch).items()]
    facts = {
        "Global memory": f"{with_prefix(launch.bytes_read)}B read and "
        f"{with_prefix(launch.bytes_written)}B written, in distinct sectors",
        "Arithmetic": f"{with_prefix(total.tensor_flops)}FLOP in tensor cores, "
        f"{with_prefix(total.flops)}FLOP outside them",
        "Occupancy": f"{launch.occupancy:.0%}, limited by {launch.occupancy_limit}: an SM holds "
        f"{launch.ctas_per_sm} of its CTAs ({registers}, {launch.shared_bytes:,} bytes of shared "
        "memory)",
        "Bound by": next(iter(pressures(launch)), "nothing"),
        "Load on each limit": ", ".join(loads) or "none",
    }
    if busy_sms(launch) < sms:
        facts["Bound by"] += f", on the {busy_sms(launch)} of {sms} SMs that the grid uses"
    return facts


def printable(text: str) -> str:
    """Without the control characters that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in text)


def table(launch: LaunchCounts, repeats: int) -> str:
    shown = columns(launch)

    def row(place: str, counts: Counts, source: str) -> list[str]:
        return [place, *(column.cell(counts) for column in shown), _shortened(source)]

    rows = [
        ["line", *(column.heading for column in shown), "source"],
        *(row(f"{os.path.basename(x.file)}:{x.line}", x, x.source) for x in launch.lines),
        row("total", launch.total, ""),
    ]
    first, *widths, _ = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    lines = [
        title(launch, repeats),
        *(
            "  ".join([place.ljust(first), *map(str.rjust, cells, widths), source]).rstrip()
            for place, *cells, source in rows
        ),
        *(f"{label}: {fact}" for label, fact in summary(launch).items()),
    ]
    return "\n".join(map(printable, lines))
