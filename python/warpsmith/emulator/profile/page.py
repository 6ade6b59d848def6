"""A profile as one HTML page, with no script and nothing to fetch.

The page is built as a tree of elements, so no name or source line can become markup.
"""

from __future__ import annotations

import itertools
import linecache
import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from warpsmith.emulator.profile import limits
from warpsmith.emulator.profile.counts import Counts, LaunchCounts, Line
from warpsmith.emulator.profile.table import (
    Column,
    columns,
    printable,
    summary,
    title,
    with_prefix,
)

# Source lines that are shown either side of one that has counts.
_CONTEXT = 3
_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --accent: #3b82c4; --waste: #d9480f; }
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; padding: 0 1.5em; max-width: 90em; }
h2 { font-size: 1.15em; margin-top: 2em; overflow-wrap: anywhere; }
.overview { display: flex; flex-wrap: wrap; gap: 1em 3em; align-items: start; }
dl { flex: 1 1 24em; margin: 0; }
dt { font-weight: 600; }
dd { margin: 0 0 .6em; }
dd div { display: grid; grid-template-columns: 9em 1fr 3em; gap: .6em; align-items: center; }
dd div i { background: var(--accent); height: .7em; }
figure { flex: 0 1 34em; margin: 0; }
figcaption, .note, .number, .unused { color: #888; }
svg { font-size: 12px; fill: currentColor; }
.listing { overflow-x: auto; margin-top: 1.5em; }
table { border-collapse: collapse; font: 13px/1.5 ui-monospace, monospace; width: 100%; }
th, td { padding: 0 .6em; text-align: right; white-space: pre; }
th { border-bottom: 1px solid var(--faint); }
.source, .file { text-align: left; }
.source { width: 100%; }
.file { font-weight: 600; padding-top: .8em; }
.after-gap td { border-top: 1px dashed var(--faint); }
.waste { color: var(--waste); font-weight: 700; }
tfoot td { border-top: 1px solid var(--faint); font-weight: 600; }
"""


def page(launches: Sequence[tuple[LaunchCounts, int]]) -> str:
    """Each launch comes with how often it was repeated."""
    root = Element("html", lang="en")
    head, body = _add(root, "head"), _add(root, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", "Warpsmith profile")
    SubElement(head, "style").text = _STYLE
    _add(body, "h1", "Warpsmith profile")
    _add(body, "p", "These are counts from the emulator, not measured times.", css="note")
    for launch, repeats in launches:
        _add(body, "h2", title(launch, repeats))
        overview = _add(body, "div", css="overview")
        _add_summary(_add(overview, "dl"), launch)
        if roofline := limits.roofline(launch):
            _add_roofline(_add(overview, "figure"), roofline, next(iter(limits.pressures(launch))))
        _add_listing(_add(_add(body, "div", css="listing"), "table"), launch)
    return f"<!DOCTYPE html>\n{tostring(root, encoding='unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: str = "", css: str = "", **values: object) -> Element:
    attributes = {name.replace("_", "-"): str(value) for name, value in values.items()}
    child = SubElement(parent, tag, {**attributes, "class": css} if css else attributes)
    child.text = printable(text)
    return child


def _add_summary(facts: Element, launch: LaunchCounts) -> None:
    for label, fact in summary(launch).items():
        _add(facts, "dt", label)
        _add(facts, "dd", fact)
    # The last is the load on each limit, which bars show better.
    facts[-1].text = ""
    for name, share in limits.pressures(launch).items():
        bar = _add(facts[-1], "div")
        _add(bar, "span", name)
        _add(bar, "i", style=f"width: {share:.1%}")
        _add(bar, "span", f"{share:.0%}")


def _add_roofline(figure: Element, roofline: limits.Roofline, bound: str) -> None:
    unit, peak, bandwidth, intensity, ceiling = roofline
    ridge = peak / bandwidth
    # Both axes count powers of ten.
    left = math.floor(math.log10(min(intensity, ridge) / 3))
    right = math.ceil(math.log10(max(intensity, ridge) * 3))
    bottom = math.floor(math.log10(min(ceiling / 2, 10.0**left * bandwidth)))
    top = math.ceil(math.log10(peak * 2))

    def x(value: float) -> float:
        return round(60 + 440 * (math.log10(value) - left) / (right - left), 1)

    def y(value: float) -> float:
        return round(260 - 240 * (math.log10(value) - bottom) / (top - bottom), 1)

    svg = _add(figure, "svg", viewBox="0 0 520 300", role="img", aria_label="Roofline")
    for value in (10.0**power for power in range(left, right + 1)):
        _add(svg, "path", d=f"M{x(value)} 20V260", stroke="var(--faint)")
        _add(svg, "text", f"{value:g}", x=x(value), y=276, text_anchor="middle")
    for value in (10.0**power for power in range(bottom, top + 1)):
        _add(svg, "path", d=f"M60 {y(value)}H500", stroke="var(--faint)")
        _add(svg, "text", with_prefix(value), x=54, y=y(value) + 4, text_anchor="end")
    _add(svg, "text", f"{unit} a byte of DRAM", x=280, y=294, text_anchor="middle")
    _add(svg, "text", f"{unit} a second", x=60, y=12)
    roofs = f"M60 {y(10.0**left * bandwidth)}L{x(ridge)} {y(peak)}H500"
    _add(svg, "path", d=roofs, fill="none", stroke="var(--accent)", stroke_width=2)
    _add(svg, "text", f"peak {with_prefix(peak)}", x=496, y=y(peak) - 6, text_anchor="end")
    roof = min(peak, intensity * bandwidth)
    drop = f"M{x(intensity)} {y(roof)}V{y(ceiling)}"
    _add(svg, "path", d=drop, stroke="var(--waste)", stroke_dasharray=3)
    _add(svg, "circle", cx=x(intensity), cy=y(ceiling), r=5, fill="var(--waste)")
    _add(
        figure,
        "figcaption",
        f"The roofline, with DRAM at {with_prefix(bandwidth)}B/s. The dot is the most that "
        f"the limit on {bound} allows this launch: {ceiling / roof:.1%} of the roof above it.",
    )


def _with_context(file: str, lines: Sequence[Line]) -> Iterator[tuple[int, str, Line | None]]:
    """The lines of one file with their neighbours: each one's number, text and counts."""
    counted = {line.line: line for line in lines}
    near = {number + step for number in counted for step in range(-_CONTEXT, _CONTEXT + 1)}
    for number in sorted(near):
        text = "" if file == "PTX" else linecache.getline(file, number)
        line = counted.get(number)
        if text or line:
            yield number, (text or line.source if line else text).rstrip().expandtabs(4), line


def _add_cells(row: Element, shown: Sequence[Column], counts: Counts | None) -> None:
    for column in shown:
        is_waste = counts is not None and column.is_waste(counts)
        _add(row, "td", column.cell(counts) if counts else "", css="waste" if is_waste else "")


def _add_listing(table: Element, launch: LaunchCounts) -> None:
    def load(counts: Counts) -> float:
        return max(limits.sm_cycles(counts, launch.device).values())

    shown = columns(launch)
    heaviest = max(map(load, launch.lines), default=1)
    headings = _add(_add(table, "thead"), "tr")
    for column in shown:
        _add(headings, "th", column.heading, title=column.meaning)
    _add(headings, "th", "line")
    _add(headings, "th", "source, shaded by its load on an SM", css="source")
    body = _add(table, "tbody")
    for file, lines in itertools.groupby(launch.lines, lambda line: line.file):
        _add(_add(body, "tr"), "td", file, css="file", colspan=len(shown) + 2)
        last = math.inf
        for number, text, line in _with_context(file, list(lines)):
            kinds = {"unused": line is None, "after-gap": number > last + 1}
            row = _add(body, "tr", css=" ".join(kind for kind in kinds if kinds[kind]))
            last = number
            _add_cells(row, shown, line)
            _add(row, "td", str(number), css="number")
            shade = 0.4 * load(line) / heaviest if line else 0
            _add(row, "td", text, css="source", style=f"background: rgb(240 140 0 / {shade:.2f})")
    total = _add(_add(table, "tfoot"), "tr")
    _add_cells(total, shown, launch.total)
    _add(total, "td", "total", css="source", colspan=2)
