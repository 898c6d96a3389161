"""Steps per second of the example DQN, and of Stable-Baselines3's DQN on the stock pipeline.

    python benchmarks/dqn_speed.py --room 8x8 --num-envs 1 --steps 1000 --repeats 3

Both have the thesis's network for the room, its batch, target period and rate, one update for each step of
the envs, AES-ECB, epsilon 0.1 and one CPU thread. A time covers making the agent and training
it, without evaluation. Stable-Baselines3 also runs on ``ge.make``, which shows how the gain divides.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import torch
import tyro
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import gym_encrypt as ge
from gym_encrypt.benchmark.stock import stock_room

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import cleanrl_dqn as dqn
import experiment

Train = Callable[[dqn.Args, ge.Key], nn.Module]


class StockConvolutions(BaseFeaturesExtractor):
    """The thesis's convolutions as ``nn.Conv2d``, on flat floats."""

    def __init__(self, space: gym.Space[Any], shape: tuple[int, ...], channels: tuple[int, ...]) -> None:
        layers = nn.Sequential(nn.Unflatten(1, (1, *shape)))
        in_channels = 1
        for out_channels in channels:
            layers.append(nn.Conv2d(in_channels, out_channels, 2))
            layers.append(nn.ReLU())
            in_channels = out_channels
        layers.append(nn.Flatten())
        blank_picture = torch.zeros(1, shape[0] * shape[1])
        super().__init__(space, features_dim=layers(blank_picture).shape[1])
        self.layers = layers

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.layers(observations)
        return features


class NoEvaluation(experiment.Monitor):
    """Leaves evaluation out of the time."""

    def evaluate_if_due(self, step: int, policy: experiment.Policy) -> None:
        pass


def train_example(args: dqn.Args, key: ge.Key) -> nn.Module:
    monitor = NoEvaluation(args, key)
    # As if an episode had ended, so that epsilon is at its floor from the start.
    monitor.episodes = 1
    return dqn.train(args, key, monitor)


def train_stable_baselines(
    args: dqn.Args, key: ge.Key, make_env: Callable[[], gym.Env[Any, Any]]
) -> nn.Module:
    shape = ge.make(args.env_id, **args.env_options(key)).observation_space.shape
    model = DQN(
        "MlpPolicy",
        make_vec_env(make_env, args.num_envs),
        args.learning_rate,
        buffer_size=args.replay_size,
        # It starts after this step, and the example at it.
        learning_starts=args.batch_size - 1,
        batch_size=args.batch_size,
        gamma=args.gamma,
        train_freq=1,
        target_update_interval=args.target_every * args.num_envs,
        exploration_initial_eps=args.epsilon_floor,
        exploration_final_eps=args.epsilon_floor,
        policy_kwargs={
            "features_extractor_class": StockConvolutions,
            "features_extractor_kwargs": {"shape": shape, "channels": args.channels},
            "net_arch": list(args.hidden),
        },
        seed=args.seed,
        device="cpu",
    )
    model.learn(args.steps)
    return model.q_net


def time_run(train: Train, args: dqn.Args, key: ge.Key) -> tuple[int, dict[str, int]]:
    """The steps per second of one run, and the counts that show how much work it did."""
    updates = 0

    def count_update(*_: object) -> None:
        nonlocal updates
        updates += 1

    with register_optimizer_step_post_hook(count_update):
        start = time.perf_counter()
        network = train(args, key)
        seconds = time.perf_counter() - start
    weights = sum(parameter.numel() for parameter in network.parameters())
    return round(args.steps / seconds), {"updates": updates, "weights": weights}


def measure(
    room: Literal["5x5", "6x6", "8x8", "16x16"] = "8x8",
    num_envs: int = 1,
    steps: int = 1000,
    repeats: int = 3,
) -> dict[str, dict[str, Any]]:
    """The median speed of each contender, with the counts that show the work to be equal.

    Args:
        room: The size of the empty room.
        num_envs: Envs stepped together.
        steps: Steps of all envs together, in each run.
        repeats: Runs of each contender.
    """
    env_id = f"{experiment.EMPTY_ROOM}{room}-v0"
    key = ge.Key.generate()
    args = dqn.Args.preset(
        env_id,
        cipher="ecb",
        steps=steps,
        num_envs=num_envs,
        eval_episodes=1,
        curve_episodes=1,
        epsilon_decay=0,
        device="cpu",
    )
    make_stock_env = functools.partial(stock_room, env_id, "ecb", key)
    make_our_env = functools.partial(ge.make, env_id, cipher="ecb", key=key)
    contenders: dict[str, Train] = {
        "example": train_example,
        "sb3_stock": functools.partial(train_stable_baselines, make_env=make_stock_env),
        "sb3_make": functools.partial(train_stable_baselines, make_env=make_our_env),
    }
    warm_up = dataclasses.replace(args, steps=2 * args.batch_size + 10 * num_envs)
    report: dict[str, dict[str, Any]] = {name: {"runs": []} for name in contenders}
    with experiment.one_fast_thread():
        for train in contenders.values():
            train(warm_up, key)
        # The contenders take turns, so that a busy spell of the machine slows them alike.
        for _ in range(repeats):
            for name, train in contenders.items():
                speed, work = time_run(train, args, key)
                row = report[name]
                row["runs"].append(speed)
                row["steps_per_second"] = statistics.median(row["runs"])
                row.update(work)
    return report


if __name__ == "__main__":
    print(json.dumps(tyro.cli(measure, description=__doc__)))
