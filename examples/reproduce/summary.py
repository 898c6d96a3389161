"""Means over seeds with their confidence, and the table of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from experiment import Array
from scipy.special import stdtrit

from reproduce.baselines import OPTIMAL
from reproduce.grid import Cell
from reproduce.results import Result

HEADER = ["Cell", "Seeds", "Training, last tenth", "Greedy", "Worst seed", "Of optimal", "Greedy, all tenths"]


def interval(values: Array) -> tuple[float, float]:
    """The mean of the values that are not NaN, and half the width of its 95% interval."""
    values = values[~np.isnan(values)]
    count = len(values)
    if count == 0:
        return math.nan, math.nan
    if count == 1:
        return float(values[0]), math.nan
    # This is scipy.stats.t.ppf, without the seconds that scipy.stats takes to import.
    student_t = stdtrit(count - 1, 0.975)
    standard_error = values.std(ddof=1) / math.sqrt(count)
    return float(values.mean()), float(student_t * standard_error)


@dataclass(frozen=True)
class Curves:
    """A cell's runs, with one row for each seed and one column for each tenth."""

    cell: Cell
    training: Array
    greedy: Array

    @property
    def final_return(self) -> float:
        """The greedy return at the end, as the mean over seeds."""
        return float(self.greedy[:, -1].mean())


def collect(cells: Iterable[Cell], results: list[Result]) -> dict[str, Curves]:
    """The curves of each cell that has run. Runs under other options are left out."""
    found = {}
    for cell in cells:
        options = cell.options
        runs = [run for run in results if run.cell == cell.name and run.options == options]
        if runs:
            training = np.array([run.training for run in runs])
            greedy = np.array([run.greedy for run in runs])
            found[cell.name] = Curves(cell, training, greedy)
    return found


def _format_interval(values: Array) -> str:
    mean, margin = interval(values)
    if math.isnan(mean):
        return ""
    # A room's returns lie from 0 to 1, and LunarLander's in the hundreds.
    is_large = abs(mean) > 1 or margin > 5
    digits = 0 if is_large else 3
    if math.isnan(margin):
        return f"{mean:.{digits}f}"
    return f"{mean:.{digits}f} ± {margin:.{digits}f}"


def table(curves: dict[str, Curves]) -> str:
    """One line of Markdown for each cell."""
    rows = [HEADER, ["---"] * len(HEADER)]
    for name, runs in curves.items():
        final_returns = runs.greedy[:, -1]
        optimal = curves.get(f"{runs.cell.place}/{OPTIMAL}")
        share_of_optimal = ""
        if optimal:
            share_of_optimal = f"{runs.final_return / optimal.final_return:.1%}"
        row = [
            name,
            str(len(final_returns)),
            _format_interval(runs.training[:, -1]),
            _format_interval(final_returns),
            _format_interval(final_returns.min(keepdims=True)),
            share_of_optimal,
            _format_interval(runs.greedy.mean(1)),
        ]
        rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
