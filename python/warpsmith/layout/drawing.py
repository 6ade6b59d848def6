"""Pictures of layouts: a table for the terminal, and SVG for a notebook or a file."""

from __future__ import annotations

import html
import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpsmith._core import layout as core
from warpsmith.errors import CompileError

MAX_CELLS = 1 << 15
_BANKS = 32
_CELL_HEIGHT, _LETTER_WIDTH = 20, 7


@dataclass(frozen=True)
class Cell:
    """One element: its label, and the thread, bank or lane that decides its colour."""

    label: str
    owner: int

    @property
    def colour(self) -> str:
        # Steps of the golden angle keep neighbouring owners apart.
        return f"hsl({self.owner * 137.5 % 360:.0f},70%,85%)"


@dataclass(frozen=True, repr=False)
class Drawing:
    """A grid of elements. `print` shows it as a table, and a notebook as a picture."""

    title: str
    legend: str
    rows: list[list[Cell]]

    def table(self) -> str:
        """The grid as plain text, under its column numbers."""
        width = self._label_width()
        lines = [
            f"{r:>5} " + " ".join(f"{c.label:>{width}}" for c in row)
            for r, row in enumerate(self.rows)
        ]
        header = " " * 6 + " ".join(f"{c:>{width}}" for c in range(len(self.rows[0])))
        return "\n".join([self.title, self.legend, header, *lines])

    def svg(self) -> str:
        """The grid as an SVG document."""
        step = (self._label_width() + 1) * _LETTER_WIDTH
        left, top = 6 * _LETTER_WIDTH, 3 * _CELL_HEIGHT
        parts = [_text(0, 0, self.title, "start"), _text(0, _CELL_HEIGHT, self.legend, "start")]
        for c in range(len(self.rows[0])):
            parts.append(_text(left + c * step + step // 2, top - _CELL_HEIGHT, str(c)))
        for r, row in enumerate(self.rows):
            y = top + r * _CELL_HEIGHT
            parts.append(_text(left // 2, y, str(r)))
            for c, cell in enumerate(row):
                x = left + c * step
                parts.append(
                    f'<rect x="{x}" y="{y}" width="{step}" height="{_CELL_HEIGHT}" '
                    f'fill="{cell.colour}" stroke="white"/>{_text(x + step // 2, y, cell.label)}'
                )
        caption = max(len(self.title), len(self.legend)) * _LETTER_WIDTH
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" font-family="monospace" font-size="11" '
            f'width="{max(left + step * len(self.rows[0]), caption)}" '
            f'height="{top + _CELL_HEIGHT * len(self.rows)}" style="background:white">\n'
            + "\n".join(parts)
            + "\n</svg>\n"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the SVG to a file."""
        Path(path).write_text(self.svg(), encoding="utf-8")

    def _label_width(self) -> int:
        return max(len(cell.label) for row in self.rows for cell in row)

    def __repr__(self) -> str:
        return self.table()

    def _repr_svg_(self) -> str:
        return self.svg()


def draw(layout: core.Layout, shape: Sequence[int] | None, dtype: str) -> Drawing:
    """Draws `layout` on `shape`, with every dimension but the last down the page."""
    size = _static_size(layout)
    shape = tuple(shape or _squarest_shape(layout, size))
    if math.prod(shape) != size or min(shape) < 1:
        raise CompileError(f"the shape {shape} does not have the layout's {size} elements")
    bits = core.element_bits(dtype)
    positions: list[Any] = [core.apply(layout, (i,), None) for i in range(size)]
    copies = _copies(layout)
    axes = {*positions[0], *copies[0]}
    if any(map(core.is_thread_axis, axes)):
        legend, cell = "T<threads>:<element of the thread's storage>", _register_cell
    elif axes - {"m"}:
        legend, cell = "L<lanes>:<32-bit column>", _tensor_memory_cell
    else:
        legend, cell = "<element offset>:b<bank>", _bank_cell
    cells = [cell([_add(at, copy) for copy in copies], bits) for at in positions]
    rows = [cells[start : start + shape[-1]] for start in range(0, size, shape[-1])]
    return Drawing(f"{layout!r} on {shape} of {dtype}", legend, rows)


def _static_size(layout: core.Layout) -> int:
    iters = layout.shard + layout.replica
    numbers = [*layout.offset.values(), *(n for it in iters for n in it[:2])]
    if not all(isinstance(number, int) for number in numbers):
        raise CompileError(f"cannot draw {layout!r}, which has run-time values")
    cells = math.prod(it[0] for it in iters)
    if not 0 < cells <= MAX_CELLS:
        raise CompileError(
            f"a drawing has 1 to {MAX_CELLS} elements, copies included, not {cells}",
            help="draw a .slice() of the layout",
        )
    return int(math.prod(it[0] for it in layout.shard))


def _squarest_shape(layout: core.Layout, size: int) -> tuple[int, int]:
    heights = [*itertools.accumulate((it[0] for it in layout.shard), lambda a, b: a * b)]
    if layout.swizzle and len(heights) == 1 and size % 8 == 0:
        return 8, size // 8
    rows = min(heights[:-1] or [1], key=lambda rows: max(rows, size // rows))
    return rows, size // rows


def _copies(layout: core.Layout) -> list[dict[str, int]]:
    copies: list[dict[str, int]] = [{}]
    for extent, stride, axis in layout.replica:
        copies = [_add(copy, {axis: digit * stride}) for copy in copies for digit in range(extent)]
    return copies


def _add(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    return {axis: a.get(axis, 0) + b.get(axis, 0) for axis in a | b}


def _listed(numbers: list[int]) -> str:
    first, *rest = sorted(set(numbers))
    if len(rest) > 1 and rest[-1] - first == len(rest):
        return f"{first}-{rest[-1]}"
    return ",".join(map(str, [first, *rest])) if len(rest) < 4 else f"{first},{rest[0]}..{rest[-1]}"


def _register_cell(copies: list[dict[str, int]], bits: int) -> Cell:
    threads = [sum(core.threads_per_step(axis) * n for axis, n in at.items()) for at in copies]
    ctas = "".join(
        f"{axis}{n} "
        for axis, n in copies[0].items()
        if core.is_thread_axis(axis) and not core.threads_per_step(axis)
    )
    return Cell(f"{ctas}T{_listed(threads)}:{copies[0].get('m', 0)}", threads[0])


def _tensor_memory_cell(copies: list[dict[str, int]], bits: int) -> Cell:
    lanes = [at.get("TLane", 0) for at in copies]
    return Cell(f"L{_listed(lanes)}:{copies[0].get('TCol', 0) * bits // 32}", lanes[0])


def _bank_cell(copies: list[dict[str, int]], bits: int) -> Cell:
    bank = copies[0]["m"] * bits // 32 % _BANKS
    return Cell(f"{_listed([at['m'] for at in copies])}:b{bank}", bank)


def _text(x: int, y: int, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y + 14}" text-anchor="{anchor}">{html.escape(text)}</text>'
