"""The example DQN with extensions, each behind a flag.

    python examples/dqn_extensions.py --env-id MiniGrid-Empty-6x6-v0 --cipher ecb --random-start \\
        --steps 10000 --double --dueling

The first seven are the set compared in D. Han's dissertation (University of Oklahoma, 2024); the rest help in
LunarLander. With no such flag this is ``cleanrl_dqn.py``, whose options and output it shares. Shuffle and ECB
are not secure.
"""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import cleanrl_dqn as dqn
import experiment
import numpy as np
import torch
from experiment import Array, check_range
from torch import Tensor, nn
from torch.nn import functional

import gym_encrypt as ge

PRIORITY_EXPONENT = 0.6
FIRST_CORRECTION = 0.4
LEAST_ERROR = 1e-3
FIRST_NOISE = 0.5
# The window of recent experience shrinks over each cycle of updates, to WINDOW_DECAY ** 1000 of the replay.
WINDOW_DECAY = 0.996
WINDOW_CYCLE = 100
LEAST_WINDOW = 2500


@dataclass(frozen=True)
class Args(dqn.Args):
    """The extensions' options."""

    double: bool = False
    """The Q-network picks the next action, and the target network scores it."""
    dueling: bool = False
    """Learn the state's value and the actions' advantages apart."""
    prioritised: bool = False
    """Replay large errors more often."""
    recent: bool = False
    """Emphasise recent experience: replay from a window that shrinks."""
    noisy: bool = False
    """Explore through learned noise on the weights, in place of epsilon."""
    soft_target: bool = False
    """Move the target network 1/target-every of the way in every update."""
    linear_epsilon: bool = False
    """Lower epsilon linearly with the steps, not by episode."""
    anneal_rate: bool = False
    """Lower the learning rate linearly to 0, so that the policy settles."""
    huber: float = 0
    """Use the Huber loss, in which errors above this count linearly."""
    n_step: int = 1
    """Sum this many rewards before bootstrapping."""
    exploration: float = 0.5
    """The share of the run in which linear epsilon reaches its floor."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--exploration", self.exploration, 0, 1)
        check_range("--n-step", self.n_step, 1)
        check_range("--huber", self.huber, 0)
        if self.noisy and self.linear_epsilon:
            raise ValueError(
                "--noisy explores without epsilon, so --linear-epsilon would do nothing. Drop one."
            )


class NoisyLinear(nn.Linear):
    """A dense layer with learned, factorised Gaussian noise, which is off in evaluation mode."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        deviation = FIRST_NOISE / math.sqrt(inputs)
        self.weight_noise = nn.Parameter(torch.full((outputs, inputs), deviation))
        self.bias_noise = nn.Parameter(torch.full((outputs,), deviation))

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return super().forward(features)
        normal = torch.randn(self.in_features + self.out_features, device=features.device)
        signed_roots = normal.abs().sqrt_().copysign_(normal)
        input_noise, output_noise = signed_roots.tensor_split([self.in_features])
        weight = torch.addcmul(self.weight, self.weight_noise, torch.outer(output_noise, input_noise))
        bias = torch.addcmul(self.bias, self.bias_noise, output_noise)
        return functional.linear(features, weight, bias)


class Dueling(nn.Module):
    """From a value and one advantage for each action to the scores: value + advantage - mean advantage."""

    to_scores: Tensor

    def __init__(self, action_count: int) -> None:
        super().__init__()
        add_value = torch.ones(1, action_count)
        centre_advantages = torch.eye(action_count) - 1 / action_count
        self.register_buffer("to_scores", torch.cat([add_value, centre_advantages]))

    def forward(self, value_and_advantages: Tensor) -> Tensor:
        return value_and_advantages @ self.to_scores


class Priorities:
    """Draws rows of a replay of this ``size`` in proportion to their priorities.

    It is a sum tree of two levels, as NumPy is faster at one wide level than at many narrow ones.

    Attributes:
        values: The priority of each row.
        highest: The highest priority so far, which new rows get.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._block_size = math.isqrt(size // 64) + 1
        block_count = math.ceil(size / self._block_size)
        self._blocks = np.zeros((block_count, self._block_size))
        self._block_sums = np.zeros(block_count)
        self.values = self._blocks.reshape(-1)
        self.highest = 1.0

    def set(self, rows: Array, priorities: Array | float) -> None:
        self.values[rows] = priorities
        blocks = rows // self._block_size
        self._block_sums[blocks] = self._blocks[blocks].sum(1)
        self.highest = max(self.highest, float(self.values[rows].max()))

    def draw(self, uniform: Array, first: int, count: int) -> Array:
        """One row for each number in [0, 1), out of the ``count`` from ``first`` on, which may wrap round."""
        block_starts = np.concatenate([[0], self._block_sums.cumsum()])
        total = block_starts[-1]

        def sum_before(row: int) -> float:
            laps, row = divmod(row, self._size)
            block, column = divmod(row, self._block_size)
            return float(laps * total + block_starts[block] + self._blocks[block, :column].sum())

        # Lay the priorities end to end, pick points on that line, and find the block and then the row.
        low = sum_before(first)
        high = sum_before(first + count)
        points = (low + uniform * (high - low)) % total
        blocks = block_starts.searchsorted(points, "right") - 1
        row_ends = self._blocks[blocks].cumsum(1)
        # Rounding must not carry a draw past the block's last stored row.
        last_points = np.nextafter(row_ends[:, -1], 0)
        points_in_block = np.minimum(points - block_starts[blocks], last_points)
        columns = (row_ends <= points_in_block[:, None]).sum(1)
        rows: Array = blocks * self._block_size + columns
        return rows


class NStepReplayBuffer(dqn.ReplayBuffer):
    """Joins each transition with the next ones of its env, up to ``args.n_step`` in all."""

    def __init__(self, args: Args, shape: Sequence[int], device: torch.device) -> None:
        super().__init__(args.replay_size, shape, device)
        self._num_envs = args.num_envs
        self._n_step = args.n_step

    def take(self, rows: Array) -> dqn.Batch:
        # chain[k, i] is the row that the env of rows[i] filled k steps later.
        rows_ahead = self._num_envs * np.arange(self._n_step)[:, None]
        chain = (rows + rows_ahead) % self.size

        # A chain stops at the newest row, and at a truncation, after which the next row starts elsewhere.
        newer_rows = (self.added - 1 - rows) % self.size
        joined = rows_ahead <= newer_rows
        equal_bytes = self.next_observations.take(chain[:-1], 0) == self.observations.take(chain[1:], 0)
        joined[1:] &= equal_bytes.reshape(self._n_step - 1, len(rows), -1).all(2)
        joined = np.logical_and.accumulate(joined)

        # A termination needs no check, as its discount of 0 cancels all that follows.
        discounts = np.where(joined, self.discounts[chain], 1).cumprod(0)
        later_rewards = discounts[:-1] * self.rewards[chain[1:]] * joined[1:]
        rewards = self.rewards[rows] + later_rewards.sum(0)
        steps_joined = joined.sum(0) - 1
        last_rows = (rows + self._num_envs * steps_joined) % self.size

        columns = [
            self.observations[rows],
            self.actions[rows],
            rewards,
            self.next_observations[last_rows],
            discounts[-1],
        ]
        tensors = [torch.from_numpy(column).to(self.device) for column in columns]
        return dqn.Batch(*tensors)


def make_network(args: Args, shape: Sequence[int], action_count: int) -> dqn.QNetwork:
    dense_layer = NoisyLinear if args.noisy else nn.Linear
    if not args.dueling:
        return dqn.QNetwork(args, shape, action_count, dense_layer)
    # The extra output is the state's value.
    network = dqn.QNetwork(args, shape, action_count + 1, dense_layer)
    network.layers.append(Dueling(action_count))
    return network


class Agent:
    """The steps of ``cleanrl_dqn.train`` as methods. Each departs from plain DQN only under its flag."""

    def __init__(self, args: Args, shape: Sequence[int], action_count: int) -> None:
        torch.manual_seed(args.seed)
        self.args = args
        self.action_count = action_count
        self.rng = np.random.default_rng(args.seed)
        self.updates = 0

        device = dqn.choose_device(args)
        self.q_network = make_network(args, shape, action_count).to(device)
        self.target_network = copy.deepcopy(self.q_network).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.q_network.parameters(), args.learning_rate, fused=True)
        # Listed once, as a soft target walks through them in every update.
        self._weight_pairs = list(
            zip(self.target_network.parameters(), self.q_network.parameters(), strict=True)
        )

        self.replay: dqn.ReplayBuffer
        if args.n_step > 1:
            self.replay = NStepReplayBuffer(args, shape, device)
        else:
            self.replay = dqn.ReplayBuffer(args.replay_size, shape, device)
        self.priorities = Priorities(args.replay_size)

    @property
    def progress(self) -> float:
        """The share of the run that is over."""
        return min(1, self.replay.added / self.args.steps)

    def epsilon(self, episodes: int) -> float:
        args = self.args
        if args.noisy:
            return 0
        if not args.linear_epsilon:
            return max(args.epsilon_floor, args.epsilon_decay**episodes)
        share_of_fall = 1.0
        if self.progress < args.exploration:
            share_of_fall = self.progress / args.exploration
        return 1 - share_of_fall * (1 - args.epsilon_floor)

    def act(self, observations: Array, episodes: int) -> Array:
        """Actions for training, after ``episodes`` have ended. They are random until the first update."""
        epsilon = self.epsilon(episodes) if self.updates else 1
        return dqn.epsilon_greedy(self.q_network, observations, self.action_count, epsilon, self.rng)

    def evaluation_policy(self, observations: Array) -> Array:
        """Greedy actions, with no noise on the weights."""
        if not self.args.noisy:
            return self.q_network.greedy_actions(observations)
        self.q_network.eval()
        actions = self.q_network.greedy_actions(observations)
        self.q_network.train()
        return actions

    def remember(
        self, observations: Array, actions: Array, rewards: Array, next_observations: Array, discounts: Array
    ) -> None:
        rows = self.replay.add(observations, actions, rewards, next_observations, discounts)
        if self.args.prioritised:
            self.priorities.set(rows, self.priorities.highest)

    def next_values(self, batch: dqn.Batch) -> Tensor:
        if not self.args.double:
            values: Tensor = self.target_network(batch.next_observations).amax(1)
            return values
        best_actions = self.q_network(batch.next_observations).argmax(1, keepdim=True)
        scores: Tensor = self.target_network(batch.next_observations)
        return scores.gather(1, best_actions).squeeze(1)

    def predict(self, rows: Array) -> tuple[Tensor, Tensor]:
        """The scores of the actions in these rows of the replay, and what they should be."""
        batch = self.replay.take(rows)
        with torch.no_grad():
            targets = torch.addcmul(batch.rewards, batch.discounts, self.next_values(batch))
        scores = self.q_network(batch.observations)
        chosen_scores = scores.gather(1, batch.actions.unsqueeze(1)).squeeze(1)
        return chosen_scores, targets

    def window(self) -> tuple[int, int]:
        """The first row that this update may draw, and how many rows from there on."""
        count = len(self.replay)
        if self.args.recent:
            exponent = 1000 * (self.updates % WINDOW_CYCLE) / WINDOW_CYCLE
            shrunk = int(count * WINDOW_DECAY**exponent)
            count = min(count, max(LEAST_WINDOW, shrunk))
        first = (self.replay.added - count) % self.replay.size
        return first, count

    def penalty(self, scores: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        if self.args.huber:
            return functional.huber_loss(scores, targets, reduction=reduction, delta=self.args.huber)
        return functional.mse_loss(scores, targets, reduction=reduction)

    def loss(self) -> Tensor:
        """Draw a batch, and return its loss."""
        args = self.args
        if args.prioritised:
            return self.prioritised_loss()
        if args.recent or args.huber:
            first, count = self.window()
            rows = (first + self.rng.integers(count, size=args.batch_size)) % self.replay.size
        else:
            rows = self.rng.integers(len(self.replay), size=args.batch_size)
        scores, targets = self.predict(rows)
        return self.penalty(scores, targets)

    def prioritised_loss(self) -> Tensor:
        # One draw from each of batch_size equal parts of the total priority.
        batch_size = self.args.batch_size
        uniform = (np.arange(batch_size) + self.rng.random(batch_size)) / batch_size
        first, count = self.window()
        rows = self.priorities.draw(uniform, first, count)

        # A row that is drawn more often counts for less. By the end of the run that cancels the bias.
        priorities = self.priorities.values[rows]
        correction = FIRST_CORRECTION + (1 - FIRST_CORRECTION) * self.progress
        weights = (priorities.min() / priorities) ** correction

        scores, targets = self.predict(rows)
        errors = np.abs((scores - targets).numpy(force=True))
        self.priorities.set(rows, (errors + LEAST_ERROR) ** PRIORITY_EXPONENT)
        penalties = self.penalty(scores, targets, reduction="none")
        return penalties @ torch.from_numpy(weights / batch_size).to(penalties)

    def learn(self) -> None:
        """Make one update, once there is enough to learn from."""
        args = self.args
        if self.replay.added < max(args.batch_size, args.learning_starts):
            return
        if self.updates == 0:
            first_observations = self.replay.take(np.arange(len(self.replay))).observations
            self.q_network.calibrate(first_observations)
            self.target_network.calibrate(first_observations)
        if args.anneal_rate:
            self.optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - self.progress)

        loss = self.loss()
        self.q_network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()
        self.updates += 1
        self.update_target()

    def update_target(self) -> None:
        if self.args.soft_target:
            with torch.no_grad():
                for target_weights, weights in self._weight_pairs:
                    target_weights.lerp_(weights, 1 / self.args.target_every)
        elif self.updates % self.args.target_every == 0:
            self.target_network.load_state_dict(self.q_network.state_dict())


def train(args: Args, key: ge.Key, monitor: experiment.Monitor) -> dqn.QNetwork:
    """Train DQN with the extensions that ``args`` turns on, and return its network."""
    envs, action_count = dqn.make_envs(args, key)
    with contextlib.closing(envs):
        observations, _ = envs.reset(seed=args.seed * args.num_envs)
        agent = Agent(args, observations.shape[1:], action_count)

        for step in range(args.num_envs, args.steps + args.num_envs, args.num_envs):
            actions = agent.act(observations, monitor.episodes)
            next_observations, rewards, terminated, truncated, info = envs.step(actions)
            ended = terminated | truncated
            monitor.record_step(step, rewards, ended)

            discounts = args.gamma * ~terminated
            outcomes = dqn.before_reset(next_observations, ended, info)
            agent.remember(observations, actions, rewards, outcomes, discounts)
            observations = next_observations

            agent.learn()
            monitor.evaluate_if_due(step, agent.evaluation_policy)
    return agent.q_network


if __name__ == "__main__":
    experiment.main(Args, train, __doc__)
