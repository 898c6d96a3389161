"""Timing, beside the stock way of doing the same."""

import itertools
from typing import Any

from gym_encrypt.benchmark.pipelines import ROOMS, env_cases, id_cases
from gym_encrypt.benchmark.results import Results
from gym_encrypt.benchmark.sweep import sweep_cases
from gym_encrypt.errors import RangeError
from gym_encrypt.lattice import STORAGE
from gym_encrypt.pipelines import make_raw
from gym_encrypt.wrappers.base import Env, space_of

__all__ = ["Results", "benchmark", "sweep"]


def benchmark(
    env: str | Env | None = None, repeats: int = 9, seed: int = 0, env_kwargs: dict[str, Any] | None = None
) -> Results:
    """Time each stage, each cipher and whole steps.

    Args:
        env: An id, ``module:Env-v0`` or ``module:factory``, for the pipelines of ``make``; or your own
            wrapped env, which is reset and stepped. By default, the four rooms of the thesis's timing figure.
        repeats: How many turns each contender gets, after a warm-up.
        seed: The seed of the episodes and their random actions.
        env_kwargs: Keywords for an env that is given by name.
    """
    keywords = env_kwargs or {}
    if env is not None and not isinstance(env, str):
        space_of(env)
        return Results.measure(env_cases(make_raw(env, **keywords), seed), repeats)
    ids = ROOMS if env is None else [env]
    cases = itertools.chain.from_iterable(id_cases(env_id, seed, keywords) for env_id in ids)
    try:
        return Results.measure(cases, repeats)
    except RangeError:
        raise RangeError(
            f"{env} gave a feature that is not finite or is beyond {STORAGE.max_bound:.0f}, which no CKKS "
            "key carries. Pass a factory that scales it down."
        ) from None


def sweep(repeats: int = 9) -> Results:
    """Time every wrapper from 8 floats to 1080p frames, and from 1 to 1,024 envs."""
    return Results.measure((case for case, _ in sweep_cases()), repeats)
