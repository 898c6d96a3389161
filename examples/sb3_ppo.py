"""Stable-Baselines3's PPO on encrypted observations, logged and evaluated as the example DQN is.

    python examples/sb3_ppo.py --env-id MiniGrid-Empty-6x6-v0 --cipher ecb --random-start --steps 20000

The policy is Stable-Baselines3's default, two layers of 64 units, on the CPU. Shuffle and ECB are not secure.
"""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass
from typing import Any

import experiment
from experiment import Array, check_range
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor

import gym_encrypt as ge


@dataclass(frozen=True)
class Args(experiment.Task):
    """PPO's options."""

    num_envs: int = 8
    """Envs stepped together."""
    rollout: int = 64
    """Steps of each env between updates."""
    epochs: int = 8
    """Passes over each rollout, in four batches."""
    entropy: float = 0.01
    """The weight of the entropy bonus."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--rollout", self.rollout, 8)
        check_range("--epochs", self.epochs, 1)
        check_range("--entropy", self.entropy, 0)


class SignedBytes(FlattenExtractor):
    """Bytes to [-1, 1]. Stable-Baselines3 scales only pictures with channels, and raw bytes learn badly."""

    def forward(self, observations: Tensor) -> Tensor:
        return super().forward(observations) / 127.5 - 1


def train(args: Args, key: ge.Key, monitor: experiment.Monitor) -> PPO:
    """Train PPO, and return it."""
    # Every env gets the one key that was made outside this factory.
    make_env = functools.partial(ge.make, args.env_id, **args.env_options(key))
    with contextlib.closing(make_vec_env(make_env, args.num_envs)) as envs:
        model = PPO(
            "MlpPolicy",
            envs,
            args.learning_rate,
            n_steps=args.rollout,
            batch_size=math.ceil(args.rollout * args.num_envs / 4),
            n_epochs=args.epochs,
            gamma=args.gamma,
            ent_coef=args.entropy,
            policy_kwargs={
                "features_extractor_class": SignedBytes,
                "optimizer_kwargs": {"fused": True, "eps": 1e-5},
            },
            seed=args.seed * args.num_envs,
            device="cpu",
        )

        def greedy_actions(observations: Array) -> Array:
            actions, _ = model.predict(observations, deterministic=True)
            return actions

        def after_step(rollout_locals: dict[str, Any], _globals: dict[str, Any]) -> bool:
            """Tell the monitor of the step, and return whether to go on."""
            step = model.num_timesteps
            for info in rollout_locals["infos"]:
                if "episode" in info:
                    monitor.record_episode(step, info["episode"]["r"], info["episode"]["l"])
            monitor.evaluate_if_due(step, greedy_actions)
            return step < args.steps

        return model.learn(args.steps, after_step)


if __name__ == "__main__":
    experiment.main(Args, train, __doc__)
