"""The runs as a picture and as a table. Each shows the mean of the seeds, and their range."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from grid import ENVS, SETTINGS, Result, Run
from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Family(NamedTuple):
    """How the settings of one name are drawn."""

    label: str
    colour: str
    marker: str


FAMILIES = {
    "none": Family("Plaintext", "black", "*"),
    "epsilon": Family("PrivateNoise, ε", "#0072b2", "o"),
    "k": Family("KSame, k", "#d55e00", "o"),
    "share": Family("Marginals, share", "#009e73", "o"),
    "ecb": Family("ECB", "#8c6d31", "s"),
    "cbc": Family("CBC", "0.45", "D"),
    "evolution": Family("CKKS, evolution (not PPO)", "#7b3294", "^"),
    "q": Family("CKKS, Q-learning (not PPO)", "#cc79a7", "v"),
}
PROBES = {"probe": "the audit's probe", "informed_probe": "the informed probe"}


def seeds_of(results: dict[Run, Result], env_id: str, field: str) -> dict[str, np.ndarray]:
    """For each setting that has run, each seed's value of ``field``."""
    values: dict[str, list[float]] = {setting: [] for setting in SETTINGS}
    for run, result in results.items():
        if run.env_id == env_id:
            values[run.setting].append(getattr(result, field))
    return {setting: np.array(found) for setting, found in values.items() if found}


def envs_of(results: dict[Run, Result]) -> list[str]:
    """The envs that have run."""
    return [env_id for env_id in ENVS if any(run.env_id == env_id for run in results)]


def draw_panel(axes: Axes, results: dict[Run, Result], env_id: str, probe: str) -> None:
    """One env's returns against one probe's accuracy."""
    accuracies = seeds_of(results, env_id, probe)
    returns = seeds_of(results, env_id, "mean_return")
    majority = np.concatenate(list(seeds_of(results, env_id, "majority").values()))
    axes.axvspan(0, majority.mean(), color="0.93", label="No better than the commonest guess")
    for name, family in FAMILIES.items():
        points = []
        strengths = []
        for setting in returns:
            family_name, _, strength = setting.partition("=")
            if family_name != name:
                continue
            x = accuracies[setting]
            y = returns[setting]
            points.append((x.mean(), y.mean()))
            strengths.append(strength)
            axes.hlines(y.mean(), x.min(), x.max(), family.colour, alpha=0.35, linewidth=1)
            axes.vlines(x.mean(), y.min(), y.max(), family.colour, alpha=0.35, linewidth=1)
        label = family.label
        if any(strengths):
            label += f" = {', '.join(strengths)} from the right"
        if points:
            axes.plot(*np.transpose(points), color=family.colour, marker=family.marker, label=label)
    axes.margins(y=0.08)
    axes.set(title=f"{env_id}, {PROBES[probe]}", xlim=(0.1, 1), ylabel="Mean return")
    axes.set_xlabel("Share of states read (less is more private)")


def plot(results: dict[Run, Result], path: Path) -> None:
    """Draw a row for each env, and a column for each probe."""
    envs = envs_of(results)
    figure = Figure((11, 1 + 4 * len(envs)), layout="constrained")
    panels = figure.subplots(len(envs), len(PROBES), squeeze=False)
    for row, env_id in zip(panels, envs, strict=True):
        for axes, probe in zip(row, PROBES, strict=True):
            draw_panel(axes, results, env_id, probe)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, fontsize=9)
    figure.savefig(path)


def table(results: dict[Run, Result]) -> str:
    """A Markdown table for each env."""
    lines = []
    for env_id in envs_of(results):
        lines += [f"| {env_id} | Return (range) | Probe | Informed probe |", "|---|---|---|---|"]
        probes = [seeds_of(results, env_id, probe) for probe in PROBES]
        for setting, returns in seeds_of(results, env_id, "mean_return").items():
            spread = f"{returns.mean():.0f} ({returns.min():.0f} to {returns.max():.0f})".replace("-", "−")
            shares = " | ".join(f"{accuracies[setting].mean():.0%}" for accuracies in probes)
            lines.append(f"| `{setting}` | {spread} | {shares} |")
        lines.append("")
    return "\n".join(lines)
