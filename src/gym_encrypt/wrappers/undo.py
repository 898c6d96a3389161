"""Decryption from the outside of a stack of wrappers."""

from typing import Any

import gymnasium as gym

from gym_encrypt.transforms import Array, Cipher, FlattenParts, Transform
from gym_encrypt.transforms.homomorphic import check_whole_numbers


def layers_of(env: Any) -> list[Any]:
    """Each env of a stack, outermost first. Under a ``SyncVectorEnv``, the first of its envs follows."""
    layers = [env]
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper | gym.vector.SyncVectorEnv):
        env = env.envs[0] if isinstance(env, gym.vector.SyncVectorEnv) else env.env
        layers.append(env)
    return layers


def chain_of(env: Any) -> list[Transform]:
    """This library's transforms in a single, vector or Stable-Baselines3 env, outermost first."""
    *outer, env = layers_of(env)
    chain = [t for layer in outer if isinstance(t := vars(layer).get("transform"), Transform)]
    if hasattr(env, "get_attr"):
        # Asked through the envs themselves, as they may live in other processes.
        ask = env.env_method if hasattr(env, "env_method") else env.call
        if all(ask("has_wrapper_attr", "encryption_chain")):
            chain += ask("get_wrapper_attr", "encryption_chain")[0]
    return chain


def _open(env: Any, observation: Any, iv: Any) -> tuple[Array, Cipher, list[Transform]]:
    """The plaintext of the outermost cipher, that cipher, and the transforms inside it."""
    chain = chain_of(env)
    for depth, transform in enumerate(chain):
        if isinstance(transform, Cipher):
            for outer in chain[:depth]:
                observation = outer.invert(observation)
            return transform.decrypt(observation, iv), transform, chain[depth + 1 :]
    raise ValueError("This env has no cipher, so there is nothing to decrypt. Pass the encrypted env.")


def decrypt(env: Any, observation: Any, iv: Any = None) -> Array:
    """Return what the outermost cipher of ``env`` was given, undoing ``ToFloat`` on the way.

    Args:
        env: A single env, a vector env, or a Stable-Baselines3 ``VecEnv``.
        observation: One of its observations, or a batch.
        iv: ``info["iv"]``, for ``AESCBC`` with ``keep_shape=True``.
    """
    return _open(env, observation, iv)[0]


def recover(env: Any, observation: Any, iv: Any = None) -> Any:
    """Like :func:`decrypt`, and then undo padding and flattening too. Whole numbers come back exactly.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make("FrozenLake-v1", cipher="cbc", key=ge.Key.generate())
        >>> int(ge.recover(env, env.reset()[0]))
        0
    """
    value, cipher, inner = _open(env, observation, iv)
    for transform in inner:
        if not transform.lossless:
            break
        if isinstance(transform, FlattenParts) and transform.has_whole_numbers:
            check_whole_numbers(cipher)
        value = transform.invert(value)
    return value
