"""What ciphers and disguises share: a sealed ``info``, and a spec that tells of randomness."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from gymnasium.envs.registration import EnvSpec

from gym_encrypt.transforms import Array, Protection
from gym_encrypt.wrappers.base import Env, Info, Step, TransformWrapper
from gym_encrypt.wrappers.info import InfoFilter, info_names


def mark_randomised(spec: EnvSpec | None, protection: Protection) -> EnvSpec | None:
    """``spec``, made ``nondeterministic`` if the protection draws randomness."""
    return dataclasses.replace(spec, nondeterministic=True) if spec and protection.randomised else spec


class ProtectionWrapper(TransformWrapper):
    """Applies a cipher or a disguise, and keeps state out of ``info``."""

    transform: Protection

    def __init__(self, env: Env, protection: Protection, keep_info: Iterable[str], **arguments: Any) -> None:
        names = info_names(keep_info)
        super().__init__(env, protection, keep_info=names, **arguments)
        self._filter = InfoFilter(names)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The spec, which holds only the fingerprint of a key or of reference observations."""
        return mark_randomised(super().spec, self.transform)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Reset, and protect the observation."""
        observation, info = self.env.reset(seed=seed, options=options)
        return self._seal(observation, info)

    def step(self, action: Any) -> Step:
        """Step, and protect the observation."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._seal(observation, info)
        return observation, reward, terminated, truncated, info

    def _seal(self, observation: Any, info: Info) -> tuple[Array, Info]:
        kept = self._filter.apply(info) if info else {}
        return self.observation(observation), kept
