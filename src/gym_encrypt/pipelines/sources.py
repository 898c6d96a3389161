"""An env as its owner names it: an id, ``module:id``, ``module:factory``, a function or an instance."""

import importlib
import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from gym_encrypt.wrappers.base import Env

EnvSource = str | EnvSpec | Callable[..., Env] | Env

_ABOUT_KEYWORDS = re.compile(r"unexpected keyword argument|missing \d+ required|takes no arguments")


class EnvKeywordError(TypeError, ValueError):
    """An env lacks a keyword or needs one. It is a ValueError too, which the commands report in one line."""


def find(source: EnvSource) -> EnvSource:
    """The registered spec or the factory that a text names, as a spawned worker lacks the registration."""
    if not isinstance(source, str):
        return source
    module_name, colon, name = source.rpartition(":")
    if name.startswith(("MiniGrid-", "BabyAI-")):
        import minigrid  # noqa: F401
    if not colon:
        return gym.registry.get(name, name)

    module = _import(module_name, source)
    if name in gym.registry:
        return gym.registry[name]
    factory = getattr(module, name, None)
    namesakes = [spec for spec in gym.registry.values() if spec.name == name]
    if factory is None:
        if name.isidentifier() and not namesakes:
            raise ValueError(
                f"{source!r} names no env: {name!r} is neither a registered id nor an attribute of the "
                f"module {module_name!r}. Pass an id that it registers, or a function that makes an env."
            )
        return source
    # An id may leave its version out, and is then often the name of the env's own class.
    if any(spec.entry_point in (factory, source) for spec in namesakes):
        return source
    if not callable(factory):
        raise ValueError(
            f"{source!r} is of type {type(factory).__name__}, which cannot be called. "
            "Name a function or a class that makes an env."
        )
    found: Callable[..., Env] = factory
    return found


def _import(module_name: str, source: str) -> Any:
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise ValueError(
            f"{source!r} does not start with a module's name. Write it as plant:Plant-v0 or "
            "plant:make_env, for a file plant.py."
        )
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{source!r} needs the module {error.name!r}, which was not found. Install it, or put its "
            "folder on Python's path. The commands also look in the current folder.",
            name=error.name,
        ) from error


def make_raw(env_id: EnvSource, *, random_start: bool = False, **kwargs: Any) -> Env:
    """Make an env with no preprocessing and no cipher.

    Args:
        env_id: An id or a spec, as for ``gymnasium.make``; ``"module:Env-v0"``, which imports the module
            first; ``"module:factory"``; a function that makes an env; or an env, which is returned as it is.
        random_start: Start the agent of one of MiniGrid's empty rooms anywhere.
        **kwargs: Passed to ``gymnasium.make``, or to the factory.

    Example:
        >>> make_raw("gymnasium.envs.toy_text:FrozenLakeEnv", map_name="8x8").observation_space
        Discrete(64)
    """
    source = find(env_id)
    if random_start:
        if not (isinstance(source, EnvSpec) and "EmptyEnv" in str(source.entry_point)):
            raise ValueError("random_start=True is for the ids of MiniGrid's empty rooms only. Leave it out.")
        kwargs["agent_start_pos"] = None
    if isinstance(source, gym.Env):
        if kwargs:
            raise ValueError(
                f"Got an env instance and the keywords {', '.join(kwargs)}, but an env that exists cannot "
                "take them. Leave them out, or pass an id or a function that makes the env."
            )
        return source
    try:
        if isinstance(source, str | EnvSpec):
            return _make_registered(source, kwargs)
        return _call_factory(source, kwargs)
    except TypeError as error:
        if not _ABOUT_KEYWORDS.search(str(error)):
            raise
        raise EnvKeywordError(
            f"The env's keywords do not fit it: {error}. Pass those that it takes."
        ) from error


def _call_factory(source: object, kwargs: dict[str, Any]) -> Env:
    if not callable(source):
        raise TypeError(
            f"Got a value of type {type(source).__name__}, which is not a single env and does not make one. "
            "Pass an id, a gymnasium.Env, or a function that returns one."
        )
    env = source(**kwargs)
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"The env factory returned a value of type {type(env).__name__}, which is no gymnasium.Env. "
            "Make it return one single env."
        )
    return env


def _make_registered(source: str | EnvSpec, kwargs: dict[str, Any]) -> Env:
    try:
        return gym.make(source, **kwargs)
    except (gym.error.NameNotFound, gym.error.NamespaceNotFound) as error:
        if ":" in str(source):
            raise
        raise type(error)(f"{error} If a module of its own registers it, pass MODULE:{source}.") from None
