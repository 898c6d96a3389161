"""What all vector wrappers share: whole batches, and final observations in every autoreset mode."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import batch_space

from gym_encrypt.transforms import AESCBC, BLOCK, Array, Cipher, Protection, Transform, byte_space
from gym_encrypt.wrappers.base import Info
from gym_encrypt.wrappers.info import InfoFilter
from gym_encrypt.wrappers.protection import mark_randomised

VectorEnv = gym.vector.VectorEnv[Any, Any, Any]


def single_space_of(env: VectorEnv) -> gym.Space[Any]:
    """The space of one observation of ``env``, which must be a vector env."""
    if not isinstance(env, gym.vector.VectorEnv):
        raise TypeError(
            f"This wrapper needs a gymnasium.vector.VectorEnv, but got {type(env).__name__}. "
            "For a single env, use its twin in gym_encrypt."
        )
    return env.single_observation_space


def refuse_to_rebuild(**kwargs: Any) -> NoReturn:
    """The entry point in the spec of a protected vector env."""
    raise ValueError(
        "This is the spec of a protected vector env. Gymnasium records no vector wrappers, so it would "
        "rebuild in the clear. Make the vector env again, and wrap it as before."
    )


def _batch_size(env: VectorEnv) -> int:
    """How many observations a step gives. ALE can give those of only some of its envs."""
    batched = getattr(env, "observation_space", None)
    shape = getattr(batched, "shape", None)
    if shape and shape[1:] == env.single_observation_space.shape:
        return int(shape[0])
    return env.num_envs


class VectorTransformWrapper(gym.vector.VectorWrapper):
    """Applies ``transform`` to each batch, and to ``info["final_obs"]``."""

    def __init__(self, env: VectorEnv, transform: Transform, space: gym.spaces.Box | None = None) -> None:
        super().__init__(env)
        self.transform = transform
        self._rows = _batch_size(env)
        self.single_observation_space = transform.space if space is None else space
        self.observation_space = batch_space(self.single_observation_space, self._rows)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        """Reset, and transform the batch."""
        observations, info = self.env.reset(seed=seed, options=options)
        if "final_obs" in info:
            info = self._with_finals(info, np.zeros(self._rows, bool))
        return self._convert(observations, info)

    def step(self, actions: Any) -> tuple[Array, Any, Any, Any, Info]:
        """Step, and transform the batch."""
        observations, rewards, terminations, truncations, info = self.env.step(actions)
        if "final_obs" in info:
            info = self._with_finals(info, np.logical_or(terminations, truncations))
        observations, info = self._convert(observations, info)
        return observations, rewards, terminations, truncations, info

    def observations(self, observations: Any) -> Array:
        """Transform a batch of any length. Final observations come here too, as a batch of their own."""
        return self.transform(observations)

    def _convert(self, observations: Any, info: Info) -> tuple[Array, Info]:
        return self.observations(observations), info

    def _with_finals(self, info: Info, done: Array) -> Info:
        """``info`` with ``final_obs`` transformed, in the form that it came in, and with its mask."""
        finals = info["final_obs"]
        if isinstance(finals, np.ndarray) and finals.dtype != object:
            # ALE gives a whole batch. The rows of envs that go on hold stale memory, and are left as zeros.
            ended = np.array(info.get("_final_obs", done), bool)
            space = self.single_observation_space
            converted = np.zeros((self._rows, *(space.shape or ())), space.dtype)
        else:
            # Gymnasium gives objects, with None where no episode ended.
            ended = np.array([final is not None for final in finals])
            converted = np.empty(self._rows, object)
        indices = ended.nonzero()[0].tolist()
        if indices:
            batch = self.observations(np.array([finals[index] for index in indices]))
            for index, final in zip(indices, batch, strict=True):
                converted[index] = final
        return {**info, "final_obs": converted, "_final_obs": ended}


class VectorProtectionWrapper(VectorTransformWrapper):
    """Applies a cipher or a disguise, and keeps state out of ``info`` and ``final_info``."""

    transform: Protection

    def __init__(
        self,
        env: VectorEnv,
        protection: Protection,
        keep_info: Iterable[str],
        space: gym.spaces.Box | None = None,
    ) -> None:
        super().__init__(env, protection, space)
        self._filter = InfoFilter(keep_info, (self._rows,))

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner env's id and limits, in a spec that refuses to rebuild."""
        spec = mark_randomised(self.env.spec, self.transform)
        if spec is None:
            return None
        refusal = f"{__name__}:{refuse_to_rebuild.__name__}"
        return dataclasses.replace(spec, entry_point=refusal, vector_entry_point=refusal)

    def _with_finals(self, info: Info, done: Array) -> Info:
        info = super()._with_finals(info, done)
        final_info = self._filter.apply(info.get("final_info", {}))
        return {**info, "final_info": final_info, "_final_info": info["_final_obs"]}

    def _convert(self, observations: Any, info: Info) -> tuple[Array, Info]:
        kept = self._filter.apply(info) if info else {}
        if "final_obs" in info:
            # _with_finals has made these four safe.
            for name in "final_obs", "_final_obs", "final_info", "_final_info":
                kept[name] = info[name]
        return self.observations(observations), kept


class VectorCipherWrapper(VectorProtectionWrapper):
    """The base of the four vector ciphers."""

    transform: Cipher

    def __init__(self, env: VectorEnv, cipher: Cipher, keep_info: Iterable[str]) -> None:
        super().__init__(env, cipher, keep_info, byte_space(*cipher.shape) if cipher.detached_iv else None)
        self._detaching = cipher if isinstance(cipher, AESCBC) and cipher.detached_iv else None

    @property
    def fingerprint(self) -> str:
        """The key's fingerprint."""
        return self.transform.key.fingerprint

    def decrypt(self, observations: Any, iv: Any = None) -> Array:
        """Return the batch, or the one observation, that this wrapper was given."""
        return self.transform.decrypt(observations, iv)

    def observations(self, observations: Any) -> Array:
        """Encrypt a batch of any length. Final observations come here too, as a batch of their own."""
        if self._detaching:
            return self._detaching.encrypt_detached(observations)
        return self.transform(observations)

    def _with_finals(self, info: Info, done: Array) -> Info:
        info = super()._with_finals(info, done)
        if self._detaching:
            ended = info["_final_obs"]
            ivs = np.zeros((self._rows, BLOCK), np.uint8)
            if ended.any():
                ivs[ended] = self._detaching.last_iv
            info["final_info"].update(iv=ivs, _iv=ended)
        return info

    def _convert(self, observations: Any, info: Info) -> tuple[Array, Info]:
        ciphertexts, kept = super()._convert(observations, info)
        if self._detaching:
            kept.update(iv=self._detaching.last_iv, _iv=np.ones(self._rows, bool))
        return ciphertexts, kept
