"""``make`` and ``make_vec``."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Literal

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gym_encrypt import vector, wrappers
from gym_encrypt.he.keys import HEKey
from gym_encrypt.keys import Key
from gym_encrypt.pipelines.recipe import CipherName, Output, Padding, Recipe, apply
from gym_encrypt.pipelines.sources import EnvSource, find, make_raw
from gym_encrypt.wrappers.base import Env
from gym_encrypt.wrappers.ciphers import info_names
from gym_encrypt.wrappers.vector import VectorEnv

_RECIPE_OPTIONS = ("output", "padding", "keep_shape", "preprocess")
# With fewer envs, a batch costs more to set up than it saves.
_MIN_BATCH = 4


def _build(env_id: EnvSource, recipe: Recipe, kwargs: dict[str, Any], whole: bool = True) -> Env:
    env = recipe.front(make_raw(env_id, **kwargs))
    wrapped: Env = apply(env, recipe.stages(env) if whole else (), wrappers)
    return wrapped


def make(
    env_id: EnvSource,
    *,
    cipher: CipherName,
    key: Key | HEKey | None = None,
    output: Output = "float",
    padding: Padding = "wall",
    random_start: bool = False,
    keep_shape: bool = False,
    preprocess: bool = True,
    keep_info: Iterable[str] = (),
    **kwargs: Any,
) -> Env:
    """Make an env whose observations are preprocessed, padded and encrypted.

    MiniGrid and LunarLander get the published preprocessing. Any other observation is flattened, padded
    and encrypted with no loss.

    Args:
        env_id: As for ``gymnasium.make``.
        cipher: "none", "shuffle", "ecb", "cbc" or "he". Shuffle and ECB are not secure. "he" encrypts the
            features themselves, with no binning or padding, and always gives bytes.
        key: A ``Key``, or an ``HEKey`` for "he". Make it once, outside any env factory.
        output: "float" (bytes over 255), "bytes", or "bits". With "none" and "float", float features that
            have no published preprocessing stay as they are.
        padding: "wall" or "pkcs7", for MiniGrid and for pictures that keep their shape. All else gets PKCS#7.
        random_start: Start the agent of an empty room anywhere.
        keep_shape: Keep a picture's rows and columns, for a CNN.
        preprocess: Use the published preprocessing where there is one.
        keep_info: Names in ``info`` that the cipher passes on.
        **kwargs: Passed to ``gymnasium.make``.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make("MiniGrid-Empty-8x8-v0", cipher="ecb", key=ge.Key.generate())
        >>> env.observation_space, env.action_space
        (Box(0.0, 1.0, (48,), float32), Discrete(3))
    """
    recipe = Recipe(cipher, key, output, padding, keep_shape, preprocess, tuple(info_names(keep_info)))
    return _build(env_id, recipe, {"random_start": random_start, **kwargs})


def make_vec(
    env_id: EnvSource,
    num_envs: int = 1,
    *,
    cipher: CipherName,
    key: Key | HEKey | None = None,
    vectorization_mode: Literal["sync", "async"] = "sync",
    vector_kwargs: dict[str, Any] | None = None,
    **kwargs: Any,
) -> VectorEnv:
    """Make ``num_envs`` envs like :func:`make`, all under one key, as a Gymnasium vector env.

    Args:
        env_id: As for :func:`make`.
        num_envs: How many envs.
        cipher: As for :func:`make`.
        key: As for :func:`make`.
        vectorization_mode: "sync" for this process, "async" for one process per env.
        vector_kwargs: Passed to the vector env: ``autoreset_mode``, ``context`` and so on.
        **kwargs: The other options of :func:`make`.

    Example:
        >>> import gym_encrypt as ge
        >>> ge.make_vec("MiniGrid-Empty-8x8-v0", 4, cipher="cbc", key=ge.Key.generate()).observation_space
        Box(0.0, 1.0, (4, 64), float32)
    """
    if vectorization_mode not in ("sync", "async"):
        raise ValueError(f"There is no vectorization_mode {vectorization_mode!r}. Pass sync or async.")
    if num_envs < 1:
        raise ValueError(f"num_envs must be 1 or more, not {num_envs}.")
    options = {name: kwargs.pop(name) for name in _RECIPE_OPTIONS if name in kwargs}
    recipe = Recipe(cipher, key, keep_info=tuple(info_names(kwargs.pop("keep_info", ()))), **options)
    # SEAL gains nothing from a batch of separate messages, and does gain from workers.
    batched = num_envs >= _MIN_BATCH and cipher != "he"
    factory = functools.partial(_build, find(env_id), recipe, kwargs, not batched)
    kind = SyncVectorEnv if vectorization_mode == "sync" else AsyncVectorEnv
    envs: VectorEnv = kind([factory] * num_envs, **(vector_kwargs or {}))
    if batched:
        with factory() as sample:
            envs = apply(envs, recipe.stages(sample), vector)
    return envs
