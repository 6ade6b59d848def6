"""The table of PTX instructions behind `T.ptx`, for tools that inspect or render it.

An *entry* is a syntax line of the manual. Its *slots* are the places for modifiers, and a
*variant* fills them: a tuple of *tokens*, with "" where an optional slot is left out.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence

from warpsmith._core import ptx as _core
from warpsmith._core.ptx import PRELUDE, Entry, Operand, Slot, escape_token, unescape_token

__all__ = [
    "PRELUDE",
    "PTX_TYPE_DTYPES",
    "TABLE",
    "Entry",
    "Operand",
    "Slot",
    "dtype_combos",
    "escape_token",
    "lanes_of",
    "lookup",
    "mods",
    "operand_dtypes",
    "operand_layout",
    "operand_space",
    "operand_type",
    "render_variant",
    "renderings",
    "tokens_for",
    "unescape_token",
    "variants",
]

_Words = tuple[str, ...]


class _Table(Mapping[str, Entry]):
    """Reads the whole table on first use; a kernel reads only the instructions that it calls."""

    @functools.cached_property
    def _entries(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in _core.all_entries()}

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


TABLE: Mapping[str, Entry] = _Table()
"""Every entry by name, in the order of the manual."""

PTX_TYPE_DTYPES: Mapping[str, _Words] = _core.type_dtypes()
"""The dtypes that can hold each PTX type, the default first."""


def lookup(spelling: str) -> list[Entry]:
    """The entries that accept an opcode such as "shfl.sync.idx.b32"; empty if none does."""
    return [form.entry for form in _core.lookup(spelling)]


def variants(entry: Entry) -> tuple[_Words, ...]:
    """Every legal way to fill the entry's slots."""
    return tuple(entry.variants())


def tokens_for(entry: Entry, **by_slot: str) -> _Words:
    """The variant with these slots filled. Raises ValueError if it is not legal."""
    return entry.tokens_for(list(by_slot.items()))


def mods(entry: Entry, tokens: Sequence[str]) -> dict[str, str]:
    """A variant's tokens by the names of their slots."""
    return dict(zip(_slot_names(entry), tokens, strict=True))


def lanes_of(operand: Operand, mod_map: Mapping[str, str]) -> int:
    """How many arguments the operand takes in this variant: 0 if the caller passes none."""
    return _place(operand, mod_map).lanes


def operand_type(operand: Operand, mod_map: Mapping[str, str]) -> str:
    """The PTX type of a register operand."""
    return _place(operand, mod_map).type


def operand_dtypes(operand: Operand, mod_map: Mapping[str, str]) -> _Words:
    """The dtypes that a register operand takes, the default first."""
    return _place(operand, mod_map).dtypes


def operand_space(operand: Operand, mod_map: Mapping[str, str]) -> str:
    """The state space of an address operand; "generic" if the opcode names none."""
    return _place(operand, mod_map).space


def operand_layout(entry: Entry, mod_map: Mapping[str, str]) -> list[tuple[Operand, int, int]]:
    """Each operand, with the position of its first argument and the number of its arguments."""
    layout = []
    start = 0
    for operand, place in zip(_operands(entry), _places(entry, *mod_map.items()), strict=True):
        layout.append((operand, start, place.lanes))
        start += place.lanes
    return layout


def dtype_combos(entry: Entry, tokens: Sequence[str]) -> tuple[_Words, ...]:
    """Every choice of dtypes for `entry.typed_operands`, the default first."""
    return tuple(map(tuple, _core.Form(entry, tokens).dtype_combos()))


def renderings(entry: Entry) -> Iterator[tuple[_Words, _Words, bool, _Words, _Words]]:
    """Tuples of (tokens, dtypes, predicated, imms, sinks) that cover the entry.

    Every variant appears. So does every combination of operand dtypes, plain and predicated, every
    listed immediate and every pattern of sinks, each on the first variant that can have it.
    """
    return iter(entry.renderings())


def render_variant(
    entry: Entry,
    tokens: Sequence[str],
    predicated: bool = False,
    dtypes: Sequence[str] | None = None,
    imms: Sequence[str] | None = None,
    sinks: Sequence[str] = (),
    *,
    addr_offsets: Sequence[tuple[int, int]] = (),
    preserve_dst: bool = False,
) -> tuple[str, str, str]:
    """The opcode of a variant, and the name and CUDA source of the helper that holds it.

    `sinks` names lanes, such as "d0". Each of `addr_offsets` is the number of an address among the
    entry's addresses, and a byte offset. The source needs `PRELUDE` before it.
    """
    form = _core.Form(entry, tokens)
    helper = form.helper(dtypes or (), predicated, imms or (), sinks, addr_offsets, preserve_dst)
    return form.opcode, helper.name, helper.source


@functools.cache
def _slot_names(entry: Entry) -> list[str]:
    return [slot.name for slot in entry.slots]


@functools.cache
def _operands(entry: Entry) -> list[Operand]:
    return entry.operands


@functools.lru_cache(maxsize=16)
def _places(entry: Entry, *named: tuple[str, str]) -> list[_core.Place]:
    return _core.Form(entry, entry.tokens_for(named)).places


def _place(operand: Operand, mod_map: Mapping[str, str]) -> _core.Place:
    return _places(operand.entry, *mod_map.items())[operand.index]
