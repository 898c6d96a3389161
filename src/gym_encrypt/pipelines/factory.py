"""``make`` and ``make_vec``."""

import functools
from collections.abc import Iterable
from typing import Any, Literal

import gymnasium as gym

from gym_encrypt.container import StrPath
from gym_encrypt.keys import Key
from gym_encrypt.lattice import LatticeKey
from gym_encrypt.pipelines.recipe import CipherName, Output, Padding, Recipe
from gym_encrypt.pipelines.sources import EnvSource, find, make_raw
from gym_encrypt.pipelines.vectors import AsyncPipelines, SyncPipelines, check_distinct
from gym_encrypt.wrappers.base import Env
from gym_encrypt.wrappers.vector import VectorEnv

_RECIPE_OPTIONS = ("output", "padding", "keep_shape", "preprocess", "keep_info")


def make(
    env_id: EnvSource,
    *,
    cipher: CipherName,
    key: Key | LatticeKey | StrPath | None = None,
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
    and encrypted with no loss, and so is one that a wrapper of your own may have changed.

    Args:
        env_id: An id, a spec, "module:Env-v0", "module:factory", a function that makes an env, or an env.
        cipher: "none", "shuffle", "ecb", "cbc" or "he". Shuffle and ECB are not secure. "he" encrypts the
            features themselves, with no binning or padding, and always gives bytes.
        key: A ``Key``, or an ``HEKey`` for "he", or the path of its file. Make it once, outside any env
            factory.
        output: "float" (bytes over 255), "bytes", or "bits". With "none" and "float", float features that
            have no published preprocessing stay as they are.
        padding: "wall" or "pkcs7", for MiniGrid and for pictures that keep their shape. All else gets PKCS#7.
        random_start: Start the agent of an empty room anywhere.
        keep_shape: Keep a picture's rows and columns, for a CNN.
        preprocess: Use the published preprocessing where there is one.
        keep_info: Names in ``info`` that the cipher passes on.
        **kwargs: Passed to ``gymnasium.make``, or to the factory.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make("MiniGrid-Empty-8x8-v0", cipher="ecb", key=ge.Key.generate())
        >>> env.observation_space, env.action_space
        (Box(0.0, 1.0, (48,), float32), Discrete(3))
    """
    recipe = Recipe(cipher, key, output, padding, keep_shape, preprocess, keep_info)
    env = make_raw(env_id, random_start=random_start, **kwargs)
    return recipe.finish(recipe.prepare(env))


def make_vec(
    env_id: EnvSource,
    num_envs: int = 1,
    *,
    cipher: CipherName,
    key: Key | LatticeKey | StrPath | None = None,
    vectorization_mode: Literal["sync", "async"] = "sync",
    vector_kwargs: dict[str, Any] | None = None,
    **kwargs: Any,
) -> VectorEnv:
    """Make ``num_envs`` envs like :func:`make`, all under one key, as a Gymnasium vector env.

    Args:
        env_id: As for :func:`make`. An env that exists serves only as the one env of the "sync" mode.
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
    recipe = Recipe(cipher, key, **options)
    source = find(env_id)
    if isinstance(source, gym.Env) and (num_envs > 1 or vectorization_mode == "async"):
        raise ValueError(
            f"Got one env instance for num_envs={num_envs} in the mode {vectorization_mode!r}, but it can "
            "only be a single env in this process. Pass an id, or a function that makes a new env."
        )
    make_env = functools.partial(make_raw, source, **kwargs)
    if vectorization_mode == "sync":
        return SyncPipelines(make_env, recipe, num_envs, **(vector_kwargs or {}))
    if callable(source) and num_envs > 1:
        # Each worker would get a copy of a shared env, and none could tell.
        samples = [make_env(), make_env()]
        check_distinct(samples)
        for sample in samples:
            sample.close()
    return AsyncPipelines(make_env, recipe, num_envs, **(vector_kwargs or {}))
