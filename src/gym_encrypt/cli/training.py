"""``train``."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gym_encrypt import he
from gym_encrypt.cli import qlearning, runs
from gym_encrypt.cli.common import (
    Backend,
    EnvId,
    EnvKwargs,
    Json,
    env_keywords,
    progress,
    refuse_unused,
    report,
    sizes,
)
from gym_encrypt.training.evolution.options import Options
from gym_encrypt.training.folder import Folder


def train(
    context: typer.Context,
    env_id: EnvId,
    method: qlearning.MethodOption = "evolution",
    env_kwarg: EnvKwargs = None,
    envs: runs.Envs = None,
    out: runs.Out = None,
    hidden: runs.Hidden = "",
    population: runs.Population = Options.population,
    episodes: runs.Episodes = Options.episodes,
    validation_episodes: runs.ValidationEpisodes = Options.validation_episodes,
    generations: runs.Generations = Options.generations,
    target: runs.Target = None,
    steps: qlearning.Steps = he.QOptions.steps,
    units: qlearning.Units = None,
    discount: qlearning.Discount = he.QOptions.discount,
    capacity: qlearning.Capacity = he.QOptions.capacity,
    clear: Annotated[bool, typer.Option("--clear", help="The same training without encryption.")] = False,
    backend: Backend = None,
    seed: runs.CandidateSeed = None,
    reset_seed: Annotated[
        int | None, runs.option("Fixes the episodes, for experiments. A provider may guess it.", min=0)
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a policy under homomorphic encryption, with owner and provider in one process."""
    keywords = env_keywords(env_id, env_kwarg)
    details = "" if seed is None else f"seed{seed}", "clear" if clear else ""
    train_on_env: Callable[..., Any] = functools.partial(
        he.train,
        env_id,
        envs=envs,
        env_kwargs=keywords,
        encrypted=not clear,
        reset_seed=reset_seed,
        backend=backend,
    )
    if method == "q":
        refuse_unused(context, "Q-learning", "hidden", "population", "episodes", "generations")
        q_options = he.QOptions(steps, target, seed, validation_episodes, units, discount, capacity)
        out = out or runs.run_folder(env_id, keywords, "q", *details)
        qlearning.run(functools.partial(train_on_env, method="q"), q_options, out, as_json)
        return
    refuse_unused(context, "evolution", "steps", "units", "discount", "capacity")
    options = Options(
        sizes(hidden),
        population,
        episodes,
        generations=generations,
        target=target,
        seed=seed,
        validation_episodes=validation_episodes,
    )
    out = out or runs.run_folder(env_id, keywords, *details)
    with progress(generations) as update:
        result: he.Result = train_on_env(options, out=out, on_round=runs.showing(update))
    if result.resumed_at is not None:
        runs.say(f"This run was resumed from generation {result.resumed_at} of the checkpoint in {out}.")
    if result.ran_away:
        runs.say(
            "The search ran away, and stopped with its best policy. Bound the env's actions and rewards."
        )
    folder = Folder(out)
    names = "generations", "steps", "seconds", "encrypted", "ran_away", "cut_episodes"
    figures = {name: getattr(result, name) for name in names}
    figures["resumed"] = result.resumed_at is not None
    files = {"policy": folder.policy, "features": folder.features, "curve": folder.curve}
    report({**runs.judge(result.mean_return, result.target), **figures, **files}, as_json)
