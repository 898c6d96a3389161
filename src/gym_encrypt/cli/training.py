"""``train``, and what ``serve`` and ``connect`` share with it."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_encrypt import he
from gym_encrypt.acting.survey import digest
from gym_encrypt.cli.common import (
    Backend,
    EnvId,
    EnvKwargs,
    Json,
    console,
    env_keywords,
    progress,
    report,
    sizes,
)
from gym_encrypt.training.curve import Point, reaches
from gym_encrypt.training.evolution.options import Options
from gym_encrypt.training.folder import Folder


def _option(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Training", **limits)


Hidden = Annotated[str, _option("Hidden layers, such as 16. None is far faster.")]
Population = Annotated[int, _option("Candidates per generation.")]
Episodes = Annotated[int, _option("Episodes per candidate.")]
ValidationEpisodes = Annotated[int, _option("Episodes in each validation, and behind the result.")]
Generations = Annotated[int, _option("The most generations to run.")]
Target = Annotated[float | None, _option("Stop at this return, not at the env's threshold.")]
Out = Annotated[Path | None, _option("The run's folder. A run in it is resumed.")]
CandidateSeed = Annotated[int | None, _option("Fixes the candidates. In the clear it fixes the run.", min=0)]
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


def train(
    env_id: EnvId,
    env_kwarg: EnvKwargs = None,
    envs: Envs = None,
    out: Out = None,
    hidden: Hidden = "",
    population: Population = Options.population,
    episodes: Episodes = Options.episodes,
    validation_episodes: ValidationEpisodes = Options.validation_episodes,
    generations: Generations = Options.generations,
    target: Target = None,
    clear: Annotated[bool, typer.Option("--clear", help="The same training without encryption.")] = False,
    backend: Backend = None,
    seed: CandidateSeed = None,
    reset_seed: Annotated[
        int | None, _option("Fixes the episodes, for experiments. A provider may guess it.", min=0)
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a policy under homomorphic encryption, with owner and provider in one process."""
    keywords = env_keywords(env_id, env_kwarg)
    options = Options(
        sizes(hidden),
        population,
        episodes,
        generations=generations,
        target=target,
        seed=seed,
        validation_episodes=validation_episodes,
    )
    out = out or run_folder(env_id, keywords, "" if seed is None else f"seed{seed}", "clear" if clear else "")
    with progress(generations) as update:
        result = he.train(
            env_id,
            options,
            out=out,
            envs=envs,
            env_kwargs=keywords,
            encrypted=not clear,
            reset_seed=reset_seed,
            backend=backend,
            on_round=showing(update),
        )
    if result.resumed_at is not None:
        say(f"This run was resumed from generation {result.resumed_at} of the checkpoint in {out}.")
    if result.ran_away:
        say("The search ran away, and stopped with its best policy. Bound the env's actions and rewards.")
    folder = Folder(out)
    names = "generations", "steps", "seconds", "encrypted", "ran_away", "cut_episodes"
    figures = {name: getattr(result, name) for name in names}
    figures["resumed"] = result.resumed_at is not None
    files = {"policy": folder.policy, "features": folder.features, "curve": folder.curve}
    report({**judge(result.mean_return, result.target), **figures, **files}, as_json)
