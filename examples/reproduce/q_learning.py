"""The library's Q-learning, under CKKS or in the clear, as a cell of the grid."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import experiment
import numpy as np
from experiment import EMPTY_ROOM, EVALUATIONS, Task

import gym_encrypt as ge
from gym_encrypt import he
from reproduce.baselines import Room

# A room registers no threshold, so its target is this share of the optimum.
SHARE_OF_OPTIMAL = 0.95


@dataclass(frozen=True)
class Args(Task):
    """The learner has its default settings. Of ``Task`` it reads only the env, the steps and the seed."""

    ckks: bool = False
    """Encrypt the replay."""


def tenths(curve: list[he.Point], kind: str, steps: int) -> list[float]:
    """The latest point of ``kind`` after each tenth of ``steps``. A run that has stopped keeps its last."""
    values = []
    for tenth in range(1, EVALUATIONS + 1):
        end = steps * tenth / EVALUATIONS
        so_far = [point.mean_return for point in curve if point.kind == kind and point.generation <= end]
        values.append(so_far[-1] if so_far else math.nan)
    return values


def train(args: Args) -> tuple[list[float], list[float], str]:
    """Train until the target is reached. Return the training returns, the greedy ones, and the run's cost."""
    is_room = args.env_id.startswith(EMPTY_ROOM)
    target = SHARE_OF_OPTIMAL * Room(args).optimal_return() if is_room else None
    start = time.process_time()
    result = he.train(
        args.env_id,
        he.QOptions(steps=args.steps, target=target, seed=args.seed),
        method="q",
        env_kwargs={"random_start": args.random_start},
        encrypted=args.ckks,
        reset_seed=args.seed,
    )
    cpu_seconds = time.process_time() - start
    note = f"steps={result.steps} survey_steps={result.survey_steps} cpu_seconds={cpu_seconds:.0f}"

    if is_room:
        envs = [
            ge.make(args.env_id, cipher="none", random_start=args.random_start)
            for _ in range(args.eval_episodes)
        ]
    else:
        envs = [ge.make_raw(args.env_id) for _ in range(args.eval_episodes)]
    greedy = tenths(result.curve, "validate", args.steps)
    greedy[-1] = experiment.evaluate(
        lambda batch: np.asarray(result.predict(batch)[0]), envs, stop_loops=is_room
    )
    return tenths(result.curve, "explore", args.steps), greedy, note
