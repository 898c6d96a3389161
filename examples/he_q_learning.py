"""Q-learning on an encrypted replay: the whole learner, to copy and to change.

    python examples/he_q_learning.py --env-id CartPole-v1

The model is a linear head on fixed random features, and the owner holds it. The provider stores the replay as
ciphertext and multiplies it, with no key. That saves the owner no compute: it is a baseline for research.
`gym-encrypt train --method q` is the same learner, with masks, checkpoints and settings that follow the env.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import tyro
from numpy.typing import NDArray

from gym_encrypt import he, remote

Array = NDArray[Any]
Featurise = Callable[[Any], Array]


@dataclass(frozen=True)
class Args:
    """The learner's options."""

    env_id: str = "CartPole-v1"
    """A Gymnasium id with Discrete actions."""
    provider: str | None = None
    """The URL of `gym-encrypt serve --method q`. Without it, the provider runs in this process."""
    seed: int | None = None
    """Repeats a run, for experiments: a provider that guesses it can replay the episodes."""
    steps: int = 10_000
    """Steps of training."""
    units: int = 256
    """Random ReLU units."""
    discount: float = 0.99
    """How much a reward loses for each step that it lies ahead."""
    trace: float = 0.6
    """Lambda: how much a target leans on the rewards that followed, and not on the next Q-value."""
    gap_widening: float = 0.3
    """Advantage learning: the share of its gap to the best action that an action's target loses."""
    epsilon: float = 0.4
    """The chance of a random action, to which it falls from 1 over the first 2,000 steps."""
    chunks_per_round: int = 5
    """New chunks of 63 steps between rounds of updates."""
    updates_per_round: int = 6
    """Updates in a round, each on 32 chunks."""
    value_rate: float = 0.4
    """The step size of what all actions share."""
    advantage_rate: float = 0.2
    """The step size of the differences between actions."""
    ridge: float = 0.003
    """Added to the Gram matrix, so that rare features take small steps."""
    decay: float = 0.001
    """Pulls the differences between actions towards 0."""
    eval_episodes: int = 100
    """Greedy episodes at the end."""


def random_features(env: gym.Env[Any, Any], units: int, rng: np.random.Generator) -> Featurise:
    """ReLU units that each read 1 to 8 of the standardised inputs. They are never trained."""
    standardise = he.FeatureMap.fit(env)
    shape = len(standardise.mean), units
    is_read = rng.random(shape).argsort(axis=0) < rng.integers(1, 9, units)
    weights = rng.standard_normal(shape) * is_read / np.sqrt(is_read.sum(axis=0))
    biases = rng.standard_normal(units)
    # One unit is always on, and serves as the head's bias.
    weights[:, 0] = 0
    biases[0] = 1

    def featurise(observation: Any) -> Array:
        # One input that is far out must not drown the others.
        inputs = np.arcsinh(standardise([observation])[0])
        features: Array = np.maximum(inputs @ weights + biases, 0)
        features /= np.sqrt(np.mean(features**2))
        features[0] = 1
        return features

    return featurise


def td_errors(sample: he.Sample, args: Args) -> Array:
    """Each step's lambda-return less its Q-value at the action taken, and 0 at the other actions."""
    next_values = sample.next_q_values.max(axis=-1)
    discounts = args.discount * ~sample.terminated
    returns = sample.rewards + discounts * next_values
    # Going backwards, each return takes in some of the surprise that the next step brought.
    for step in reversed(range(returns.shape[1] - 1)):
        surprise = sample.valid[:, step + 1] * (returns[:, step + 1] - next_values[:, step])
        returns[:, step] += args.trace * discounts[:, step] * surprise
    is_taken = sample.actions[..., None] == np.arange(sample.q_values.shape[-1])
    gaps = sample.q_values.max(axis=-1, keepdims=True) - sample.q_values
    errors: Array = is_taken * (returns[..., None] - args.gap_widening * gaps - sample.q_values)
    return errors


def update(replay: he.EncryptedReplay, weights: Array, preconditioner: Array, args: Args) -> Array:
    """The weights after one update. The provider does both products, on ciphertext."""
    sample = replay.sample(weights)
    gradient = replay.gradient(sample, td_errors(sample, args)) / sample.valid.size

    advantages = weights - weights.mean(axis=1, keepdims=True)
    direction = preconditioner @ (gradient - args.decay * advantages)
    value_step = args.value_rate * direction.sum(axis=1, keepdims=True)
    advantage_step = args.advantage_rate * (direction - direction.mean(axis=1, keepdims=True))
    new_weights: Array = weights + value_step + advantage_step
    return new_weights


def train(env: gym.Env[Any, Any], featurise: Featurise, args: Args, rng: np.random.Generator) -> Array:
    """Train, and return the running average of the weights, which is steadier than the last."""
    space = env.action_space
    if not isinstance(space, gym.spaces.Discrete) or space.start != 0:
        raise ValueError(
            f"This needs Discrete actions from 0, but {args.env_id} has {space}. Choose another env."
        )
    actions = int(space.n)
    weights = np.zeros((args.units, actions))
    average = np.zeros_like(weights)
    outer_products = np.zeros((args.units, args.units))
    new_rows = []
    learned_at = 0

    provider = functools.partial(remote.connect, args.provider) if args.provider else None
    # The provider sees which chunks are drawn, so those draws must not share the generator of the episodes.
    replay_seed = None if args.seed is None else args.seed + 1
    with he.EncryptedReplay(args.units, actions, provider, seed=replay_seed) as replay:
        observation, _ = env.reset(seed=int(rng.integers(2**63)))
        features = featurise(observation)
        for step in range(1, args.steps + 1):
            # Act.
            action = int(np.argmax(features @ weights))
            if rng.random() < max(args.epsilon, 1 - step / 2000):
                action = int(rng.integers(actions))
            observation, reward, terminated, truncated, _ = env.step(action)

            # Remember.
            next_features = featurise(observation)
            replay.add(features, action, float(reward), next_features, terminated)
            new_rows.append(features)
            features = next_features
            if terminated or truncated:
                features = featurise(env.reset()[0])

            # Learn. A schedule by chunks tells the provider nothing of where episodes end.
            if replay.chunks >= learned_at + args.chunks_per_round:
                learned_at = replay.chunks
                outer_products += np.transpose(new_rows) @ np.array(new_rows)
                new_rows.clear()
                preconditioner = np.linalg.inv(outer_products / step + args.ridge * np.eye(args.units))
                for _ in range(args.updates_per_round):
                    weights = update(replay, weights, preconditioner, args)
                average += 0.3 * (weights - average)
    return average


def greedy_return(env: gym.Env[Any, Any], featurise: Featurise, weights: Array, episodes: int) -> float:
    """The mean return of the policy that always takes the highest Q-value."""
    total = 0.0
    for _ in range(episodes):
        observation, _ = env.reset()
        has_ended = False
        while not has_ended:
            action = int(np.argmax(featurise(observation) @ weights))
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            has_ended = terminated or truncated
    return total / episodes


def main(args: Args) -> float:
    """Train, and return the greedy policy's mean return."""
    rng = np.random.default_rng(args.seed)
    with gym.wrappers.FlattenObservation(gym.make(args.env_id)) as env:
        featurise = random_features(env, args.units, rng)
        weights = train(env, featurise, args, rng)
        mean_return = greedy_return(env, featurise, weights, args.eval_episodes)
    return mean_return


if __name__ == "__main__":
    try:
        print(json.dumps({"mean_return": main(tyro.cli(Args, description=__doc__))}))
    except (ValueError, OSError, gym.error.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
