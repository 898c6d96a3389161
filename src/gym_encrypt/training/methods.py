"""One way in to both methods of training."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, overload

from gym_encrypt.container import StrPath
from gym_encrypt.lattice import BackendName
from gym_encrypt.pipelines import EnvSource
from gym_encrypt.training.curve import Point
from gym_encrypt.training.evolution import local as evolution
from gym_encrypt.training.evolution.local import Result
from gym_encrypt.training.evolution.options import Options
from gym_encrypt.training.qlearning.options import QOptions
from gym_encrypt.training.qlearning.training import QResult, train_q

Method = Literal["evolution", "q"]

_SHARED_OPTIONS = "target", "seed", "validation_episodes"


def as_q_options(options: Options | QOptions | None, backend: BackendName | None) -> QOptions:
    """The settings for Q-learning. Any that it would have to ignore are refused."""
    if backend not in (None, "seal"):
        raise ValueError(f"Q-learning runs on seal-python alone, not on {backend}. Leave the backend out.")
    if not isinstance(options, Options):
        return options or QOptions()
    shared = {name: getattr(options, name) for name in _SHARED_OPTIONS}
    plain = Options(**shared)
    for field in dataclasses.fields(options):
        if getattr(options, field.name) != getattr(plain, field.name):
            raise ValueError(f"{field.name} is a setting of evolution, not of Q-learning. Leave it out.")
    return QOptions(**shared)


@overload
def train(
    env: EnvSource,
    options: Options | None = None,
    *,
    method: Literal["evolution"] = "evolution",
    out: StrPath | None = None,
    envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    encrypted: bool = True,
    reset_seed: int | None = None,
    backend: BackendName | None = None,
    on_round: Callable[[Point], None] | None = None,
) -> Result: ...


@overload
def train(
    env: EnvSource,
    options: Options | QOptions | None = None,
    *,
    method: Literal["q"],
    out: StrPath | None = None,
    envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    encrypted: bool = True,
    reset_seed: int | None = None,
    backend: BackendName | None = None,
    on_round: Callable[[Point], None] | None = None,
) -> QResult: ...


def train(
    env: EnvSource,
    options: Options | QOptions | None = None,
    *,
    method: Method = "evolution",
    out: StrPath | None = None,
    envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    encrypted: bool = True,
    reset_seed: int | None = None,
    backend: BackendName | None = None,
    on_round: Callable[[Point], None] | None = None,
) -> Result | QResult:
    """Train a policy from scratch with a provider that never gets an observation.

    Args:
        env: An env's id, a function that makes the env, or the one env that there is.
        options: The settings: ``Options`` for evolution, and ``QOptions`` for Q-learning.
        method: Under "evolution" the provider learns the policy, from rounded returns. Under "q" the owner
            learns a linear head on random features, in far fewer steps, and the provider gets no returns.
        out: A folder for the policy, the learning curve and a checkpoint. If it holds a checkpoint, training
            goes on from there.
        envs: The most copies of the env to play side by side. By default, as many as fit in 2 GiB.
        env_kwargs: Keywords for the env.
        encrypted: False runs the same training in the clear, to compare or to tune quickly.
        reset_seed: Makes the owner's episodes repeatable, for experiments: a provider that guesses it can
            replay them. By default they are secret, or in the clear they follow the seed of ``options``.
        backend: The binding of SEAL.
        on_round: Called with each new point of the learning curve.
    """
    shared: dict[str, Any] = {
        "out": out,
        "envs": envs,
        "env_kwargs": env_kwargs,
        "encrypted": encrypted,
        "reset_seed": reset_seed,
        "on_round": on_round,
    }
    if method == "q":
        return train_q(env, as_q_options(options, backend), **shared)
    if method != "evolution":
        raise ValueError(f"There is no method {method!r}. Pass evolution or q.")
    if isinstance(options, QOptions):
        raise ValueError('QOptions are for Q-learning, and the method is evolution. Pass method="q".')
    return evolution.train(env, options, backend=backend, **shared)
