"""Looking into a stack of wrappers: where its cipher is, and what passes each layer."""

import copy
import functools
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import gymnasium as gym

from gym_encrypt.transforms import Protection, ToFloat, Transform

_OBSERVATION_WRAPPERS = gym.ObservationWrapper, gym.vector.VectorObservationWrapper


def first_env_of(batch: Any) -> Any:
    """The first env's share of a vector env's observations or info."""
    if isinstance(batch, dict):
        # Beside each name in info, a mask under "_name" tells which envs gave it.
        masks = {f"_{name}" for name in batch}
        names = [name for name in batch if name not in masks and batch.get(f"_{name}", [True])[0]]
        return {name: first_env_of(batch[name]) for name in names}
    if isinstance(batch, tuple):
        return tuple(map(first_env_of, batch))
    return batch[0]


class Tap:
    """Notes what one env of a stack returns, and can answer in its place, until ``cleanup`` closes.

    Attributes:
        observation: The env's last observation, or None if it was never called.
        info: The info that came with it.
        stepped_observation: Its last observation from a step.
        held: While true, the env is not called, and its last reset is repeated.
    """

    def __init__(self, env: Any, cleanup: ExitStack) -> None:
        self._env = env
        self._last_reset: Any = None
        self.observation: Any = None
        self.info: dict[str, Any] = {}
        self.stepped_observation: Any = None
        self.held = False
        for name, tapped in ("reset", self._reset), ("step", self._step):
            method = getattr(env, name)
            # Gymnasium's checker reads the signatures.
            stand_in = functools.wraps(method)(functools.partial(tapped, method))
            cleanup.enter_context(patch.object(env, name, stand_in))

    def _reset(self, reset: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not self.held:
            self._last_reset = reset(*arguments, **keywords)
            self._note(self._last_reset)
        observation, info = self._last_reset
        # A wrapper may change what it is given.
        return copy.deepcopy(observation), dict(info)

    def _step(self, step: Any, /, action: Any) -> Any:
        if self.held:
            # Some wrappers step during a reset, as those for Atari do.
            observation, info = self._reset(None)
            return observation, 0.0, False, False, info
        result = step(action)
        self._note(result)
        self.stepped_observation = self.observation
        return result

    def _note(self, result: Any) -> None:
        if isinstance(self._env, gym.vector.VectorEnv):
            result = first_env_of(result)
        self.observation = result[0]
        self.info = result[-1]


def _transform_of(layer: Any) -> Any:
    return vars(layer).get("transform")


def _may_be_a_foreign_cipher(layer: Any) -> bool:
    if isinstance(_transform_of(layer), Transform) or type(layer).__module__.startswith("gym_encrypt."):
        return False
    if isinstance(layer, _OBSERVATION_WRAPPERS):
        return True
    is_wrapper = isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)
    return is_wrapper and layer.observation_space != layer.env.observation_space


def own_ciphers(layers: list[Any]) -> list[Any]:
    """The layers that are ciphers of this library, or disguises in a cipher's place, outermost first."""
    return [layer for layer in layers if isinstance(_transform_of(layer), Protection)]


def plaintext_env(layers: list[Any]) -> Any:
    """The layer whose observations the cipher gets.

    The cipher is the outermost of this library's, or else the outermost foreign wrapper that changes
    observations. With neither, the plaintext is what the last preprocessing gives.
    """
    ciphers = own_ciphers(layers) or list(filter(_may_be_a_foreign_cipher, layers))
    if ciphers:
        return ciphers[0].env
    for layer in layers:
        if isinstance(layer, _OBSERVATION_WRAPPERS) and not isinstance(_transform_of(layer), ToFloat):
            return layer
    return layers[-1]


def undoable_transforms(layers: list[Any]) -> list[Transform]:
    """The ``ToFloat`` transforms outside every cipher, which a provider can undo."""
    found: list[Transform] = []
    for layer in layers:
        transform = _transform_of(layer)
        if isinstance(transform, Protection) or _may_be_a_foreign_cipher(layer):
            break
        if isinstance(transform, ToFloat):
            found.append(transform)
    return found
