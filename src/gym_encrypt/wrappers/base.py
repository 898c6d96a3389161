"""What all single-env wrappers share."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_encrypt.transforms import Array, Transform
from gym_encrypt.wrappers.undo import chain_of

Env = gym.Env[Any, Any]
Info = dict[str, Any]
Step = tuple[Any, SupportsFloat, bool, bool, Info]


def space_of(env: Env) -> gym.Space[Any]:
    """The observation space of ``env``, which must be a single env."""
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"This wrapper needs a gymnasium.Env, but got {type(env).__name__}. "
            "For a Gymnasium vector env, use its twin in gym_encrypt.vector."
        )
    return env.observation_space


def name_of(env: Env) -> str:
    """The id of ``env``, or its class if it has none."""
    core = env.unwrapped
    return core.spec.id if core.spec else type(core).__name__


class TransformWrapper(gym.ObservationWrapper[Array, Any, Any], gym.utils.RecordConstructorArgs):
    """Applies ``transform`` to each observation, and records ``arguments`` in the spec."""

    def __init__(self, env: Env, transform: Transform, **arguments: Any) -> None:
        # Plain lists and numbers, so that the spec turns into JSON.
        plain = {name: np.asarray(value).tolist() for name, value in arguments.items()}
        gym.utils.RecordConstructorArgs.__init__(self, **plain)
        gym.ObservationWrapper.__init__(self, env)
        self.transform = transform
        self.observation_space = transform.space
        # Calling a bound method is quicker than calling the object.
        self._apply = transform.__call__

    @property
    def encryption_chain(self) -> list[Transform]:
        """This library's transforms in the stack, from here inwards, for a vector env to ask a worker."""
        return chain_of(self)

    def observation(self, observation: Any) -> Array:
        """Transform one observation."""
        return self._apply(observation)
