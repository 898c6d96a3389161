"""As many copies of an env as the owner can afford."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gym_encrypt.acting.episodes import ENDLESS_STEPS, Act, Played, has_time_limit, play
from gym_encrypt.extras import require
from gym_encrypt.pipelines import EnvSource, make_raw
from gym_encrypt.pipelines.sources import find
from gym_encrypt.wrappers.base import Env

MEMORY_BUDGET = 2 << 30
"""The bytes that the copies may take, unless the owner says how many to make."""


class EnvPool:
    """Makes copies of an env when they are first needed, and closes those that it made.

    Args:
        source: The env, or how to make it.
        prepare: Wraps each copy.
        most: The most copies to make. By default, as many as fit in ``MEMORY_BUDGET``.
        env_kwargs: Keywords for each copy.
    """

    def __init__(
        self,
        source: EnvSource,
        prepare: Callable[[Env], Env],
        most: int | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._borrowed = isinstance(source, gym.Env)
        if most is not None and most < 1:
            raise ValueError(f"envs must be 1 or more, not {most}.")
        if self._borrowed and most not in (None, 1):
            raise ValueError(f"One env cannot play {most} episodes at once. Pass a function that makes it.")
        self._source = source
        self._prepare = prepare
        self._most = 1 if self._borrowed else most
        self._env_kwargs = dict(env_kwargs or {})
        if isinstance(find(source), str | EnvSpec):
            # The checker would repeat its warnings for every copy.
            self._env_kwargs.setdefault("disable_env_checker", True)
        self._process = require("psutil", "he").Process()
        self._spare_bytes = MEMORY_BUDGET
        self._envs: list[Env] = []
        self._add()
        self.first = self._envs[0]
        self.limit = math.inf if has_time_limit(self.first) else ENDLESS_STEPS
        """The steps after which an episode is cut."""

    def _add(self) -> None:
        before = self._process.memory_info().rss
        env = make_raw(self._source, **self._env_kwargs)
        if any(env.unwrapped is other.unwrapped for other in self._envs):
            raise ValueError(
                "The function returned the same env twice, and one env cannot play two episodes at once. "
                "Make a new env in each call; or, if there is only one, pass the env itself or envs=1."
            )
        self._envs.append(self._prepare(env))
        if self._most is None:
            # Some envs take their memory only when an episode starts.
            self._envs[-1].reset()
            taken = self._process.memory_info().rss - before
            self._spare_bytes -= taken
            if taken > self._spare_bytes:
                self._most = len(self._envs)

    def play(self, seeds: Sequence[int], act_from: Callable[[int], Act], widest: int) -> Played:
        """Play an episode for each seed, in waves of at most ``widest``.

        ``act_from`` gets the number of a wave's first episode, and gives what acts in that wave.
        """
        wanted = min(widest, len(seeds))
        while len(self._envs) < min(wanted, self._most or wanted):
            self._add()
        width = min(wanted, len(self._envs))
        if 1 < width < len(seeds):
            # Two neighbouring rows share a slot of a ciphertext, so a wave must not part them.
            width -= width % 2
        waves = []
        for first in range(0, len(seeds), width):
            batch = seeds[first : first + width]
            waves.append(play(self._envs[: len(batch)], batch, act_from(first), self.limit))
        returns, steps, cut = zip(*waves, strict=True)
        return Played(np.concatenate(returns), sum(steps), sum(cut))

    def close(self) -> None:
        """Close the copies. An env that the owner passed itself stays open."""
        if not self._borrowed:
            for env in self._envs:
                env.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
