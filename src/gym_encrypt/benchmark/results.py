"""Timings as rows, JSON and a plot."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gym_encrypt.benchmark.timing import Job, Timing, compare, hardware
from gym_encrypt.container import StrPath
from gym_encrypt.extras import require

COLUMNS = ("Input", "Work", "Ours, µs (quartiles)", "Beside", "Theirs, µs", "Speed-up")


class Case(NamedTuple):
    """One piece of work, and other ways to do it, by name."""

    group: str
    work: str
    ours: Job
    rivals: dict[str, Job]


@dataclass(frozen=True)
class Row:
    """Our time for some work, and each other way's."""

    group: str
    work: str
    ours: Timing
    rivals: dict[str, Timing]

    def speed_up(self, rival: str) -> float:
        """How many times as long ``rival`` takes."""
        return self.rivals[rival].median / self.ours.median


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Results:
    """The rows of one run, and its machine."""

    rows: list[Row]
    hardware: dict[str, str] = field(default_factory=hardware)

    @classmethod
    def measure(cls, cases: Iterable[Case], repeats: int) -> Results:
        """Time each case in turns with its rivals."""
        rows = []
        for case in cases:
            times = compare({"": case.ours, **case.rivals}, repeats)
            rows.append(Row(case.group, case.work, times.pop(""), times))
        return cls(rows)

    def table(self) -> list[list[str]]:
        """One line per rival, under :data:`COLUMNS`."""
        lines = []
        for row in self.rows:
            median, low, high, _ = map(_figure, row.ours)
            start = [row.group, row.work, f"{median} ({low}–{high})"]
            ends = [
                [name, _figure(time.median), f"{_figure(row.speed_up(name))}×"]
                for name, time in row.rivals.items()
            ]
            lines += [start + end for end in ends or [[""] * 3]]
        return lines

    def to_dict(self) -> dict[str, Any]:
        """The results, ready for JSON."""
        rows = [
            {
                "input": row.group,
                "work": row.work,
                "ours": row.ours._asdict(),
                "rivals": {
                    n: {**time._asdict(), "speed_up": row.speed_up(n)} for n, time in row.rivals.items()
                },
            }
            for row in self.rows
        ]
        return {"unit": "microseconds per call", "hardware": self.hardware, "rows": rows}

    def plot(self, path: StrPath) -> None:
        """Draw a panel per input: bars with quartiles for us and the first rival, and dots for the rest."""
        groups = list(dict.fromkeys(row.group for row in self.rows))
        columns = min(len(groups), 2)
        shape = -(-len(groups) // columns), columns
        tallest = max(sum(row.group == group for row in self.rows) for group in groups)
        size = 6 * columns, shape[0] * (1 + 0.24 * tallest) + 0.4
        figure = require("matplotlib.figure", "audit").Figure(size, layout="constrained")
        dots: dict[str, str] = {}
        for number, group in enumerate(groups):
            axes, rows = figure.add_subplot(*shape, number + 1), [r for r in self.rows if r.group == group]
            ours = {place - 0.2: row.ours for place, row in enumerate(rows)}
            stock = {p + 0.2: next(iter(row.rivals.values())) for p, row in enumerate(rows) if row.rivals}
            for bars, label, colour in (ours, "gym-encrypt", "#0072b2"), (stock, "stock", "0.7"):
                median, low, high, _ = np.reshape(list(bars.values()), (-1, 4)).T
                spread = [median - low, high - median]
                axes.barh(list(bars), median, 0.4, xerr=spread, color=colour, label=label)
            for place, row in enumerate(rows):
                for name, time in list(row.rivals.items())[1:]:
                    colour = dots.setdefault(name, f"C{len(dots) + 1}")
                    axes.plot(time.median, place + 0.2, "o", color=colour, label=name)
            axes.set(xscale="log", xlabel="µs", yticks=range(len(rows)), yticklabels=[r.work for r in rows])
            axes.set_title(group, parse_math=False)
            axes.invert_yaxis()
        keys = {
            n: key for axes in figure.axes for key, n in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        figure.legend(keys.values(), keys, loc="outside upper center", ncols=3 * columns)
        figure.savefig(path)
