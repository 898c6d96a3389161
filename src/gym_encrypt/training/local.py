"""Both halves of private training in one process, through the messages that the network carries."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_encrypt.container import StrPath
from gym_encrypt.he import PolynomialPolicy
from gym_encrypt.he.backends import BackendName, pick
from gym_encrypt.he.policy import Floats, forward
from gym_encrypt.pipelines import EnvSource
from gym_encrypt.protocol import messages
from gym_encrypt.protocol.messages import Message, encode, expect
from gym_encrypt.training.checkpoint import Point
from gym_encrypt.training.features import FeatureMap, as_features
from gym_encrypt.training.folder import Folder
from gym_encrypt.training.options import Options, reaches
from gym_encrypt.training.owner import Owner, Scorer, draw_seeds
from gym_encrypt.training.pool import EnvPool
from gym_encrypt.training.provider import Provider
from gym_encrypt.training.trainer import Trainer
from gym_encrypt.training.units import Units

Report = Callable[[Floats], None]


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


class LocalLink:
    """A provider in this process. It runs whenever the owner waits for a message."""

    def __init__(self, trainer: Trainer, report: Report, backend: BackendName | None = None) -> None:
        self._sent = b""
        self._provider = self._converse(trainer, report, pick(backend))

    def send(self, data: bytes) -> None:
        """Leave a message for the provider."""
        self._sent = data

    def receive(self) -> bytes:
        """Let the provider run until its next message."""
        return encode(next(self._provider))

    def _converse(self, trainer: Trainer, report: Report, backend: BackendName) -> Iterator[Message]:
        yield messages.Welcome("train")
        trainer.admit(expect(self._sent, messages.Task))
        yield trainer.units.to_message(trainer.layers)
        provider = Provider(expect(self._sent, messages.PublicKey), trainer.layers, backend)
        yield messages.Ready()
        for asked, policies in trainer.rounds():
            provider.use(policies, asked.episodes)
            yield asked
            while isinstance(
                got := expect(self._sent, messages.Observations, messages.Returns), messages.Observations
            ):
                yield provider.answer(got)
            assert isinstance(got, messages.Returns)
            report(trainer.read_returns(got, asked))
        yield messages.Finished()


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
    """Train a policy from scratch with a provider that gets only ciphertexts and rounded returns.

    Args:
        env: An env's id, a function that makes the env, or the one env that there is.
        options: The provider's settings.
        out: A folder for the policy, the feature map, the learning curve and a checkpoint. If it holds a
            checkpoint, training goes on from there.
        envs: The most copies of the env to play side by side. By default, as many as fit in 2 GiB.
        env_kwargs: Keywords for the env.
        encrypted: False runs the same training in the clear, to compare or to tune quickly.
        reset_seed: Makes the owner's episodes repeatable, for experiments: a provider that guesses it can
            replay them. By default they are secret, or in the clear they follow the seed of ``options``.
        backend: The binding of SEAL.
        on_round: Called with each round's point.
    """
    start = time.perf_counter()
    options = options or Options()
    if reset_seed is None and not encrypted:
        reset_seed = options.seed
    if options.seed is not None:
        options = dataclasses.replace(options, seed=draw_seeds(1, options.seed, "provider")[0])
    folder = None if out is None else Folder(out)

    with (
        EnvPool(env, as_features, envs, env_kwargs) as pool,
        folder.claim() if folder else contextlib.nullcontext(),
    ):
        resumed = folder.resume(options, encrypted) if folder else None
        owner = Owner(pool, folder.features if folder else None, reset_seed, backend, env_kwargs)
        trainer = resumed or Trainer(owner.task, options, encrypted)

        def report(returns: Floats) -> None:
            point = trainer.report([returns])
            if folder:
                folder.record(trainer)
            if on_round:
                on_round(point)

        if encrypted:
            link = LocalLink(trainer, report, backend)
            owner.join(link)
            owner.train(link)
        else:
            trainer.admit(owner.task)
            for asked, policies in trainer.rounds():
                returns = owner.play(asked, in_the_clear(policies, asked.episodes, trainer.units))
                report(trainer.read_returns(returns, asked))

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
