"""The owner's side of training: it encrypts features, decrypts scores, and reports returns alone."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gym_encrypt.acting.actions import Masks, count_scores, to_actions
from gym_encrypt.acting.episodes import Act, draw_seeds
from gym_encrypt.acting.features import FeatureMap
from gym_encrypt.acting.polynomial.dialogue import PolynomialClient
from gym_encrypt.acting.pool import EnvPool
from gym_encrypt.acting.room import check_room
from gym_encrypt.acting.routes import Request
from gym_encrypt.acting.rows import as_rows
from gym_encrypt.acting.survey import episode_limit, full_digest, kind_digest, survey
from gym_encrypt.acting.task import Task
from gym_encrypt.container import StrPath
from gym_encrypt.errors import ProtocolError
from gym_encrypt.lattice import BackendName
from gym_encrypt.protocol import Finished, Link, space_to_bytes
from gym_encrypt.training.curve import reaches
from gym_encrypt.training.evolution.messages import SERVICE, Returns, Round
from gym_encrypt.training.evolution.options import MAX_EPISODES, trainable_layers
from gym_encrypt.training.evolution.returns import ReturnRounder
from gym_encrypt.transforms import Array, Floats

Scorer = Callable[[Floats, int], Floats]
"""From a batch of features, and the number of its first row in the round, to a batch of scores."""


class Owner:
    """The owner's half of private training.

    Args:
        pool: The envs, with Box observations.
        features: A feature map to use as it is, or a file in which to keep one. By default, and if the file
            is missing, the map is fitted to the env.
        seed: Makes the reset seeds repeatable. A provider that guesses it can replay the episodes.
        env_kwargs: The keywords with which the envs were made, which a kept map must share.

    Attributes:
        features: The feature map, which is needed to use the policy.
        steps: The steps played in rounds.
        cut_episodes: How many episodes were cut because they did not end.
        mean_return: The trained policy's mean over the final round, whose seeds training never saw.
        target: The return at which the provider would stop, if it has one.
        reached_target: Whether ``mean_return`` is the target or more.
    """

    def __init__(
        self,
        pool: EnvPool,
        features: FeatureMap | StrPath | None = None,
        seed: int | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._pool = pool
        self._seed = seed
        self._round_returns = ReturnRounder()
        self.steps = 0
        self.cut_episodes = 0
        self.mean_return: float | None = None
        self.target: float | None = None
        self.reached_target: bool | None = None

        env = pool.first
        size = math.prod(env.observation_space.shape or ())
        scores = count_scores(env.action_space)
        # The survey would fill the memory with observations that are too large to train on.
        trainable_layers(size, (), 1)
        env_digest = full_digest(env, env_kwargs)
        self._map_is_ours = not isinstance(features, FeatureMap)
        self._map_file = Path(features) if isinstance(features, str | os.PathLike) else None
        if self._map_file and self._map_file.exists():
            features = FeatureMap.load(self._map_file, env)
            if features.env_digest not in ("", env_digest):
                raise ValueError(
                    f"{self._map_file} is the feature map of {features.env_name} with other keywords, "
                    "wrappers or ranges. Make the env as it was then, or use another folder or file."
                )
        self._saved_map: object = features

        found = survey(env)
        pool.limit = episode_limit(env)
        if not isinstance(features, FeatureMap):
            check_room(env)
            features = FeatureMap.from_survey(env, found, env_digest)
        if len(features.mean) != size:
            raise ValueError(f"The feature map has {len(features.mean)} features, and the env {size}.")
        self.features = features
        actions = space_to_bytes(env.action_space)
        self.task = Task(size, scores, features.kind, found.threshold, kind_digest(env), actions)

    def play(self, asked: Round, score: Scorer, widest: int = MAX_EPISODES) -> Returns:
        """Play a round. Every policy meets the same seeds, so that luck does not rank them."""
        count = asked.policies * asked.episodes
        if not 0 < count <= MAX_EPISODES:
            raise ProtocolError(f"A round may have 1 to {MAX_EPISODES} episodes, not {count}.")
        space = self._pool.first.action_space
        # A feature that random play never moved gets its scale from the first generation that moves it.
        widens = self._map_is_ours and asked.kind == "explore" and not self.features.deviation.all()
        reach = np.zeros(self.task.features)

        def act_from(first: int) -> Act:
            def act(observations: list[Any], masks: Masks | None) -> Array:
                rows = as_rows(observations, self.task.features)
                if widens:
                    np.maximum(reach, abs(rows - self.features.mean).max(axis=0), out=reach)
                return to_actions(score(self.features(rows), first), space, coarse=True, action_masks=masks)

            return act

        seeds = draw_seeds(asked.episodes, self._seed, f"{asked.kind}/{asked.generation}") * asked.policies
        played = self._pool.play(seeds, act_from, widest)
        self.steps += played.steps
        self.cut_episodes += played.cut
        if reach[self.features.deviation == 0].any():
            self.features = self.features.widened(reach)
        if self._map_file and self.features is not self._saved_map:
            self._map_file.parent.mkdir(parents=True, exist_ok=True)
            self.features.save(self._map_file)
            self._saved_map = self.features
        if asked.kind == "final":
            self.mean_return = float(played.returns.mean())
            self.target = asked.target
            self.reached_target = reaches(self.mean_return, asked.target)
        return Returns(asked.generation, self._round_returns(played.returns))

    def join(self, link: Link, backend: BackendName) -> PolynomialClient:
        """Introduce this owner to a provider that trains, under a new key."""
        link.expect_service(SERVICE)
        return PolynomialClient(
            link, Request(self.task, self._pool.first.action_space, self.features.bound, backend)
        )

    def train(
        self, link: Link, client: PolynomialClient, on_round: Callable[[Round, Returns], None] | None = None
    ) -> None:
        """Play the provider's rounds until it has finished."""
        while True:
            asked = link.receive(Round, Finished)
            if not isinstance(asked, Round):
                return
            returns = self.play(asked, client.scores, client.most_rows)
            link.send(returns)
            if on_round:
                on_round(asked, returns)
