"""What the learning examples share: the task and its presets, evaluation, the log and the command line.

None of it depends on the algorithm. To add one, extend ``Task`` with its options, write
``train(args, key, monitor)``, and pass both to ``main``, as ``sb3_ppo.py`` does.
"""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TextIO, TypeVar

import gymnasium as gym
import numpy as np
import torch
import tyro
from numpy.typing import NDArray

import gym_encrypt as ge

Array = NDArray[Any]
Policy = Callable[[Array], Array]
TaskT = TypeVar("TaskT", bound="Task")

EMPTY_ROOM = "MiniGrid-Empty-"
EVALUATIONS = 10
# Far from the seeds of training, so that every run is evaluated on the same unseen starts.
EVALUATION_SEED = 1_000_000

# The thesis's settings, by a part of the env's id. The options' defaults are those of the 5x5 and 6x6 rooms.
PRESETS: dict[str, dict[str, Any]] = {
    "8x8": {"steps": 250_000, "learning_rate": 5e-4},
    "16x16": {"steps": 400_000, "learning_rate": 1e-4, "channels": (2, 4, 8), "hidden": (32, 32)},
    "LunarLander": {
        "steps": 500_000,
        "learning_rate": 5e-4,
        "channels": (),
        "hidden": (128, 128, 128),
        "replay_size": 200_000,
        "batch_size": 128,
        "epsilon_decay": 0.99,
        "epsilon_floor": 0.01,
        "gamma": 0.99,
        "target_every": 200,
    },
}


def check_range(flag: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse the ``value`` of ``flag`` unless it lies from ``low`` to ``high``."""
    if low <= value <= high:
        return
    if high == math.inf:
        raise ValueError(f"{flag} must be {low} or more, not {value}.")
    raise ValueError(f"{flag} must be from {low} to {high}, not {value}.")


@dataclass(frozen=True)
class Task:
    """What to learn and for how long, whatever the algorithm."""

    env_id: str = "MiniGrid-Empty-5x5-v0"
    """A Gymnasium id with discrete actions. Give it before --help to see its defaults."""
    cipher: Literal["none", "shuffle", "ecb", "cbc"] = "cbc"
    """Only cbc hides the observation."""
    key_file: str = ""
    """A file from `gym-encrypt keygen`. Without one, the run has a throwaway key."""
    key_bits: Literal[128, 192, 256] = 256
    """The length of the throwaway key."""
    padding: Literal["wall", "pkcs7"] = "wall"
    """How a room is filled up to whole blocks."""
    random_start: bool = False
    """Start anywhere in the room."""
    seed: int = 0
    """Seeds the envs and the agent, but neither the key nor the IVs."""
    steps: int = 200_000
    """Steps of all envs together."""
    num_envs: int = 1
    """Envs stepped together. DQN makes one update for each such step."""
    gamma: float = 0.9
    """The discount."""
    learning_rate: float = 1e-3
    """Adam's step size."""
    eval_episodes: int = 100
    """Greedy episodes at the end."""
    curve_episodes: int = 100
    """Greedy episodes after each earlier tenth of the run."""
    log_file: str = ""
    """A new CSV file for the episodes. Without one, they go to a file under runs/."""

    def __post_init__(self) -> None:
        check_range("--seed", self.seed, 0)
        check_range("--learning-rate", self.learning_rate, 0)
        check_range("--num-envs", self.num_envs, 1)
        check_range("--eval-episodes", self.eval_episodes, 1)
        check_range("--curve-episodes", self.curve_episodes, 1)
        check_range("--steps", self.steps, EVALUATIONS * self.num_envs)
        check_range("--gamma", self.gamma, 0, 1)

    @classmethod
    def preset(cls, env_id: str, **changes: Any) -> Self:
        """The thesis's settings for ``env_id``, with ``changes`` to any of the fields."""
        for part_of_id, settings in PRESETS.items():
            if part_of_id in env_id:
                return cls(env_id, **(cls.known_settings(settings) | changes))
        return cls(env_id, **changes)

    @classmethod
    def known_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Those of ``settings`` that this algorithm has. PPO has no replay size, for example."""
        names = {field.name for field in dataclasses.fields(cls)}
        return {name: value for name, value in settings.items() if name in names}

    def env_options(self, key: ge.Key) -> dict[str, Any]:
        """The keywords of ``ge.make`` and ``ge.make_vec``."""
        return {
            "cipher": self.cipher,
            "key": key,
            "padding": self.padding,
            "random_start": self.random_start,
            # A room stays a picture, and CBC's IV does not reach the network.
            "keep_shape": True,
            "output": "bytes",
        }


def evaluate(policy: Policy, envs: Sequence[gym.Env[Any, Any]], stop_loops: bool) -> float:
    """The mean return of one episode in each env.

    Args:
        policy: From a batch of observations to their actions.
        envs: They are played side by side, from the same starts on every call.
        stop_loops: End an episode when an observation repeats. In an empty room a deterministic policy is
            then in a loop, which earns nothing.
    """
    # The latest observation of each env whose episode goes on, by the env's index.
    playing = {}
    for index, env in enumerate(envs):
        playing[index], _ = env.reset(seed=EVALUATION_SEED + index)
    seen: list[set[bytes]] = [set() for _ in envs]
    total_reward = 0.0
    while playing:
        actions = policy(np.array(list(playing.values())))
        for index, action in zip(list(playing), actions.tolist(), strict=True):
            if stop_loops:
                seen[index].add(playing[index].tobytes())
            observation, reward, terminated, truncated, _ = envs[index].step(action)
            total_reward += float(reward)
            if terminated or truncated or observation.tobytes() in seen[index]:
                del playing[index]
            else:
                playing[index] = observation
    return total_reward / len(envs)


class Monitor:
    """Logs episodes, and after each tenth of a run evaluates the greedy policy.

    Args:
        task: The run's settings.
        key: The key that the agent's envs have.
        log: A file for one CSV row per episode. With one, progress also goes to standard error.

    Attributes:
        episodes: How many training episodes have ended.
        training_returns: The mean return of the episodes that ended in each tenth, or NaN if none did.
        greedy_returns: The greedy return after each tenth.
    """

    def __init__(self, task: Task, key: ge.Key, log: TextIO | None = None) -> None:
        self.episodes = 0
        self.training_returns: list[float] = []
        self.greedy_returns: list[float] = []
        self._task = task
        self._log = log
        self._returns_in_this_tenth: list[float] = []
        self._running_returns = np.zeros(task.num_envs)
        self._running_lengths = np.zeros(task.num_envs, int)
        env_count = max(task.eval_episodes, task.curve_episodes)
        self._evaluation_envs = [ge.make(task.env_id, **task.env_options(key)) for _ in range(env_count)]
        self._write_row("step", "return", "length")

    def record_step(self, step: int, rewards: Array, ended: Array) -> None:
        """Add one step of all envs to their episodes, and record those that ``ended``."""
        self._running_returns += rewards
        self._running_lengths += 1
        for index in ended.nonzero()[0]:
            self.record_episode(step, self._running_returns[index], self._running_lengths[index])
            self._running_returns[index] = 0
            self._running_lengths[index] = 0

    def record_episode(self, step: int, episode_return: float, length: int) -> None:
        """Record a training episode that ended at ``step``."""
        self.episodes += 1
        self._returns_in_this_tenth.append(episode_return)
        self._write_row(step, episode_return, length)

    def evaluate_if_due(self, step: int, policy: Policy) -> None:
        """Evaluate ``policy`` if ``step`` completes another tenth of the run."""
        task = self._task
        tenths_done = min(EVALUATIONS, step * EVALUATIONS // task.steps)
        if len(self.greedy_returns) >= tenths_done:
            return

        episodes = task.eval_episodes if step >= task.steps else task.curve_episodes
        in_empty_room = task.env_id.startswith(EMPTY_ROOM)
        greedy_return = evaluate(policy, self._evaluation_envs[:episodes], stop_loops=in_empty_room)
        self.greedy_returns.append(greedy_return)

        training_return = math.nan
        if self._returns_in_this_tenth:
            training_return = float(np.mean(self._returns_in_this_tenth))
        self.training_returns.append(training_return)
        self._returns_in_this_tenth.clear()

        if self._log:
            self._log.flush()
            print(f"step {step}: training {training_return:.3f}, greedy {greedy_return:.3f}", file=sys.stderr)

    def _write_row(self, *row: object) -> None:
        if self._log:
            csv.writer(self._log).writerow(row)


@contextlib.contextmanager
def one_fast_thread() -> Iterator[None]:
    """These networks are too small to gain from threads, and Adam's tiniest moments slow a CPU down."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def parse_args(
    args_class: type[TaskT], description: str | None = None, argv: Sequence[str] | None = None
) -> TaskT:
    """Read one flag for each field of ``args_class``, from ``argv`` or else from the command line."""

    def given_env_id(env_id: str = "") -> str:
        return env_id

    # The env chooses the other flags' defaults, so it is read first.
    env_id, _ = tyro.cli(given_env_id, args=argv, return_unknown_args=True, add_help=False)
    defaults = dataclasses.replace(args_class.preset(env_id), env_id=tyro.MISSING, cipher=tyro.MISSING)
    return tyro.cli(
        args_class,
        args=argv,
        default=defaults,
        description=description,
        config=(tyro.conf.FlagCreatePairsOff,),
    )


def new_log_path(task: Task) -> Path:
    """Where the run's log goes. Its directory exists, and the file does not."""
    env_name = task.env_id.replace("/", "-")
    path = Path(task.log_file or f"runs/{env_name}_{task.cipher}_{task.seed}_{time.time_ns()}.csv")
    if path.exists():
        raise ValueError(f"{path} exists, and a log is never overwritten. Pass another --log-file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def main(
    args_class: type[TaskT], train: Callable[[TaskT, ge.Key, Monitor], object], description: str | None
) -> None:
    """Read ``args_class`` from the command line, run ``train``, and print the result as JSON."""
    try:
        args = parse_args(args_class, description)
        key = ge.Key.load(args.key_file) if args.key_file else ge.Key.generate(args.key_bits)
        # An env that cannot be made must not leave an empty log behind.
        ge.make(args.env_id, **args.env_options(key)).close()
        log_path = new_log_path(args)
        with log_path.open("x", newline="") as log, one_fast_thread():
            monitor = Monitor(args, key, log)
            train(args, key, monitor)
    except (ValueError, OSError, gym.error.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    result = {"greedy_return": monitor.greedy_returns[-1], "episodes": monitor.episodes, "log": str(log_path)}
    print(json.dumps(result))
