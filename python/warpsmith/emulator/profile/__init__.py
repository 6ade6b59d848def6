"""What a kernel does, line by line."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from warpsmith._core.emulator import Options
from warpsmith.emulator.profile import limits, page, table
from warpsmith.emulator.profile.counts import Counts, LaunchCounts, Line, merged, summed

__all__ = ["Counts", "LaunchCounts", "Line", "Profile"]


class Profile:
    """The counts of one or more launches, from `exe.profile` or `Device.profile`.

    It prints as a table for each of its `.launches`. `.lines` has each source line's counts over
    all of them, and `.total` their sum. `a + b` is the profile of both.
    """

    def __init__(self, launches: Iterable[LaunchCounts] = ()) -> None:
        self.launches = list(launches)
        self.lines = merged(line for launch in self.launches for line in launch.lines)
        self.total = Counts(**summed(self.lines))

    @staticmethod
    def of(options: Options) -> Profile:
        return Profile(map(LaunchCounts.of, options.profiles()))

    @property
    def limits(self) -> list[dict[str, float]]:
        """For each launch, the load on each limit of the device, as a share of that on the first.

        The first is the one that binds.
        """
        return [limits.pressures(launch) for launch in self.launches]

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One self-contained page with the annotated source and a roofline, also put in `path`."""
        text = page.page(self._distinct())
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text

    def __add__(self, other: Profile) -> Profile:
        return Profile([*self.launches, *other.launches])

    def __repr__(self) -> str:
        tables = itertools.starmap(table.table, self._distinct())
        return "\n\n".join(tables) or "No kernel was launched."

    def _distinct(self) -> list[tuple[LaunchCounts, int]]:
        """Launches with the same counts are shown once, with their number."""
        same: dict[str, list[LaunchCounts]] = {}
        for launch in self.launches:
            same.setdefault(repr(launch), []).append(launch)
        return [(group[0], len(group)) for group in same.values()]
