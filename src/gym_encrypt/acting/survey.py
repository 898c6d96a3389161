"""What the owner finds out about its env before training, mostly by playing it at random."""

import copy
import hashlib
import itertools
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_encrypt.acting.actions import Masks, count_scores, to_actions
from gym_encrypt.acting.episodes import ENDLESS_STEPS, has_time_limit, play
from gym_encrypt.acting.rows import as_rows
from gym_encrypt.transforms import Array, Floats
from gym_encrypt.wrappers.base import Env, Step, name_of
from gym_encrypt.wrappers.undo import layers_of

_OBSERVATIONS = 4000
# No episode fills the sample alone, as some features change only from one episode to the next.
_FROM_ONE_EPISODE = 500
_HELD_EPISODES = 8
_KEEP_HELD_EVERY = 10
_LONGEST_EPISODE = 100_000
_CHECKERS = (gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing)


class Survey(NamedTuple):
    """What random play shows.

    Attributes:
        observations: A sample of them, one in each row.
        held: Some of those that come when one action is held for a whole episode.
        threshold: The return that the env registers as solved, unless a wrapper has changed the rewards.
    """

    observations: Floats
    held: Floats
    threshold: float | None


class RandomAgent:
    """Takes allowed actions at random, the same ones every time, and keeps what it sees."""

    def __init__(self, space: gym.Space[Any]) -> None:
        self._space = copy.deepcopy(space)
        self._space.seed(0)
        self.seen: list[Floats] = []
        self.held: list[Floats] = []
        self._held_steps = 0
        self.draw()

    def draw(self) -> None:
        """Choose another action, and an order of preference in case a mask forbids it."""
        self._action = np.array([self._space.sample()])
        self._scores = self._space.np_random.normal(size=(1, count_scores(self._space)))

    def _allowed(self, masks: Masks | None) -> Array:
        if masks is None:
            return self._action.copy()
        return to_actions(self._scores, self._space, action_masks=masks)

    def wander(self, observations: list[Any], masks: Masks | None) -> Array:
        """Take another action at each step."""
        self.draw()
        return self._allowed(masks)

    def sample(self, observations: list[Any], masks: Masks | None) -> Array:
        """Wander, and keep the observation."""
        self.seen.append(as_rows(observations, np.size(observations[0]))[0])
        return self.wander(observations, masks)

    def hold(self, observations: list[Any], masks: Masks | None) -> Array:
        """Take the same action again, and keep some of the observations."""
        if self._held_steps % _KEEP_HELD_EVERY == 0:
            self.held.append(as_rows(observations, np.size(observations[0]))[0])
        self._held_steps += 1
        return self._allowed(masks)


class _RewardMeter(gym.Wrapper[Any, Any, Any, Any]):
    """Adds up the rewards that pass through it."""

    total = 0.0

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self.total += float(result[1])
        return result


def episode_limit(env: Env) -> float:
    """The steps after which an episode counts as endless. If the env does not say, random play tells."""
    if has_time_limit(env):
        return math.inf
    played = play([env], [0], RandomAgent(env.action_space).wander, _LONGEST_EPISODE)
    return ENDLESS_STEPS if played.cut else max(ENDLESS_STEPS, 2 * played.steps)


def survey(env: Env) -> Survey:
    """Play enough episodes at random to know the features, and whether the rewards are the env's own."""
    layers = layers_of(env)
    wrappers = layers[:-1]
    same_rewards = not any(isinstance(layer, gym.RewardWrapper) for layer in wrappers)
    agent = RandomAgent(env.action_space)
    # The meter sits under all wrappers, where the rewards are still those that the threshold is for.
    meter = _RewardMeter(layers[-1])
    if wrappers:
        wrappers[-1].env = meter
    try:
        for seed in itertools.count():
            meter.total = 0.0
            played = play([env], [seed], agent.sample, _FROM_ONE_EPISODE)
            # A wrapper may hold the rewards back until the episode ends.
            if wrappers and (played.returns[0] or not played.cut):
                same_rewards &= math.isclose(played.returns[0], meter.total, rel_tol=1e-4)
            if len(agent.seen) >= _OBSERVATIONS:
                break
    finally:
        if wrappers:
            wrappers[-1].env = layers[-1]

    # Random actions cancel out, so they stay far short of where a policy can go.
    for seed in range(_HELD_EPISODES):
        agent.draw()
        play([env], [seed], agent.hold, ENDLESS_STEPS)

    spec = env.unwrapped.spec
    threshold = None
    if spec and spec.reward_threshold is not None and same_rewards:
        threshold = float(spec.reward_threshold)
    return Survey(np.array(agent.seen), np.array(agent.held), threshold)


def digest(value: Any) -> str:
    """Sixteen hex digits that tell settings apart. An object that is not plain data counts by its type."""

    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else type(item).__name__

    return hashlib.sha256(json.dumps(value, default=plain, skipkeys=True).encode()).hexdigest()[:16]


def kind_digest(env: Env) -> str:
    """Tells envs apart by their id and their wrappers' classes. The provider gets this one."""
    wrappers = [type(layer).__name__ for layer in layers_of(env)[:-1] if not isinstance(layer, _CHECKERS)]
    return digest([name_of(env), wrappers])


def full_digest(env: Env, env_kwargs: Mapping[str, Any] | None) -> str:
    """Tells envs apart by their keywords and their features' ranges too. The owner keeps this one."""
    spec = env.unwrapped.spec
    keywords = {**(env_kwargs or {}), **(spec.kwargs if spec else {})}
    keywords.pop("render_mode", None)
    space: Any = env.observation_space
    return digest([kind_digest(env), sorted(keywords.items()), space.low, space.high])
