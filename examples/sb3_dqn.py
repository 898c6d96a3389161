"""Stable-Baselines3's DQN on an encrypted MiniGrid room.

    python examples/sb3_dqn.py                # train, evaluate and save
    python examples/sb3_dqn.py --evaluate     # load the saved model, under the same key

Shuffle and ECB are research baselines and are not secure. Under CBC there is nothing to learn from.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
import tyro
from stable_baselines3 import DQN

import gym_encrypt as ge

# Far from the seeds of training, so that the agent is evaluated on unseen starts.
EVALUATION_SEED = 1_000_000


@dataclass(frozen=True)
class Args:
    """The example's options."""

    env: str = "MiniGrid-Empty-Random-6x6-v0"
    """A Gymnasium id with discrete actions."""
    cipher: Literal["none", "shuffle", "ecb", "cbc"] = "ecb"
    """Only cbc hides the observation."""
    steps: int = 15_000
    """Steps of training."""
    key: Path = Path("runs/sb3_dqn/room.key")
    """The key's file. Training makes it if it is missing."""
    model: Path = Path("runs/sb3_dqn/model.npz")
    """The model's file."""
    evaluate: bool = False
    """Load the model, and do not train."""
    seed: int = 0
    """Seeds the env and the agent, but neither the key nor the IVs."""
    json: bool = False
    """Print the result as JSON, with no progress bar."""


def new_agent(env: gym.Env[Any, Any], seed: int) -> DQN:
    """DQN with the thesis's rate, discount, batch and target period."""
    return DQN(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        gamma=0.9,
        batch_size=64,
        buffer_size=100_000,
        target_update_interval=100,
        exploration_fraction=0.5,
        exploration_final_eps=0.1,
        seed=seed,
        device="cpu",
    )


def save(agent: DQN, path: Path, key: ge.Key, task: str) -> None:
    """Store the weights with the key's fingerprint. Stable-Baselines3's own format would need unpickling."""
    weights = agent.policy.parameters_to_vector()
    with path.open("wb") as file:
        np.savez(file, version=1, weights=weights, fingerprint=key.fingerprint, task=task)


def load(agent: DQN, path: Path, key: ge.Key, task: str) -> None:
    """Load what :func:`save` stored. Under another key every observation would be new to the agent."""
    with np.load(path) as stored:
        if stored.get("version") != 1:
            raise ValueError(f"{path} is no model of this example, or of a later one. Pass another --model.")
        if stored["fingerprint"] != key.fingerprint:
            raise ge.WrongKeyError(
                f"{path} was trained under the key {stored['fingerprint']}, but this key is "
                f"{key.fingerprint}. Pass the first with --key."
            )
        if stored["task"] != task:
            raise ValueError(f"{path} was trained on {stored['task']}. Pass that --env and --cipher.")
        agent.policy.load_from_vector(stored["weights"])


def greedy_return(agent: DQN, env: gym.Env[Any, Any], episodes: int = 100) -> float:
    """The mean return without exploration."""
    total_reward = 0.0
    for episode in range(episodes):
        observation, _ = env.reset(seed=EVALUATION_SEED + episode)
        ended = False
        while not ended:
            action, _ = agent.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total_reward += float(reward)
            ended = terminated or truncated
    return total_reward / episodes


def run(args: Args) -> dict[str, Any]:
    """Train or load the agent, and evaluate it."""
    if not args.evaluate:
        args.key.parent.mkdir(parents=True, exist_ok=True)
        args.model.parent.mkdir(parents=True, exist_ok=True)
        if not args.key.exists():
            ge.Key.generate().save(args.key)
    key = ge.Key.load(args.key)
    task = f"{args.env} with {args.cipher}"
    env = ge.make(args.env, cipher=args.cipher, key=key, output="bits")
    agent = new_agent(env, args.seed)
    if args.evaluate:
        load(agent, args.model, key, task)
    else:
        agent.learn(args.steps, progress_bar=not args.json)
        save(agent, args.model, key, task)
    return {
        "greedy_return": round(greedy_return(agent, env), 4),
        "model": str(args.model),
        "key": str(args.key),
    }


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__, config=(tyro.conf.FlagCreatePairsOff,))
    torch.set_num_threads(1)
    try:
        result = run(args)
    except (ValueError, OSError, gym.error.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    if args.json:
        print(json.dumps(result))
    else:
        for name, value in result.items():
            print(f"{name}: {value}")


if __name__ == "__main__":
    main()
