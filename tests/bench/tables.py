"""Markdown tables, printed a row at a time. Every ratio is above 1 where Rookery is ahead."""

import math
from dataclasses import dataclass

from meter import Load
from rig import Pair


def number(value: float) -> str:
    """Three significant digits or more, and no exponent."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


@dataclass(frozen=True)
class Figure:
    case: str
    values: Pair[float]
    unit: str

    @property
    def is_rate(self) -> bool:
        return self.unit == "/s"

    @property
    def ratio(self) -> str:
        more, less = reversed(self.values) if self.is_rate else self.values
        return f"{more / less:,.1f}x" if less > 0 else "-"

    def text(self, value: float) -> str:
        return number(value) + ("" if self.is_rate else " ") + self.unit


def _row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _head(title: str, *columns: str) -> None:
    print()
    _row(title, *columns)
    _row("---", *["--:"] * len(columns))


class Figures:
    """One figure a side."""

    def __init__(self, title: str, theirs: str = "ZooKeeper", ours: str = "Rookery") -> None:
        _head(title, theirs, ours, "Ratio")

    def add(self, case: str, values: Pair[float], unit: str) -> Figure:
        figure = Figure(case, values, unit)
        _row(case, *map(figure.text, values), figure.ratio)
        return figure


class Loads:
    """Throughput, with what tells whether the servers, the load tool or the disk set it."""

    def __init__(self, title: str) -> None:
        details = ["p99 ms", "Server µs/op", "Of it, kernel", "Tool µs/op", "Cores busy"]
        _head(title, "ZooKeeper", "Rookery", "Ratio", *details)

    def add(self, case: str, loads: Pair[Load]) -> Figure:
        figure = Figure(case, Pair(*(load.per_second for load in loads)), "/s")
        details = [
            [number(load.p99_ms) for load in loads],
            [number(load.server_us) for load in loads],
            [number(load.server_kernel_us) for load in loads],
            [number(load.tool_us) for load in loads],
            [f"{(load.server_us + load.tool_us) * load.per_second / 1e6:.1f}" for load in loads],
        ]
        _row(case, *map(figure.text, figure.values), figure.ratio, *map(" / ".join, details))
        return figure
