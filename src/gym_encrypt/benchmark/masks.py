"""Random actions for an env that forbids some."""

import contextlib
from typing import Any

import gymnasium as gym

from gym_encrypt.acting.actions import random_action
from gym_encrypt.acting.episodes import MaskReader
from gym_encrypt.wrappers.base import Env, Info, Step


class ObeyMasks(gym.Wrapper[Any, Any, Any, Any]):
    """In place of each action, takes a random one that the env's masks allow."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the env."""
        observation, self._info = self.env.reset(seed=seed, options=options)
        return observation, self._info

    def step(self, action: Any) -> Step:
        """Step the env."""
        # What has the name of a mask may be something else.
        with contextlib.suppress(ValueError):
            mask = MaskReader([self.env]).read({0: self._info})
            action = random_action(self.action_space, mask, self.action_space.np_random)
        observation, reward, terminated, truncated, self._info = self.env.step(action)
        return observation, reward, terminated, truncated, self._info


def obey_masks(env: Env, seed: int) -> Env:
    """``env`` in :class:`ObeyMasks` if it has masks. Any other is spared the cost."""
    _, info = env.reset(seed=seed)
    return ObeyMasks(env) if "action_mask" in info or env.has_wrapper_attr("action_masks") else env
