"""The learning curve, as a table and as a picture."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gym_encrypt.extras import require
from gym_encrypt.transforms import Floats

# Two samples of 100 episodes rarely differ by more than this many standard errors of one.
_MARGIN = 3


class Point(NamedTuple):
    """One round of training.

    Attributes:
        generation: How many generations were done. In Q-learning, how many steps.
        kind: "explore" or "jump" for training itself. Each other kind measures one policy.
        owners: How many owners finished the round.
        mean_return: The mean of the round's returns.
        best_return: The mean of its best policy's returns.
    """

    generation: int
    kind: str
    owners: int
    mean_return: float
    best_return: float


def reaches(mean_return: float, target: float | None) -> bool | None:
    """Whether a return is the target or more, but for rounding. Without a target there is no answer."""
    if target is None:
        return None
    return mean_return >= target or math.isclose(mean_return, target)


def margin(returns: Floats) -> float:
    """How far luck may have moved the mean of ``returns``."""
    return _MARGIN * float(returns.std()) / math.sqrt(returns.size)


def write_table(curve: Sequence[Point], path: Path) -> None:
    """Write the curve as CSV."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([Point._fields, *curve])


def draw(curve: Sequence[Point], target: float | None, path: Path, unit: str = "generation") -> None:
    """Draw the returns of training as a line, those of validation as dots, and the target."""
    figure = require("matplotlib.figure", "he").Figure((6.4, 3.6))
    figure.subplots_adjust(left=0.13, right=0.97, bottom=0.14, top=0.96)
    axes = figure.subplots()
    for kind, style, label in ("explore", "-", "training"), ("validate", "o", "validation"):
        points = [point for point in curve if point.kind == kind]
        axes.plot([p.generation for p in points], [p.mean_return for p in points], style, label=label)
    if target is not None and math.isfinite(target):
        axes.axhline(target, color="gray", linestyle="--", label="target")
    axes.set(xlabel=unit, ylabel="mean return")
    axes.legend(loc="lower right")
    figure.savefig(path)
