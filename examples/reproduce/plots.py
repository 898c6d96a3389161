"""Learning curves with 95% confidence bands, over the baselines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from reproduce.baselines import BLIND, OPTIMAL, UNIFORM
from reproduce.grid import (
    CIPHERS,
    COMPARISON_ROOM,
    EXTENSIONS,
    FORMATS,
    HARDEST_ROOM,
    LANDER,
    Q_STEPS,
    ROOMS,
    STARTS,
)
from reproduce.summary import Curves, interval

# The line style and the label of each baseline.
BASELINES = {UNIFORM: (":", "uniform random"), BLIND: ("--", "best blind policy"), OPTIMAL: ("-", "optimal")}
BASELINE_COLOUR = "black"


class Panel(NamedTuple):
    """A column of a figure, which shows the cell ``place/prefix + line`` for each of ``lines``."""

    place: str
    prefix: str
    lines: list[str]

    def available(self, curves: dict[str, Curves]) -> dict[str, Curves]:
        """The curves of each line whose cell has run."""
        found = {}
        for line in self.lines:
            cell_name = f"{self.place}/{self.prefix}{line}"
            if cell_name in curves:
                found[line] = curves[cell_name]
        return found


def _comparison(variants: Iterable[str]) -> list[Panel]:
    lines = ["+control"] + [f"+{variant}" for variant in variants]
    return [Panel(COMPARISON_ROOM, "ecb", lines), Panel(COMPARISON_ROOM, "cbc", lines)]


def _layouts() -> Iterator[tuple[str, list[Panel]]]:
    """The name and the panels of each figure."""
    for start in STARTS:
        yield f"rooms-{start}", [Panel(f"{room}-{start}", "", list(CIPHERS)) for room in ROOMS]
    yield "formats", _comparison(FORMATS)
    yield "extensions", _comparison([*EXTENSIONS, "ppo"])
    yield "tuned", [Panel(HARDEST_ROOM, "", ["none", "ecb", "ecb+tuned", "ecb+ppo"])]
    plain_lander = Panel(LANDER, "", ["none", "ecb", "cbc"])
    tuned_lander = Panel(LANDER, "", ["none+tuned", "ecb+tuned", "none+q", "ckks+q"])
    yield "lander", [plain_lander, tuned_lander]
    yield (
        "q-learning",
        [Panel(place, "", ["ecb", "cbc", "none+q", "ckks+q"]) for place in Q_STEPS if place != LANDER],
    )


def _colours(layout: list[Panel]) -> dict[str, str]:
    """A colour for each line, which does not depend on the cells that have run."""
    colours: dict[str, str] = {}
    for panel in layout:
        for line in panel.lines:
            colours.setdefault(line, f"C{len(colours)}")
    return colours


def _draw(
    axes: Axes,
    panel: Panel,
    measure: Literal["training", "greedy"],
    curves: dict[str, Curves],
    colours: dict[str, str],
) -> None:
    for line, runs in panel.available(curves).items():
        returns = runs.training if measure == "training" else runs.greedy
        intervals = [interval(tenth) for tenth in returns.T]
        means, margins = np.array(intervals).T
        progress = np.arange(1, len(means) + 1) / len(means)
        thousand_steps = progress * runs.cell.args(seed=0).steps / 1000
        colour = colours[line]
        axes.plot(thousand_steps, means, color=colour, label=line.lstrip("+"))
        axes.fill_between(
            thousand_steps, means - margins, means + margins, color=colour, alpha=0.13, linewidth=0
        )
    for name, (style, label) in BASELINES.items():
        baseline = curves.get(f"{panel.place}/{name}")
        if baseline:
            level = baseline.final_return
            axes.axhline(level, color=BASELINE_COLOUR, linestyle=style, linewidth=0.9, label=label, zorder=1)
    if panel.place == LANDER:
        axes.set_ylim(-1000, 320)
    else:
        axes.set_ylim(-0.03, 1.03)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, row: Iterable[Axes]) -> None:
    """Name each line of the ``row`` once, with the baselines last."""
    lines: list[Line2D] = []
    for axes in row:
        lines.extend(axes.get_lines())
    lines.sort(key=lambda line: line.get_color() == BASELINE_COLOUR)
    by_label = {str(line.get_label()): line for line in lines}
    figure.legend(list(by_label.values()), list(by_label), loc="outside right center", frameon=False)


def figures(curves: dict[str, Curves]) -> Iterator[tuple[str, Figure]]:
    """Each figure that has something to show: training above, greedy evaluation below."""
    for name, layout in _layouts():
        panels = [panel for panel in layout if panel.available(curves)]
        if not panels:
            continue
        colours = _colours(layout)
        figure = Figure((3.5 + 2.4 * len(panels), 5.2), layout="constrained")
        top_row, bottom_row = figure.subplots(2, len(panels), sharex="col", sharey=True, squeeze=False)
        for panel, top, bottom in zip(panels, top_row, bottom_row, strict=True):
            _draw(top, panel, "training", curves, colours)
            _draw(bottom, panel, "greedy", curves, colours)
            top.set_title(f"{panel.place} {panel.prefix}".strip())
            bottom.set_xlabel("thousand steps")
        top_row[0].set_ylabel("training return")
        bottom_row[0].set_ylabel("greedy return")
        _add_legend(figure, top_row)
        yield name, figure


def save(curves: dict[str, Curves], directory: Path) -> None:
    """Write each figure as a PNG file."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures(curves):
        figure.savefig(directory / f"{name}.png", dpi=90)
