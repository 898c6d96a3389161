"""Both halves of private training in one process, through the messages that the network carries."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_encrypt.acting.episodes import draw_seeds
from gym_encrypt.acting.features import FeatureMap, as_features
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy, forward
from gym_encrypt.acting.polynomial.units import Units
from gym_encrypt.acting.pool import EnvPool
from gym_encrypt.container import StrPath
from gym_encrypt.lattice import BackendName, pick
from gym_encrypt.pipelines import EnvSource
from gym_encrypt.protocol import LocalLink
from gym_encrypt.training.curve import Point, reaches
from gym_encrypt.training.evolution.options import Options
from gym_encrypt.training.evolution.owner import Owner, Scorer
from gym_encrypt.training.evolution.provider import Training
from gym_encrypt.transforms import Floats


@dataclass(frozen=True)
class Result:
    """What private training gives.

    Attributes:
        policy: The policy that did best in validation.
        features: The owner's feature map, which is needed to use the policy.
        mean_return: The policy's mean over new episodes, on seeds that training never saw.
        curve: The learning curve.
        generations: How many generations there were, with those before a resumption.
        steps: The steps played in this call, with those of validation.
        seconds: The time of this call.
        target: The return at which training would stop, if there is one.
        reached_target: Whether ``mean_return`` is the target or more. It is None without a target.
        resumed_at: The generation from which a checkpoint was resumed, or None.
        encrypted: Whether the whole run was encrypted. It is None if its checkpoint did not say.
        ran_away: Whether the search stopped early because its weights outgrew all use.
        cut_episodes: How many episodes were cut because they did not end.
    """

    policy: PolynomialPolicy
    features: FeatureMap
    mean_return: float
    curve: list[Point]
    generations: int
    steps: int
    seconds: float
    target: float | None
    reached_target: bool | None
    resumed_at: int | None
    encrypted: bool | None
    ran_away: bool
    cut_episodes: int


def in_the_clear(policies: Sequence[PolynomialPolicy], episodes: int, units: Units) -> Scorer:
    """What the provider computes, without encryption."""
    weights = [np.stack(layer) for layer in zip(*(policy.weights for policy in policies), strict=True)]
    biases = [np.stack(layer)[:, None] for layer in zip(*(policy.biases for policy in policies), strict=True)]

    def score(features: Floats, first: int) -> Floats:
        # A batch may start and end within a policy's rows, which are then filled up with zeros.
        members = slice(first // episodes, -(-(first + len(features)) // episodes))
        rows = slice(first % episodes, first % episodes + len(features))
        x = np.zeros((members.stop - members.start, episodes, features.shape[1]))
        x.reshape(-1, features.shape[1])[rows] = features
        scores = forward([layer[members] for layer in weights], [layer[members] for layer in biases], x)
        return units.restore_scores(scores.reshape(-1, scores.shape[2])[rows])

    return score


def train(
    env: EnvSource,
    options: Options | None = None,
    *,
    out: StrPath | None = None,
    envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    encrypted: bool = True,
    reset_seed: int | None = None,
    backend: BackendName | None = None,
    on_round: Callable[[Point], None] | None = None,
) -> Result:
    """Train by evolution. ``he.train`` is the way in, and describes the arguments."""
    start = time.perf_counter()
    options = options or Options()
    if reset_seed is None and not encrypted:
        reset_seed = options.seed
    if options.seed is not None:
        options = dataclasses.replace(options, seed=draw_seeds(1, options.seed, "provider")[0])
    binding = pick(backend) if encrypted else None

    with (
        EnvPool(env, as_features, envs, env_kwargs) as pool,
        contextlib.closing(Training(options, out, binding, on_round)) as training,
    ):
        owner = Owner(pool, training.folder.features if training.folder else None, reset_seed, env_kwargs)
        trainer = training.admit(owner.task)
        if binding:
            with LocalLink(training) as link:
                owner.train(link, owner.join(link, binding))
        while not encrypted and not training.outcome.done():
            asked, policies = trainer.next_round()
            returns = owner.play(asked, in_the_clear(policies, asked.episodes, trainer.units))
            training.report([trainer.read_returns(returns, asked)])

    assert owner.mean_return is not None
    return Result(
        policy=trainer.policy,
        features=owner.features,
        mean_return=owner.mean_return,
        curve=trainer.state.curve,
        generations=trainer.generation,
        steps=owner.steps,
        seconds=time.perf_counter() - start,
        target=trainer.target,
        reached_target=reaches(owner.mean_return, trainer.target),
        resumed_at=trainer.resumed_at,
        encrypted=trainer.state.encrypted,
        ran_away=trainer.state.ran_away,
        cut_episodes=owner.cut_episodes,
    )
