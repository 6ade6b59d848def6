"""The launches and findings of one program."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence

from warpsmith.emulator import Device, EmulationError, Profile
from warpsmith.executable import Executable
from warpsmith.ops.device import DeviceInfo
from warpsmith.runtime.emulating import Emulation, launcher
from warpsmith.runtime.launch_checks import emulation_options


class EmulatedGpu:
    """The GPU that a program is given, and what has happened on it."""

    def __init__(self, arch: str, seed: int, max_steps: int, profiles: bool) -> None:
        self.arch, self.seed, self.max_steps, self.profiles = arch, seed, max_steps, profiles
        self.device = Device(arch)
        self.info = DeviceInfo.of_target(arch)
        # The program's threads take turns on the device, as on one stream.
        self.lock = threading.RLock()
        # A file, so that a forked child's findings reach its parent.
        self._log = tempfile.TemporaryFile("ab+", buffering=0)
        self.profiled = list(Profile().launches)
        self._launches: collections.Counter[str] = collections.Counter()
        self._failures: collections.Counter[str] = collections.Counter()

    @contextlib.contextmanager
    def launching(self, kernel: str) -> Iterator[None]:
        """Counts a launch, and keeps what it raises, which the program may swallow."""
        with self.lock:
            try:
                yield
            except EmulationError as error:
                self._launches[kernel] += 1
                self._failures[kernel] += 1
                self.record(error)
                raise
            self._launches[kernel] += 1

    def record(self, error: EmulationError) -> None:
        """A mistake counts once for its lines, however many launches make it."""
        for each in error.findings:
            lines = [str(each.place), *(str(place) for place, _ in each.notes)]
            entry = json.dumps([repr((each.kind, each.buffer, lines)), str(each)])
            self._log.write(f"{entry}\n".encode())

    @property
    def findings(self) -> list[str]:
        """The first report of each mistake."""
        log, reports = self._log.fileno(), dict[str, str]()
        for entry in os.pread(log, os.fstat(log).st_size, 0).splitlines():
            reports.setdefault(*json.loads(entry))
        return list(reports.values())

    def watch_warpsmith(self) -> None:
        """Takes over the launches of Warpsmith's kernels inside `ws.emulating`."""
        launcher.set(self._launch)

    def _launch(self, compiled: Executable, block: Emulation, args: Sequence[object]) -> None:
        options = emulation_options(
            block.check, block.seed, block.max_steps, None, 0, None, self.profiles
        )
        with self.launching(compiled.function.ir.name):
            # A profile is of the code that a GPU runs, which lacks the checks of indices.
            compiled._run_emulated(args, bool(block.check) and not self.profiles, options)
            if self.profiles:
                self.profiled += Profile.of(options).launches

    def summary(self) -> str:
        """Each finding in full, each kernel's launches, and the totals."""
        lines = [f"\n{finding}" for finding in self.findings]
        lines.append("")
        for kernel, count in self._launches.items():
            failures = f" ({self._failures[kernel]} with findings)" * (kernel in self._failures)
            lines.append(f"{count:7} x {kernel}{failures}")
        launches = _counted(self._launches.total(), "launch", "launches")
        kernels = _counted(len(self._launches), "kernel", "kernels")
        findings = _counted(len(self.findings), "finding", "findings")
        outcome = f"{launches} of {kernels}, {findings}"
        if not self._launches and not self.findings:
            outcome = "no kernel was launched in this process, so nothing was checked"
        lines.append(f"warpsmith: emulated {self.device.name} ({self.arch}): {outcome}")
        return "\n".join(lines)


def _counted(count: int, one: str, many: str) -> str:
    return f"{count or 'no'} {one if count == 1 else many}"
