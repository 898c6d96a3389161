"""Train PPO and a CNN DQN as usual, export them, and serve them to an owner in another process.

    python examples/serve_your_agent.py

The provider never sees an observation, and the owner never sees a weight or a score.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
import tyro
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import gym_encrypt as ge
from gym_encrypt import he, remote


@dataclass
class Args:
    out: Path = Path("runs/served")
    """The folder for the exported policies."""
    steps: int = 25_000
    """How long each agent trains."""
    episodes: int = 10
    """How many episodes the owner plays with each."""
    seed: int = 0
    """The seed of training."""


def cart_pole() -> gym.Env[Any, Any]:
    return gym.make("CartPole-v1")


def room() -> gym.Env[Any, Any]:
    """The picture of a room with a random start, with one pixel for each tile."""
    return ge.make("MiniGrid-Empty-Random-6x6-v0", cipher="none", keep_shape=True)


class RoomCNN(BaseFeaturesExtractor):
    """Two small convolutions, as the stock CNN needs pictures of 36 by 36."""

    def __init__(self, space: gym.spaces.Box) -> None:
        rows, columns = space.shape
        super().__init__(space, 16 * (rows - 2) * (columns - 2))
        self.layers = nn.Sequential(
            nn.Conv2d(1, 8, 2), nn.ReLU(), nn.Conv2d(8, 16, 2), nn.ReLU(), nn.Flatten()
        )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.layers(pictures[:, None])


def train_ppo(args: Args) -> PPO:
    envs = make_vec_env(cart_pole, 8, seed=args.seed)
    model = PPO(
        "MlpPolicy", envs, 1e-3, n_steps=32, batch_size=256, n_epochs=20, gae_lambda=0.8, seed=args.seed
    )
    return model.learn(args.steps)


def train_dqn(args: Args) -> DQN:
    network = {"features_extractor_class": RoomCNN, "net_arch": [32]}
    settings = {"gamma": 0.9, "batch_size": 64, "target_update_interval": 100, "exploration_fraction": 0.5}
    model = DQN("CnnPolicy", room(), 1e-3, args.steps, policy_kwargs=network, seed=args.seed, **settings)
    return model.learn(args.steps)


def play_as_owner(url: str, env_name: str, episodes: int) -> float:
    """The owner's process gets the env from this file, and has no model."""
    command = [sys.executable, "-m", "gym_encrypt", "connect", url, f"{Path(__file__).stem}:{env_name}"]
    command += ["--episodes", str(episodes), "--json"]
    result = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    return float(result["mean_return"])


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    for make_env, train in (cart_pole, train_ppo), (room, train_dqn):
        name = make_env.__name__
        model = train(args)
        model.save(args.out / f"{name}.zip")
        policy = he.export(model, make_env())
        policy.save(args.out / f"{name}.bin")
        with remote.PolicyServer(policy, port=0) as server:
            served_return = play_as_owner(server.url, name, args.episodes)
        own_return, _ = evaluate_policy(model, Monitor(make_env()), args.episodes)
        returns = {"own_return": float(own_return), "served_return": served_return}
        print(json.dumps({"env": name, **returns, "equal_actions": policy.report.equal_actions}))


if __name__ == "__main__":
    main()
