"""Plays the one env, a decision at a time, and turns what happens into transitions."""

import math
from typing import Any, NamedTuple

import numpy as np

from gym_encrypt.acting.actions import Masks, to_actions
from gym_encrypt.acting.episodes import MaskReader
from gym_encrypt.training.qlearning.policy import RandomFeatures
from gym_encrypt.training.qlearning.study import Habits
from gym_encrypt.transforms import Floats
from gym_encrypt.wrappers.base import Env, Info

# Each episode has its own ε. Calm ones show where the policy itself fails, and bold ones what else there is.
_CALMEST_EPSILON = 0.1
_BOLDEST_EPSILON = 0.4


class Transition(NamedTuple):
    """The arguments of a replay's ``add``."""

    features: Floats
    action: int
    reward: float
    next_features: Floats
    terminated: bool
    mask: Masks | None
    next_mask: Masks | None


class Explorer:
    """Acts ε-greedily in ``env``.

    Args:
        env: It has Box observations and Discrete actions.
        features: The fixed random features.
        habits: What random play has shown of the env.
        discount: The discount for each decision.
        seed: Decides the random actions and the reset seeds. The provider must not be able to guess it.

    Attributes:
        features: The features. They gain a scale for each input that moves for the first time.
        steps: The env's steps so far.
        returns: The return of each episode that has ended.
        is_playing: Whether an episode is under way, so that the env can serve nothing else.
        cut_episodes: How many episodes were cut because they did not end.
    """

    def __init__(
        self, env: Env, features: RandomFeatures, habits: Habits, discount: float, seed: int
    ) -> None:
        self.features = features
        self.steps = 0
        self.returns: list[float] = []
        self.is_playing = False
        self.cut_episodes = 0
        self._env = env
        self._habits = habits
        self._discount = discount
        self._random = np.random.default_rng(seed)
        self._mask_reader = MaskReader([env])
        self._first_action = int(getattr(env.action_space, "start", 0))
        self._reach = np.zeros(len(features.inputs.mean))
        self._epsilon = 0.0
        self._length = 0
        self._return = 0.0
        self._row = np.empty(0)
        self._mask: Masks | None = None

    def decide(self, weights: Floats, least_epsilon: float, most_steps: int) -> Transition:
        """Choose an action by ``weights``, or at random with the chance ε, and hold it."""
        if not self.is_playing:
            self._start_episode()
        row = self._row
        mask = self._mask
        scores = row @ weights
        # Until the first reward all Q-values tie, and the first action would always win.
        if self._random.random() < max(least_epsilon, self._epsilon) or not weights.any():
            scores = self._random.random(len(scores))
        action = int(to_actions(scores, self._env.action_space, action_masks=mask))
        index = action - self._first_action

        total_reward = 0.0
        steps = 0
        while True:
            observation, reward, terminated = self._step(action)
            total_reward += reward - self._habits.reward_origin
            steps += 1
            is_forbidden = self._mask is not None and not self._mask[index]
            if steps == min(self._habits.hold, most_steps) or is_forbidden or not self.is_playing:
                break

        if terminated and self._length != self._habits.fixed_length:
            # Had the episode gone on with rewards of 0, the origin would have been taken off them too.
            steps_forgone = self._habits.hold * self._discount / (1 - self._discount)
            total_reward -= self._habits.reward_origin * steps_forgone
        # Nothing follows a termination, and some envs end on an observation that is not finite.
        self._row = row if terminated else self._features_of(observation)
        return Transition(row, index, total_reward, self._row, terminated, mask, self._mask)

    def widen(self) -> None:
        """Give a scale to each input that random play never moved, and that has moved since."""
        self.features = self.features.widened(self._reach)

    def _start_episode(self) -> None:
        observation, info = self._env.reset(seed=int(self._random.integers(2**63)))
        self.is_playing = True
        self._epsilon = self._random.uniform(_CALMEST_EPSILON, _BOLDEST_EPSILON)
        if self._habits.pays_to_survive:
            # Only a failure teaches anything here, and a calm episode soon has none.
            self._epsilon = _BOLDEST_EPSILON
        self._length = 0
        self._return = 0.0
        self._row = self._features_of(observation)
        self._mask = self._read_mask(info)

    def _step(self, action: int) -> tuple[Any, float, bool]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        if not math.isfinite(reward):
            raise ValueError(
                "A reward is NaN or infinite, so its episode has no return. Fix the env's rewards."
            )
        self.steps += 1
        self._length += 1
        self._return += float(reward)
        is_cut = self._length == self._habits.longest_episode and not (terminated or truncated)
        if terminated or truncated or is_cut:
            self.is_playing = False
            self.returns.append(self._return)
            self.cut_episodes += is_cut
        self._mask = None if terminated else self._read_mask(info)
        return observation, float(reward), bool(terminated)

    def _read_mask(self, info: Info) -> Masks | None:
        masks = self._mask_reader.read({0: info})
        # An env may forbid every action once its time is up.
        if masks is None or not (self.is_playing or masks.any()):
            return None
        mask: Masks = masks[0]
        return mask

    def _features_of(self, observation: Any) -> Floats:
        row: Floats = self.features([observation])[0]
        np.maximum(self._reach, abs(np.ravel(observation) - self.features.inputs.mean), out=self._reach)
        return row
