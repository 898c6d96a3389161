"""Which observations Q-learning uses, and the settings that follow from random play."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_encrypt.acting.features import FeatureMap
from gym_encrypt.acting.survey import episode_limit, survey
from gym_encrypt.pipelines import make
from gym_encrypt.pipelines.published import has_own_observations
from gym_encrypt.training.qlearning.replay import MAX_ACTIONS
from gym_encrypt.transforms import Floats
from gym_encrypt.wrappers import Flatten
from gym_encrypt.wrappers.base import Env, Info, Step, name_of
from gym_encrypt.wrappers.minigrid import is_minigrid

MAX_INPUTS = 4096

_UNITS_PER_PAIR_OF_READINGS = 16
_UNITS_PER_PIXEL = 12
_FEWEST_UNITS = 256
_MOST_UNITS = 1024
# An action is held until the inputs have typically moved by this many deviations.
_MOVE_PER_DECISION = 0.3
_LONGEST_HOLD = 4
_ENDS_THAT_SHOW_A_RULE = 8


def as_inputs(env: Env) -> Env:
    """Give ``env`` the Box observation that Q-learning uses."""
    if is_minigrid(env) and has_own_observations(env):
        return make(env, cipher="none")
    if isinstance(env.observation_space, gym.spaces.Box):
        return env
    return _Flattened(env)


class _Flattened(Flatten):
    """A ``Flatten`` that the owner did not ask for, and so need not apply in order to use the policy."""


def owners_space(env: Env) -> gym.Space[Any]:
    """The observations that the policy takes, given the env that :func:`as_inputs` made."""
    return env.env.observation_space if isinstance(env, _Flattened) else env.observation_space


def count_actions(env: Env) -> int:
    """How many actions ``env`` has, unless Q-learning cannot choose among them."""
    space = env.action_space
    if not isinstance(space, gym.spaces.Discrete) or space.n > MAX_ACTIONS:
        raise ValueError(
            f"Q-learning needs a Discrete space of at most {MAX_ACTIONS} actions, but {name_of(env)} has "
            f"{space}. Use the method evolution, or convert it with gymnasium.wrappers.TransformAction."
        )
    return int(space.n)


def count_units(env: Env, asked: int | None) -> int:
    """How many random units ``env`` gets. The provider sees that, so it follows from the space alone."""
    space: Any = env.observation_space
    inputs = math.prod(space.shape)
    if inputs > MAX_INPUTS:
        raise ValueError(
            f"An observation of {name_of(env)} has {inputs} numbers, and Q-learning is limited to "
            f"{MAX_INPUTS}. Shrink it with a wrapper."
        )
    units = _UNITS_PER_PAIR_OF_READINGS * inputs**2
    if is_minigrid(env) or isinstance(owners_space(env), gym.spaces.Discrete):
        # These inputs only name one of few states. Readings of a plant act together, and need more.
        units = _UNITS_PER_PIXEL * inputs
    return asked or min(max(units, _FEWEST_UNITS), _MOST_UNITS)


class Habits(NamedTuple):
    """What random play has shown of an env.

    Attributes:
        threshold: The return that the env registers as solved, if it still applies.
        longest_episode: The steps after which an episode is cut, if the env has no time limit.
        hold: For how many steps an action is held. One step of a slow plant shows too little of it.
        reward_origin: What training subtracts from each reward.
        fixed_length: The step at which every episode terminated, if there is one.
        pays_to_survive: Whether every step was rewarded, and the actions decide when an episode ends.
    """

    threshold: float | None
    longest_episode: int | None
    hold: int
    reward_origin: float
    fixed_length: int | None
    pays_to_survive: bool = False


class _Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps each reward, and the length of each episode that terminates."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.rewards: list[float] = []
        self.terminated_at: list[int] = []
        self._longest = 0
        self._length = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        self._length = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.rewards.append(float(reward))
        self._length += 1
        self._longest = max(self._longest, self._length)
        if terminated:
            self.terminated_at.append(self._length)
        return observation, reward, terminated, truncated, info

    def fixed_length(self) -> int | None:
        """The step at which every episode that got so far has terminated, if enough have."""
        if len(self.terminated_at) >= _ENDS_THAT_SHOW_A_RULE and min(self.terminated_at) == self._longest:
            return self._longest
        return None


def study(env: Env, env_digest: str) -> tuple[FeatureMap, Habits, int]:
    """Play ``env`` at random. Return the map that standardises it, its habits, and the steps that took."""
    recorder = _Recorder(env)
    found = survey(recorder)
    limit = episode_limit(recorder)
    inputs = FeatureMap.from_survey(env, found, env_digest)

    fixed_length = recorder.fixed_length()
    actions_end_episodes = bool(recorder.terminated_at) and not fixed_length
    # Where the actions do not decide when an episode ends, the rewards' origin means nothing. Left in, a
    # large one would drown the differences between actions.
    reward_origin = 0.0
    if not actions_end_episodes and np.ptp(recorder.rewards) > 0:
        reward_origin = float(np.mean(recorder.rewards))

    habits = Habits(
        threshold=found.threshold,
        longest_episode=None if limit == math.inf else int(limit),
        hold=_hold_for(inputs(found.observations)),
        reward_origin=reward_origin,
        fixed_length=fixed_length,
        pays_to_survive=actions_end_episodes and min(recorder.rewards) > 0,
    )
    return inputs, habits, len(recorder.rewards)


def _hold_for(path: Floats) -> int:
    """How long to hold an action, given the standardised observations of consecutive steps."""
    distances = np.linalg.norm(np.diff(path, axis=0), axis=1)
    # Steps that move nothing, as against a wall, say nothing of the env's pace.
    moves = distances[distances > 0]
    if not moves.size:
        return 1
    steps = round(_MOVE_PER_DECISION / float(np.median(moves)))
    return min(max(steps, 1), _LONGEST_HOLD)
