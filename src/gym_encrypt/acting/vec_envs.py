"""A Stable-Baselines3 ``VecEnv`` where one env is needed."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_encrypt.pipelines import make_raw
from gym_encrypt.wrappers.base import Env, Info, Step


class FirstEnv(gym.Env[Any, Any]):
    """The first env of a Stable-Baselines3 ``VecEnv``, below its ``VecNormalize`` and its transposing."""

    def __init__(self, envs: Any) -> None:
        self.normaliser = None
        while type(envs).__name__ in ("VecNormalize", "VecTransposeImage"):
            self.normaliser = envs if hasattr(envs, "norm_obs") else self.normaliser
            envs = envs.venv
        inner = envs
        while inner := vars(inner).get("venv"):
            if type(inner).__name__ == "VecNormalize":
                raise ValueError("VecNormalize must be the outermost wrapper, but for VecTransposeImage.")
        self._envs = envs
        self.observation_space = envs.observation_space
        self.action_space = envs.action_space

    def _first(self, batch: Any) -> Any:
        return {name: part[0] for name, part in batch.items()} if isinstance(batch, dict) else batch[0]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset all envs."""
        self._envs.seed(seed)
        return self._first(self._envs.reset()), {}

    def step(self, action: Any) -> Step:
        """Give all envs the same action."""
        observations, rewards, ended, infos = self._envs.step(np.array([action] * self._envs.num_envs))
        return self._first(observations), rewards[0], bool(ended[0]), False, infos[0]


def single_env(source: Any) -> tuple[Env, Any]:
    """One env for ``source``, and the ``VecNormalize`` that was taken off it, if any."""
    if not hasattr(source, "env_method"):
        return make_raw(source), None
    env = FirstEnv(source)
    return env, env.normaliser
