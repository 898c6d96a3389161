"""Random actions for an env that forbids some."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from gym_encrypt.acting.actions import count_scores, read_masks, to_actions
from gym_encrypt.wrappers.base import Env, Info, Step


class ObeyMasks(gym.Wrapper[Any, Any, Any, Any]):
    """In place of each action, takes a random one that the env's masks allow."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the env."""
        observation, self._info = self.env.reset(seed=seed, options=options)
        return observation, self._info

    def step(self, action: Any) -> Step:
        """Step the env."""
        space = self.action_space
        # What has the name of a mask may be something else.
        with contextlib.suppress(ValueError):
            masks: list[Any] = [read_masks(mask, space) for mask in _masks_of(self.env, self._info)]
            scores = space.np_random.normal(size=count_scores(space))
            action = to_actions(scores, space, action_masks=np.all(masks, axis=0))[()]
        observation, reward, terminated, truncated, self._info = self.env.step(action)
        return observation, reward, terminated, truncated, self._info


def _masks_of(env: Env, info: Info) -> list[Any]:
    masks = [info.get("action_mask")]
    if env.has_wrapper_attr("action_masks"):
        masks.append(env.get_wrapper_attr("action_masks")())
    return [mask for mask in masks if mask is not None]


def obey_masks(env: Env, seed: int) -> Env:
    """``env`` in :class:`ObeyMasks` if it has masks. Any other is spared the cost."""
    _, info = env.reset(seed=seed)
    return ObeyMasks(env) if _masks_of(env, info) else env
