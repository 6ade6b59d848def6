"""Notices changes to the Python objects that a kernel can reach.

Python runs once, while the kernel is parsed. So a change under a run-time `if` or loop would happen
once for all threads and all trips, and one after the parse would leave a cached kernel out of date.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import operator
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr
from warpsmith.builder import reach
from warpsmith.builder.scalars import adopt_field, note_holder

_CONSTANTS = (int, float, complex, str, bytes, range, types.NoneType, np.generic, enum.Enum)
_ATOMS = (*_CONSTANTS, Expr, Buffer, Region)
_END = (object(),)


@dataclasses.dataclass(eq=False, slots=True)
class Entry:
    """One object, or one part of one."""

    name: str
    probe: reach.Probe  # Gives what it holds.
    depth: int  # The run-time blocks that were open when it was made.
    is_outside: bool  # It was there before the kernel.
    held: list[Any]
    fields_of: Any = None  # The object or class, if these are its attributes.
    is_import: bool = False  # It holds modules, which may be loaded only later.


class Watch:
    """Objects, with what each held when it was last looked at."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries = list(entries)
        self._seen: dict[Any, object] = {}
        self._everything: list[Any] | None = None  # What all held, in one list.
        self._probes: list[reach.Probe] = []

    def add(self, value: Any, name: str, depth: int, is_outside: bool = False) -> None:
        """Watches whatever can change in `value`, and in all that it leads to."""
        if isinstance(value, _ATOMS) or id(value) in self._seen:
            return
        pending = [(value, name)]
        while pending:
            value, name = pending.pop()
            if isinstance(value, _ATOMS) or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            pending += [(part, name) for part in reach.fixed_parts(value)]
            # A kernel that draws a number changes the generator, and no other depends on it.
            is_input = is_outside and not isinstance(value, reach.GENERATORS)
            entries = [
                Entry(name, probe, depth, is_input, list(probe()), fields_of)
                for probe, fields_of in reach.probes(value)
            ]
            if type(value) is types.FunctionType and (modules := reach.imported(value)):
                find = functools.partial(map, sys.modules.get, modules)
                entries.append(Entry(name, find, 0, True, list(find()), is_import=True))
            if type(value) is list or type(value) is dict:
                for key, item in enumerate(value) if isinstance(value, list) else value.items():
                    note_holder(value, key, item)
            for entry in entries:
                self._entries.append(entry)
                self._everything = None
                pending += _named_parts(entry)

    def add_lookup(self, namespace: object, name: str, probe: reach.Probe) -> None:
        """Watches a global or a closure's variable, and its value."""
        if (namespace, name) not in self._seen:
            self._seen[namespace, name] = None
            self._entries.append(entry := Entry(name, probe, 0, True, list(probe())))
            self._everything = None
            for value in entry.held:
                self.add(value, name, 0, is_outside=True)

    def add_member(self, module: types.ModuleType, name: str) -> None:
        """Watches what a kernel takes from a module that is not watched as a whole."""
        if module.__name__ in reach.STATEFUL:
            for part in reach.members(module, (name,)):
                self.add(part, f"{module.__name__}.{name}", 0, is_outside=True)

    def is_unchanged(self) -> bool:
        """Whether all hold what they held."""
        if self._everything is None:
            self._everything = [x for entry in self._entries for x in (*entry.held, *_END)]
            self._probes = [p for entry in self._entries for p in (entry.probe, _END.__iter__)]
        now = list(itertools.chain.from_iterable([probe() for probe in self._probes]))
        held = self._everything
        return len(now) == len(held) and (
            all(map(operator.is_, now, held)) or all(map(_is_same, now, held))
        )

    def changes(self) -> list[Entry]:
        """Those that have changed since the last call."""
        if self.is_unchanged():
            return []
        changed = []
        for entry in list(self._entries):
            before, after = entry.held, list(entry.probe())
            if len(before) == len(after) and all(map(_is_same, before, after)):
                continue
            entry.held, self._everything = after, None
            for part, name in _named_parts(entry):
                self.add(part, name, entry.depth, is_outside=entry.is_import)
            if not entry.is_import and not _only_gains_fields(entry, before):
                entry.is_outside = False  # It is the kernel's to change, so it is no input.
                changed.append(entry)
        return changed

    def leave(self, depth: int) -> None:
        """What has outlived its block belongs to the one around it."""
        for entry in self._entries:
            if entry.depth > depth:
                entry.depth = depth

    def inputs(self) -> Watch:
        """Watches what was there before the kernel, and what the kernel has left as it was."""
        self.changes()
        return Watch(entry for entry in self._entries if entry.is_outside)


def _is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or not isinstance(a, _CONSTANTS):
        return False
    return bool(a == b) if isinstance(a, int | str | bytes) else repr(a) == repr(b)


def _fields(held: list[Any]) -> dict[str, Any]:
    return dict(zip(held, held[len(held) // 2 :], strict=False))


def _named_parts(entry: Entry) -> list[tuple[Any, str]]:
    if entry.fields_of is None:
        return [(part, entry.name) for part in entry.held]
    fields = {k: v for k, v in _fields(entry.held).items() if k[:2] != "__" or callable(v)}
    for name, value in fields.items():
        adopt_field(entry.fields_of, name, value)
    return [(value, f"{entry.name}.{name}") for name, value in fields.items()]


def _only_gains_fields(entry: Entry, before: list[Any]) -> bool:
    """A new field that holds a buffer, or that caches a property, replaces nothing."""
    if entry.fields_of is None:
        return False
    old, new = _fields(before), _fields(entry.held)
    if not all(name in new and _is_same(value, new[name]) for name, value in old.items()):
        return False
    cls = type(entry.fields_of)
    return all(
        name.startswith("__")
        or isinstance(getattr(cls, name, None), functools.cached_property)
        or not (hasattr(cls, name) or isinstance(new[name], _CONSTANTS))
        for name in new.keys() - old.keys()
    )
