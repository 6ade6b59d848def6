"""What a benchmark yields, and its three forms: a table, JSON and a plot."""

from __future__ import annotations

import dataclasses
import json
import statistics
from pathlib import Path

OURS = "warpsmith"


@dataclasses.dataclass
class Row:
    """One case, measured for Warpsmith and its peers in the same run."""

    table: str
    case: str
    microseconds: dict[str, float]
    flop: float = 0
    spread: float | None = None  # the widest of any implementation's rounds

    def speed_beside(self, peer: str) -> float:
        """Above 1 where Warpsmith is faster."""
        return self.microseconds[peer] / self.microseconds[OURS]


def tables(rows: list[Row]) -> dict[str, list[Row]]:
    return {row.table: [other for other in rows if other.table == row.table] for row in rows}


def peers_of(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.microseconds if name != OURS))


def print_table(title: str, rows: list[Row]) -> None:
    peers = peers_of(rows)
    lines = [
        [title, "us", "TFLOP/s", *(x for peer in peers for x in (f"{peer} us", "speed")), "spread"]
    ]
    for row in rows:
        ours = row.microseconds[OURS]
        cells = [row.case, f"{ours:.1f}", f"{row.flop / ours / 1e6:.0f}" if row.flop else ""]
        for peer in peers:
            measured = peer in row.microseconds
            cells += (
                [f"{row.microseconds[peer]:.1f}", f"{row.speed_beside(peer):.2f}"]
                if measured
                else ["", ""]
            )
        lines.append([*cells, "" if row.spread is None else f"{row.spread:.1%}"])
    means = [
        statistics.geometric_mean(
            row.speed_beside(peer) for row in rows if peer in row.microseconds
        )
        for peer in peers
    ]
    lines.append(
        ["geometric mean", "", "", *(x for mean in means for x in ("", f"{mean:.2f}")), ""]
    )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print(flush=True)


def write_json(rows: list[Row], machine: dict[str, str], path: Path) -> None:
    document = {"machine": machine, "rows": [dataclasses.asdict(row) for row in rows]}
    path.write_text(json.dumps(document, indent=1) + "\n")


def write_plot(rows: list[Row], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    groups = tables(rows)
    figure = Figure(figsize=(8, 0.35 * len(rows) + len(groups)), layout="constrained")
    figure.suptitle(f"Warpsmith's speed beside its peers ({title})")
    heights = [len(group) + 1 for group in groups.values()]
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (name, group) in zip(panels, groups.items(), strict=True):
        peers = peers_of(group)
        for index, peer in enumerate(peers):
            bars = {
                i + 0.8 * (index + 0.5) / len(peers) - 0.4: row.speed_beside(peer)
                for i, row in enumerate(group)
                if peer in row.microseconds
            }
            panel.barh(list(bars), list(bars.values()), 0.8 / len(peers), label=peer)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_yticks(range(len(group)), [row.case for row in group])
        panel.invert_yaxis()
        panel.set_title(name, loc="left")
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path)
