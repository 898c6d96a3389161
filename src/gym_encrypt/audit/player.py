"""Random play, from the provider's side of an env."""

import contextlib
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_encrypt.acting.actions import random_action
from gym_encrypt.audit.stack import Tap, first_env_of, undoable_transforms


class Step(NamedTuple):
    """What the provider has of one reset or step."""

    observation: Any
    info: dict[str, Any]
    action: Any = 0
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class Player:
    """Plays a single env, or the first env of a vector env.

    Args:
        layers: The stack of envs, outermost first.
        taps: Taps on inner layers, which see the action masks that a cipher drops.
        random: The source of seeds and actions.
    """

    def __init__(self, layers: list[Any], taps: list[Tap], random: np.random.Generator) -> None:
        self._env = layers[0]
        self._taps = taps
        self._random = random
        self._undoable = undoable_transforms(layers)
        self._is_vector = isinstance(self._env, gym.vector.VectorEnv)
        self._mask_givers = [
            layer for layer in layers if isinstance(layer, gym.Env) and hasattr(layer, "action_masks")
        ]
        self._space = self._env.single_action_space if self._is_vector else self._env.action_space
        self._space.seed(self.new_seed())

    def new_seed(self) -> int:
        """A seed for a reset."""
        return int(self._random.integers(2**31))

    def reset(self, seed: int) -> Step:
        """Start an episode."""
        result = self._env.reset(seed=seed)
        observation, info = first_env_of(result) if self._is_vector else result
        return Step(self._undo(observation), info)

    def step(self) -> Step:
        """Take a random action among those that are allowed."""
        action = self._choose_action()
        result = self._step_all(action) if self._is_vector else self._env.step(action)
        observation, reward, terminated, truncated, info = result
        return Step(self._undo(observation), info, action, float(reward), bool(terminated), bool(truncated))

    def _step_all(self, action: Any) -> tuple[Any, ...]:
        count = self._env.num_envs
        batch: Any = create_empty_array(self._space, count)
        result = self._env.step(concatenate(self._space, [action] * count, batch))
        observation, reward, terminated, truncated, info = first_env_of(result)
        if self._env.metadata.get("autoreset_mode") is gym.vector.AutoresetMode.DISABLED:
            # No env may be stepped once it has ended.
            truncated = (result[2] | result[3]).any()
        return observation, reward, terminated, truncated, info

    def _undo(self, observation: Any) -> Any:
        for transform in self._undoable:
            observation = transform.invert(observation)
        return observation

    def _choose_action(self) -> Any:
        holders = [holder for tap in self._taps for holder in (tap.info, tap.observation)]
        masks = [layer.action_masks() for layer in self._mask_givers[:1]]
        masks += [each["action_mask"] for each in holders if isinstance(each, dict) and "action_mask" in each]
        for mask in masks:
            # What has the name of a mask may be something else, which the audit must not stumble over.
            with contextlib.suppress(ValueError):
                return random_action(self._space, mask, self._random)
        return self._space.sample()
