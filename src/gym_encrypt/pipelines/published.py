"""Which envs the published preprocessing is for."""

from typing import Any

import gymnasium as gym

from gym_encrypt.wrappers.base import Env
from gym_encrypt.wrappers.minigrid import is_minigrid
from gym_encrypt.wrappers.undo import layers_of

# By package, the wrappers whose reset and step hand each observation on as it is.
_KEEP_OBSERVATIONS = {
    "gymnasium": {
        "ActionWrapper",
        "Autoreset",
        "HumanRendering",
        "NormalizeReward",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
        "RewardWrapper",
        "StickyAction",
        "TimeLimit",
        "Wrapper",
    },
    "gym_encrypt": {"ObeyMasks"},
    "minigrid": {"ActionBonus", "NoDeath", "PositionBonus", "ReseedWrapper"},
    "stable_baselines3": {"Monitor"},
}


def _defined_by(method: Any) -> tuple[str, str]:
    """The package and the class. Names spare us importing packages that most envs do without."""
    package = getattr(method, "__module__", "").partition(".")[0]
    return package, getattr(method, "__qualname__", "").partition(".")[0]


def has_own_observations(env: Env) -> bool:
    """Whether every wrapper in ``env`` is known to leave observations alone."""
    for wrapper in layers_of(env)[:-1]:
        if wrapper.observation_space is not wrapper.env.observation_space:
            return False
        for method in wrapper.reset, wrapper.step:
            package, name = _defined_by(method)
            if name not in _KEEP_OBSERVATIONS.get(package, ()):
                return False
    return True


def has_own_actions(env: Env) -> bool:
    """Whether each action of ``env`` means what it means to the env inside its wrappers."""
    if any(isinstance(layer, gym.ActionWrapper) for layer in layers_of(env)):
        return False
    return env.action_space is env.unwrapped.action_space


def is_empty_room(env: Env) -> bool:
    """Whether ``env`` is one of MiniGrid's empty rooms. A subclass that lays out its own grid is not."""
    room: Any = env.unwrapped
    return is_minigrid(env) and _defined_by(room._gen_grid) == ("minigrid", "EmptyEnv")


def is_lunar_lander(env: Env) -> bool:
    """Whether ``env`` gives LunarLander's eight features."""
    if not any(kind.__name__ == "LunarLander" for kind in type(env.unwrapped).__mro__):
        return False
    return env.observation_space.shape == (8,) and has_own_observations(env)
