"""The curves of an audit of a policy, as a figure."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from gym_encrypt.audit.copying.measurements import SOURCES, Answer
from gym_encrypt.audit.copying.report import CopyReport

_BASELINE: dict[str, Any] = {"color": "0.4", "linewidth": 1}


def draw_curves(report: CopyReport) -> Figure:
    """Agreement above and return below, with a column for each kind of answer."""
    yardstick = report.yardstick
    figure = Figure((9, 6.5), layout="constrained")
    grid = figure.subplots(2, len(report.answers), sharex=True, sharey="row", squeeze=False)
    for (upper, lower), answer in zip(grid.T, report.answers, strict=True):
        _draw_points(report, answer, upper, lower)
        upper.axhline(yardstick.blind_agreement, linestyle="-.", label="blind play", **_BASELINE)
        lower.axhline(yardstick.blind_return, linestyle="-.", **_BASELINE)
        lower.axhline(yardstick.policy_return, linestyle="--", label="the policy", **_BASELINE)
        lower.axhline(yardstick.random_return, linestyle=":", label="random play", **_BASELINE)
        given = "which the owner gets" if answer == report.owner_gets else "for comparison"
        upper.set(title=f"From {answer}, {given}", ylim=(0, 1.04))
        upper.yaxis.set_major_formatter(PercentFormatter(1))
        lower.set(xscale="log", xlabel="queries")
        lower.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    grid[0, 0].set_ylabel("agreement in held-out states")
    grid[1, 0].set_ylabel("mean return ± standard error")
    if yardstick.beats_baseline:
        # A few disastrous copies must not flatten the range that matters.
        baseline = max(yardstick.random_return, yardstick.blind_return)
        gain = yardstick.policy_return - baseline
        bottom, top = grid[1, 0].get_ylim()
        grid[1, 0].set_ylim(max(bottom, baseline - gain), min(top, yardstick.policy_return + gain / 2))
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw_points(report: CopyReport, answer: Answer, upper: Any, lower: Any) -> None:
    for number, source in enumerate([*SOURCES, "algebra"]):
        points = report.curve(answer, source)
        if not points:
            continue
        style: dict[str, Any] = {"color": f"C{number}", "marker": "osD^v<*"[number], "markersize": 4}
        if source == "algebra":
            style |= {"color": "black", "markersize": 11, "linestyle": "", "zorder": 3}
        queries = np.array([point.queries for point in points])
        upper.plot(queries, [point.agreement for point in points], label=source, **style)
        returns = [point.mean_return for point in points]
        lower.errorbar(queries, returns, [point.standard_error for point in points], elinewidth=0.7, **style)
