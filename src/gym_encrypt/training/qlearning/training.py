"""Q-learning from start to end: a new run or a resumed one, its key and its replay."""

import contextlib
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gym_encrypt.acting.episodes import draw_seeds
from gym_encrypt.acting.pool import EnvPool
from gym_encrypt.acting.survey import full_digest
from gym_encrypt.container import StrPath
from gym_encrypt.errors import WrongKeyError
from gym_encrypt.keys import resolve
from gym_encrypt.lattice.matrices import ReplayKey
from gym_encrypt.pipelines import EnvSource
from gym_encrypt.protocol import space_to_bytes
from gym_encrypt.training.curve import Point, reaches
from gym_encrypt.training.folder import Folder
from gym_encrypt.training.qlearning.checkpoint import Checkpoint
from gym_encrypt.training.qlearning.clear import ClearReplay
from gym_encrypt.training.qlearning.encrypted import (
    DEFAULT_RECONNECT,
    EncryptedReplay,
    Provider,
    local_provider,
)
from gym_encrypt.training.qlearning.learner import Learner
from gym_encrypt.training.qlearning.options import QOptions
from gym_encrypt.training.qlearning.policy import QPolicy, RandomFeatures
from gym_encrypt.training.qlearning.replay import Replay
from gym_encrypt.training.qlearning.run import Run
from gym_encrypt.training.qlearning.study import as_inputs, count_actions, count_units, owners_space, study
from gym_encrypt.training.qlearning.validation import Standing
from gym_encrypt.wrappers.base import Env


@dataclass(frozen=True)
class QResult:
    """What Q-learning gives.

    Attributes:
        policy: The policy that did best in validation.
        mean_return: Its mean over new episodes, on seeds that training never saw.
        target: The return at which training would stop, if there is one.
        reached_target: Whether ``mean_return`` is the target or more. It is None without a target.
        curve: The learning curve.
        steps: The steps of training, with those before a resumption.
        survey_steps: The random steps with which this call measured the env before training.
        evaluation_steps: The steps with which this call measured policies.
        updates: How many updates the weights have had.
        seconds: The time of this call.
        resumed_at: The step from which a checkpoint was resumed, or None.
        encrypted: Whether the replay was encrypted.
        cut_episodes: How many episodes this call cut because they did not end.
    """

    policy: QPolicy
    mean_return: float
    target: float | None
    reached_target: bool | None
    curve: list[Point]
    steps: int
    survey_steps: int
    evaluation_steps: int
    updates: int
    seconds: float
    resumed_at: int | None
    encrypted: bool
    cut_episodes: int

    @property
    def predict(self) -> Callable[..., tuple[Any, Any]]:
        """The policy's :meth:`QPolicy.predict`."""
        return self.policy.predict

    def save(self, path: StrPath) -> None:
        """Write the policy, for :meth:`QPolicy.load`."""
        self.policy.save(path)


def train_q(
    env: EnvSource,
    options: QOptions | None = None,
    *,
    out: StrPath | None = None,
    envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    encrypted: bool = True,
    reset_seed: int | None = None,
    on_round: Callable[[Point], None] | None = None,
    provider: Provider | None = None,
    key: ReplayKey | StrPath | None = None,
    reconnect: float = DEFAULT_RECONNECT,
) -> QResult:
    """Learn a linear head on fixed random features, from a replay that the provider cannot read.

    Args:
        env: An env's id, a function that makes the env, or the one env that there is.
        options: The settings.
        out: A folder for the policy, the learning curve, the key and a checkpoint. If it holds a checkpoint,
            training goes on from there.
        envs: The most copies of the env to validate on side by side. Training takes one.
        env_kwargs: Keywords for the env.
        encrypted: False runs the same training in the clear, to compare or to tune quickly.
        reset_seed: Makes the owner's episodes repeatable, for experiments: a provider that guesses it can
            replay them. By default they are secret, or in the clear they follow the seed of ``options``.
        on_round: Called with each new point of the learning curve.
        provider: A ``ReplayService``, or a function that connects to one, such as
            ``lambda: remote.connect(url)``. By default one runs in this process.
        key: A ``ReplayKey`` or its file. By default a new one, which is kept in ``out``.
        reconnect: Seconds to go on trying after the connection is lost.
    """
    start = time.perf_counter()
    options = options or QOptions()
    if not encrypted and (provider is not None or key is not None):
        raise ValueError("Training in the clear has no provider and no key. Leave them out.")
    if not encrypted and reset_seed is None:
        reset_seed = options.seed
    folder = None if out is None else Folder(out)

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(EnvPool(env, as_inputs, envs, env_kwargs))
        count_actions(pool.first)
        units = count_units(pool.first, options.units)
        env_digest = full_digest(pool.first, env_kwargs)
        state = None
        if folder:
            stack.enter_context(folder.claim())
            state = _resume(folder, env_digest, pool.first, units, options.discount, encrypted)
        own_key = _find_key(key, folder, state) if encrypted else None

        resumed_at = state.steps if state else None
        survey_steps = 0
        if state is None:
            state, survey_steps = _begin(pool.first, env_digest, units, options, own_key)
            if folder and own_key and key is None and not folder.key.exists():
                own_key.save(folder.key)
            if folder:
                state.save(folder.checkpoint)

        run = Run(state, pool, options, folder, reset_seed, on_round)
        if not run.is_over:
            if own_key and folder and provider is None:
                provider = stack.enter_context(local_provider(folder.replay))
            with _open_replay(state, options, folder, provider, own_key, reconnect) as replay:
                if replay.chunks < state.chunks:
                    raise ValueError(
                        f"The run in {out} had stored {state.chunks} chunks, and this replay has "
                        f"{replay.chunks}. Use the provider and the folder that it had, or start anew in "
                        "another folder."
                    )
                run.train(replay)
        mean_return = run.finish()

    return QResult(
        policy=state.policy,
        mean_return=mean_return,
        target=run.target,
        reached_target=reaches(mean_return, run.target),
        curve=state.curve,
        steps=state.steps,
        survey_steps=survey_steps,
        evaluation_steps=run.evaluation_steps,
        updates=state.learner.updates,
        seconds=time.perf_counter() - start,
        resumed_at=resumed_at,
        encrypted=encrypted,
        cut_episodes=run.cut_episodes,
    )


def _resume(
    folder: Folder, env_digest: str, env: Env, units: int, discount: float, encrypted: bool
) -> Checkpoint | None:
    """The folder's checkpoint, if it has one. That of another run is refused."""
    if not folder.checkpoint.exists():
        if folder.policy.exists():
            raise folder.foreign_policy()
        return None
    state = Checkpoint.load(folder.checkpoint)
    agrees = {
        "env, keywords or wrappers": state.policy.features.inputs.env_digest == env_digest,
        "action space": space_to_bytes(state.policy.action_space) == space_to_bytes(env.action_space),
        "number of units": len(state.policy.weights) == units,
        "discount": state.discount == discount,
        "mode, encrypted or clear": (state.key is not None) == encrypted,
    }
    for what, is_same in agrees.items():
        if not is_same:
            raise ValueError(
                f"{folder.path} holds a run with another {what}. Repeat it as it was, or pass another folder."
            )
    return state


def _find_key(
    given: ReplayKey | StrPath | None, folder: Folder | None, state: Checkpoint | None
) -> ReplayKey:
    """The key that was given, or else the folder's, or else a new one."""
    if given is not None:
        key = resolve(given, ReplayKey, "Q-learning")
    elif folder and folder.key.exists():
        key = ReplayKey.load(folder.key)
    else:
        key = ReplayKey.generate()
    if state and state.key != key.fingerprint:
        raise WrongKeyError(
            f"The replay is under the key {state.key}, which was not given and is not in its folder. "
            "Pass that key's file, or start anew in another folder."
        )
    return key


def _begin(
    env: Env, env_digest: str, units: int, options: QOptions, key: ReplayKey | None
) -> tuple[Checkpoint, int]:
    """The state of a new run, and the steps that it took to study the env."""
    inputs, habits, survey_steps = study(env, env_digest)
    (seed,) = draw_seeds(1, options.seed, "units")
    learner = Learner.start(units, count_actions(env))
    policy = QPolicy(
        RandomFeatures.draw(inputs, units, seed),
        learner.average,
        owners_space(env),
        env.action_space,
        habits.hold,
    )
    state = Checkpoint(
        key=key.fingerprint if key else None,
        name=secrets.token_hex(16),
        discount=options.discount,
        habits=habits,
        policy=policy,
        standing=Standing(),
        features=policy.features,
        learner=learner,
        curve=[],
    )
    return state, survey_steps


def _open_replay(
    state: Checkpoint,
    options: QOptions,
    folder: Folder | None,
    provider: Provider | None,
    key: ReplayKey | None,
    reconnect: float,
) -> Replay:
    units, actions = state.policy.weights.shape
    (seed,) = draw_seeds(1, options.seed, f"chunks/{state.learner.updates}")
    if key is None:
        chunk_folder = folder.replay / state.name if folder else None
        return ClearReplay(units, actions, chunk_folder, capacity=options.capacity, seed=seed)
    return EncryptedReplay(
        units,
        actions,
        provider,
        key,
        name=state.name,
        capacity=options.capacity,
        seed=seed,
        reconnect=reconnect,
    )
