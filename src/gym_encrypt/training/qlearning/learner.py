"""The update: clipped λ-returns, and a step that is preconditioned by the features' Gram matrix."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gym_encrypt.training.qlearning.replay import CHUNK_STEPS, Replay, Sample
from gym_encrypt.transforms import Floats

# λ: how much a target leans on the rewards that followed, and not on the next Q-value.
_TRACE = 0.6
# Advantage learning: an action's target loses this share of its gap to the best, so that noise swaps fewer.
_GAP_WIDENING = 0.3
# The step sizes of what all actions share, and of the differences between them.
_VALUE_RATE = 0.4
_ADVANTAGE_RATE_PER_ACTION = 0.1
_LARGEST_ADVANTAGE_RATE = 0.6
# Added to the Gram matrix, so that rare features take small steps.
_RIDGE = 0.003
# The advantages' weights decay by this share of the ridge.
_DECAY = 0.3
_CHUNKS_AT_FULL_RATE = 192
_UPDATES_PER_ROUND = 6
_AVERAGING = 0.3
# The Gram matrix is inverted again once this share of its rows is new.
_STALE_SHARE = 1 / 16


def td_errors(sample: Sample, discount: float, lowest: float, highest: float) -> Floats:
    """Each step's target less its Q-value at the action taken, and 0 at the other actions.

    No value can lie outside ``lowest`` to ``highest``, so estimates are clipped to that.
    """
    allowed_next = np.where(sample.next_masks, sample.next_q_values, -np.inf)
    next_values = allowed_next.max(axis=-1).clip(lowest, highest)
    discounts = discount * ~sample.terminated

    returns = sample.rewards + discounts * next_values
    traces = _TRACE * discounts[:, :-1] * sample.valid[:, 1:]
    for step in reversed(range(CHUNK_STEPS - 1)):
        returns[:, step] += traces[:, step] * (returns[:, step + 1] - next_values[:, step])

    is_taken = sample.actions[..., None] == np.arange(sample.q_values.shape[-1])
    taken = (sample.q_values * is_taken).sum(axis=-1)
    best = np.where(sample.masks, sample.q_values, -np.inf).max(axis=-1)
    gaps = np.where(sample.valid, best - taken, 0)
    errors: Floats = is_taken * (returns - _GAP_WIDENING * gaps - taken)[..., None]
    return errors


@dataclass
class Learner:
    """The owner's model, and what it has seen of the data.

    Attributes:
        weights: The head that explores.
        average: Its running average over rounds, which is steadier, and so is the one that is validated.
        gram: The mean outer product of the features in the replay.
        rows: How many rows have gone into ``gram``.
        lowest_reward: The lowest so far, or 0.
        highest_reward: The highest so far, or 0.
        updates: How many updates the weights have had.
    """

    weights: Floats
    average: Floats
    gram: Floats
    rows: int = 0
    lowest_reward: float = 0.0
    highest_reward: float = 0.0
    updates: int = 0
    _new_rows: list[Floats] = field(default_factory=list, init=False)
    _preconditioner: Floats | None = field(default=None, init=False)

    @classmethod
    def start(cls, units: int, actions: int) -> Self:
        """A model whose Q-values are all 0."""
        return cls(np.zeros((units, actions)), np.zeros((units, actions)), np.zeros((units, units)))

    def observe(self, features: Floats, reward: float) -> None:
        """Take note of a transition that goes into the replay."""
        self._new_rows.append(features)
        self.lowest_reward = min(self.lowest_reward, reward)
        self.highest_reward = max(self.highest_reward, reward)

    def learn(self, replay: Replay, discount: float) -> None:
        """Make one round of updates."""
        preconditioner = self._current_preconditioner(replay.capacity * CHUNK_STEPS)
        for _ in range(_UPDATES_PER_ROUND):
            self._update(replay, discount, preconditioner)
        self.average = self.average + _AVERAGING * (self.weights - self.average)

    def _current_preconditioner(self, most_rows: int) -> Floats:
        count = len(self._new_rows)
        if self._preconditioner is None or count >= _STALE_SHARE * min(self.rows, most_rows):
            new = np.array(self._new_rows)
            self._new_rows.clear()
            self.rows += count
            share = min(1.0, count / min(self.rows, most_rows))
            self.gram += share * (new.T @ new / count - self.gram)
            inverse = np.linalg.inv(self.gram + _RIDGE * np.eye(len(self.gram)))
            self._preconditioner = np.asarray(inverse, np.float64)
        return self._preconditioner

    def _update(self, replay: Replay, discount: float, preconditioner: Floats) -> None:
        sample = replay.sample(self.weights)
        horizon = 1 / (1 - discount)
        errors = td_errors(sample, discount, self.lowest_reward * horizon, self.highest_reward * horizon)
        gradient = replay.gradient(sample, errors) / sample.valid.size

        # What all actions share is the state's value, which every row teaches. The rest are the advantages.
        advantages = self.weights - self.weights.mean(axis=1, keepdims=True)
        direction = preconditioner @ (gradient - _DECAY * _RIDGE * advantages)
        value_step = _VALUE_RATE * direction.sum(axis=1, keepdims=True)
        advantage_rate = min(_ADVANTAGE_RATE_PER_ACTION * replay.actions, _LARGEST_ADVANTAGE_RATE)
        advantage_step = advantage_rate * (direction - direction.mean(axis=1, keepdims=True))
        # The larger the replay, the more a chunk of rare states weighs in a sample beside the Gram matrix.
        caution = min(1.0, math.sqrt(_CHUNKS_AT_FULL_RATE / min(replay.chunks, replay.capacity)))
        self.weights = self.weights + caution * (value_step + advantage_step)
        self.updates += 1
