"""The options and output of training, which ``train``, ``serve`` and ``connect`` share."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_encrypt.acting.survey import digest
from gym_encrypt.cli.common import console
from gym_encrypt.training.curve import Point, reaches


def option(text: str, **limits: Any) -> Any:
    """An option that the help lists under training."""
    return typer.Option(help=text, rich_help_panel="Training", **limits)


Hidden = Annotated[str, option("Hidden layers, such as 16. None is far faster.")]
Population = Annotated[int, option("Candidates per generation.")]
Episodes = Annotated[int, option("Episodes per candidate.")]
ValidationEpisodes = Annotated[int, option("Episodes in each validation, and behind the result.")]
Generations = Annotated[int, option("The most generations to run.")]
Target = Annotated[float | None, option("Stop at this return, not at the env's threshold.")]
Out = Annotated[Path | None, option("The run's folder. A run in it is resumed.")]
CandidateSeed = Annotated[
    int | None, option("Fixes the candidates or units. In the clear it fixes the run.", min=0)
]
Envs = Annotated[
    int | None, typer.Option(min=1, help="The most copies of the env. By default, as many as fit in 2 GiB.")
]


def run_folder(env_id: str, keywords: Mapping[str, Any] | None = None, *details: str) -> Path:
    """The default folder of a run."""
    parts = [env_id, digest(sorted(keywords.items()))[:8] if keywords else "", *details]
    return Path("runs", re.sub(r"[^\w.-]", "_", "-".join(filter(None, parts))))


def showing(update: Callable[[int, str], None]) -> Callable[[Point], None]:
    """Put each point of the learning curve on a progress bar."""
    return lambda point: update(
        point.generation, f"{point.kind}: mean return {point.mean_return:.4g}, owners {point.owners}"
    )


def say(text: str) -> None:
    """Print a line on standard error."""
    console(stderr=True).print(text, soft_wrap=True)


def judge(mean_return: float, target: float | None) -> dict[str, Any]:
    """Say so if a run has missed its target, and give the result's first entries."""
    reached = reaches(mean_return, target)
    if target is None or not math.isfinite(target):
        target = None
    elif not reached:
        say(f"The run missed its target: the mean return is {mean_return:.6g}, and the target {target:.6g}.")
    return {"mean_return": mean_return, "target": target, "reached_target": reached}
