"""The vector envs of ``make_vec``. Each of their envs is a whole pipeline, whatever their number."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gym_encrypt import vector
from gym_encrypt.pipelines.recipe import Recipe, apply
from gym_encrypt.pipelines.sources import make_raw
from gym_encrypt.transforms import BLOCK, Array
from gym_encrypt.wrappers.base import Env, Info, Step
from gym_encrypt.wrappers.vector import VectorEnv

# With fewer envs, a batch costs more to set up than it saves.
_MIN_BATCH = 4

VectorStep = tuple[Any, Any, Any, Any, Info]


def check_distinct(envs: Sequence[Env]) -> None:
    """Refuse envs of which two are the same."""
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ValueError(
            "The env factory returned the same env twice, but each env of a vector env needs its own state. "
            "Make it build a new env on each call, or pass num_envs=1."
        )


def _build(make_env: Callable[[], Env], recipe: Recipe) -> Env:
    return recipe.finish(recipe.prepare(make_env()))


def _as_factories(envs: Sequence[Env]) -> list[Callable[[], Env]]:
    return [functools.partial(make_raw, env) for env in envs]


class SyncPipelines(SyncVectorEnv):
    """A ``SyncVectorEnv`` that, where it pays, steps its envs below their ciphers and encrypts the batch."""

    def __init__(self, make_env: Callable[[], Env], recipe: Recipe, count: int, **vector_kwargs: Any) -> None:
        prepared = [recipe.prepare(make_env()) for _ in range(count)]
        check_distinct(prepared)
        super().__init__(_as_factories([recipe.finish(env) for env in prepared]), **vector_kwargs)
        self.env_fns = [functools.partial(_build, make_env, recipe)] * count

        self._batch: VectorEnv | None = None
        stages = recipe.stages(prepared[0])
        # SEAL gains nothing from a batch of separate messages.
        pays = count >= _MIN_BATCH and recipe.cipher != "he"
        # In a masked reset, only a batch gives an IV for the envs that were not reset.
        needed = count > 1 and recipe.detaches_iv
        if stages and (pays or needed):
            plain = SyncVectorEnv(
                _as_factories(prepared),
                copy=False,
                observation_mode="different",
                autoreset_mode=self.autoreset_mode,
            )
            # These envs are closed through their pipelines, and must not be closed twice.
            plain.closed = True
            self._batch = apply(plain, stages, vector)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset all envs, or those of ``options["reset_mask"]``."""
        if self._batch is None:
            return super().reset(seed=seed, options=options)
        return self._batch.reset(seed=seed, options=options)

    def step(self, actions: Any) -> VectorStep:
        """Step all envs."""
        if self._batch is None:
            return super().step(actions)
        return self._batch.step(actions)


class _IVAsBytes(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """For a worker. Sending the IV as an array would make a step a third slower."""

    def __init__(self, env: Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        info["iv"] = info["iv"].tobytes()
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info["iv"] = info["iv"].tobytes()
        return observation, reward, terminated, truncated, info


def _build_in_worker(make_env: Callable[[], Env], recipe: Recipe) -> Env:
    env = _build(make_env, recipe)
    if recipe.detaches_iv:
        return _IVAsBytes(env)
    return env


def _stack_ivs(ivs: Array) -> Array:
    """One row for each IV's bytes, and zeros for each None."""
    joined = bytearray().join([iv or bytes(BLOCK) for iv in ivs])
    return np.ndarray((len(ivs), BLOCK), np.uint8, joined)


class AsyncPipelines(AsyncVectorEnv):
    """An ``AsyncVectorEnv`` whose workers encrypt. After a masked reset, it still gives each row's IV."""

    def __init__(self, make_env: Callable[[], Env], recipe: Recipe, count: int, **vector_kwargs: Any) -> None:
        super().__init__([functools.partial(_build_in_worker, make_env, recipe)] * count, **vector_kwargs)
        self._detaches_iv = recipe.detaches_iv
        self._ivs = np.empty(count, object)

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, Info]:
        """Wait for the resets."""
        observations, info = super().reset_wait(timeout)
        self._complete_ivs(info)
        return observations, info

    def step_wait(self, timeout: float | None = None) -> VectorStep:
        """Wait for the steps."""
        result: VectorStep = super().step_wait(timeout)
        self._complete_ivs(result[-1])
        return result

    def _complete_ivs(self, info: Info) -> None:
        if not self._detaches_iv:
            return
        # An env that was not reset keeps its ciphertext, and so needs the IV that it had.
        self._ivs = np.where(info["_iv"], info["iv"], self._ivs)
        info["iv"] = _stack_ivs(self._ivs)
        info["_iv"][:] = True
        if "final_info" in info:
            info["final_info"]["iv"] = _stack_ivs(info["final_info"]["iv"])
