"""DQN on encrypted observations, with the networks and settings of A. Jesu's thesis (Bologna, 2021).

    python examples/cleanrl_dqn.py --env-id MiniGrid-Empty-6x6-v0 --cipher ecb --random-start --steps 20000

The env chooses the preset, and each flag overrides one setting. Episodes go to a CSV file. Progress goes to
standard error, and the result to standard output as JSON. Shuffle and ECB are not secure.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import experiment
import gymnasium as gym
import numpy as np
import torch
from experiment import Array, check_range
from fast_convolutions import Convolutions
from torch import Tensor, nn
from torch.nn import functional

import gym_encrypt as ge


@dataclass(frozen=True)
class Args(experiment.Task):
    """DQN's options. ``Task`` adds the env, the cipher, the steps, the discount and the learning rate."""

    channels: tuple[int, ...] = (4, 8)
    """Outputs of each 2x2 convolution, if the observation is a picture."""
    hidden: tuple[int, ...] = (32,)
    """Units of each dense layer."""
    inputs: Literal["bytes", "centred", "standard", "bits"] = "bytes"
    """bytes divides by 255. The rest subtract the mean of the first steps, and standard also scales."""
    replay_size: int = 150_000
    """Transitions kept."""
    batch_size: int = 64
    """Transitions in an update."""
    learning_starts: int = 0
    """Random steps before the first update, which also waits for a whole batch."""
    epsilon_decay: float = 0.995
    """Epsilon starts at 1, and is multiplied by this after each episode."""
    epsilon_floor: float = 0.1
    """The least epsilon."""
    target_every: int = 100
    """Updates between copies to the target network."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes a GPU if there is one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for outputs in self.channels:
            check_range("--channels", outputs, 1)
        for units in self.hidden:
            check_range("--hidden", units, 1)
        check_range("--batch-size", self.batch_size, 1)
        check_range("--target-every", self.target_every, 1)
        check_range("--replay-size", self.replay_size, max(self.batch_size, self.num_envs))
        check_range("--learning-starts", self.learning_starts, 0, self.steps - 1)
        check_range("--epsilon-decay", self.epsilon_decay, 0, 1)
        check_range("--epsilon-floor", self.epsilon_floor, 0, 1)
        if self.device == "cuda" and not torch.cuda.is_available():
            raise ValueError("--device cuda needs a GPU, and PyTorch finds none. Leave it out.")


class QNetwork(nn.Module):
    """From a batch of observations, as bytes of this ``shape``, to one score for each action."""

    offset: Tensor
    scale: Tensor
    bit_masks: Tensor

    def __init__(
        self, args: Args, shape: Sequence[int], outputs: int, dense_layer: type[nn.Linear] = nn.Linear
    ) -> None:
        super().__init__()
        self.inputs = args.inputs
        width = math.prod(shape)
        if args.inputs == "bits":
            width *= 8
        self.register_buffer("offset", torch.zeros(width))
        self.register_buffer("scale", torch.full((width,), 1 / 255))
        self.register_buffer("bit_masks", 128 >> torch.arange(8, dtype=torch.uint8), persistent=False)

        self.layers = nn.Sequential()
        if args.channels and len(shape) == 2:
            rows = shape[0]
            convolutions = Convolutions((rows, width // rows), args.channels)
            self.layers.append(convolutions)
            width = convolutions.out_features
        for units in args.hidden:
            self.layers.append(dense_layer(width, units))
            self.layers.append(nn.ReLU(inplace=True))
            width = units
        self.layers.append(dense_layer(width, outputs))

    def forward(self, observations: Tensor) -> Tensor:
        scaled = torch.addcmul(self.offset, self.to_floats(observations), self.scale)
        scores: Tensor = self.layers(scaled)
        return scores

    def to_floats(self, observations: Tensor) -> Tensor:
        """A flat row for each observation, with one number for each byte or bit."""
        if self.inputs == "bits":
            observations = (observations.unsqueeze(-1) & self.bit_masks).clamp_(max=1)
        return observations.flatten(1).float()

    def calibrate(self, observations: Tensor) -> None:
        """Fix the offset and scale of the inputs from a sample of ciphertexts."""
        if self.inputs == "bytes":
            return
        deviation, mean = torch.std_mean(self.to_floats(observations), dim=0)
        if self.inputs == "bits":
            self.scale.fill_(1)
        elif self.inputs == "centred":
            self.scale.fill_(1 / 64)
        else:
            # A byte that never changed in the sample is scaled as a centred one.
            self.scale.copy_(1 / torch.where(deviation > 0, deviation, 64))
        self.offset.copy_(-mean * self.scale)

    def greedy_actions(self, observations: Array) -> Array:
        """The action with the highest score, for each observation."""
        with torch.inference_mode():
            scores = self(torch.from_numpy(observations).to(self.scale.device))
        actions: Array = scores.cpu().numpy().argmax(1)
        return actions


class Batch(NamedTuple):
    """Transitions. A discount is gamma, or 0 where the episode terminated."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    discounts: Tensor


class ReplayBuffer:
    """The latest ``size`` transitions, with observations as the bytes that arrived."""

    def __init__(self, size: int, shape: Sequence[int], device: torch.device) -> None:
        self.size = size
        self.device = device
        self.added = 0
        self.observations = np.zeros((size, *shape), np.uint8)
        self.actions = np.zeros(size, np.int64)
        self.rewards = np.zeros(size, np.float32)
        self.next_observations = np.zeros((size, *shape), np.uint8)
        self.discounts = np.zeros(size, np.float32)

    def __len__(self) -> int:
        return min(self.added, self.size)

    def add(
        self, observations: Array, actions: Array, rewards: Array, next_observations: Array, discounts: Array
    ) -> Array:
        """Store one transition of each env, and return the rows that they took."""
        rows = np.arange(self.added, self.added + len(actions)) % self.size
        self.observations[rows] = observations
        self.actions[rows] = actions
        self.rewards[rows] = rewards
        self.next_observations[rows] = next_observations
        self.discounts[rows] = discounts
        self.added += len(rows)
        return rows

    def take(self, rows: Array) -> Batch:
        """The transitions in these rows."""
        columns: list[Array] = [
            self.observations,
            self.actions,
            self.rewards,
            self.next_observations,
            self.discounts,
        ]
        tensors = [torch.from_numpy(column.take(rows, axis=0)).to(self.device) for column in columns]
        return Batch(*tensors)


def choose_device(args: Args) -> torch.device:
    if args.device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("cpu")


def make_envs(args: Args, key: ge.Key) -> tuple[gym.vector.VectorEnv[Any, Any, Any], int]:
    """The encrypted envs, and how many actions each has. The key goes to them, and never to the agent."""
    same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    envs = ge.make_vec(args.env_id, args.num_envs, vector_kwargs=same_step, **args.env_options(key))
    space = envs.single_action_space
    if not isinstance(space, gym.spaces.Discrete):
        envs.close()
        raise ValueError(f"DQN needs discrete actions, but {args.env_id} has {space}. Choose another env.")
    return envs, int(space.n)


def epsilon_greedy(
    q_network: QNetwork, observations: Array, action_count: int, epsilon: float, rng: np.random.Generator
) -> Array:
    """For each observation, a random action with the chance ``epsilon``, and else the greedy one."""
    explores = rng.random(len(observations)) < epsilon
    random_actions = (rng.random(len(observations)) * action_count).astype(np.int64)
    if explores.all():
        return random_actions
    return np.where(explores, random_actions, q_network.greedy_actions(observations))


def before_reset(next_observations: Array, ended: Array, info: dict[str, Any]) -> Array:
    """Where each action led. An env whose episode ended has already returned the start of its next one."""
    outcomes = next_observations.copy()
    for index in ended.nonzero()[0]:
        outcomes[index] = info["final_obs"][index]
    return outcomes


def train(args: Args, key: ge.Key, monitor: experiment.Monitor) -> QNetwork:
    """Train DQN with a target network, uniform replay, Adam and a squared error, and return its network."""
    torch.manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    device = choose_device(args)

    envs, action_count = make_envs(args, key)
    observations, _ = envs.reset(seed=args.seed * args.num_envs)
    shape = observations.shape[1:]

    q_network = QNetwork(args, shape, action_count).to(device)
    target_network = copy.deepcopy(q_network).requires_grad_(False)
    optimizer = torch.optim.Adam(q_network.parameters(), args.learning_rate, fused=True)
    replay = ReplayBuffer(args.replay_size, shape, device)
    updates = 0

    for step in range(args.num_envs, args.steps + args.num_envs, args.num_envs):
        # Act, at random until the first update.
        epsilon = 1.0
        if updates > 0:
            epsilon = max(args.epsilon_floor, args.epsilon_decay**monitor.episodes)
        actions = epsilon_greedy(q_network, observations, action_count, epsilon, rng)
        next_observations, rewards, terminated, truncated, info = envs.step(actions)
        ended = terminated | truncated
        monitor.record_step(step, rewards, ended)

        # Remember. A time limit is no part of the state, so only termination ends the bootstrap.
        discounts = args.gamma * ~terminated
        outcomes = before_reset(next_observations, ended, info)
        replay.add(observations, actions, rewards, outcomes, discounts)
        observations = next_observations

        # Learn.
        if step >= max(args.batch_size, args.learning_starts):
            if updates == 0:
                first_observations = replay.take(np.arange(len(replay))).observations
                q_network.calibrate(first_observations)
                target_network.calibrate(first_observations)

            batch = replay.take(rng.integers(len(replay), size=args.batch_size))
            with torch.no_grad():
                next_values = target_network(batch.next_observations).amax(1)
                # reward + discount * next value
                targets = torch.addcmul(batch.rewards, batch.discounts, next_values)
            scores = q_network(batch.observations)
            chosen_scores = scores.gather(1, batch.actions.unsqueeze(1)).squeeze(1)
            loss = functional.mse_loss(chosen_scores, targets)

            q_network.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            updates += 1
            if updates % args.target_every == 0:
                target_network.load_state_dict(q_network.state_dict())

        monitor.evaluate_if_due(step, q_network.greedy_actions)

    envs.close()
    return q_network


if __name__ == "__main__":
    experiment.main(Args, train, __doc__)
