"""Arithmetic on the options of Discrete, MultiDiscrete and MultiBinary actions."""

from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary, Space

from gym_encrypt.acting.actions import Masks, bits_as_options, count_options
from gym_encrypt.transforms import Array, Floats


class Choices:
    """Works on rows that have a value for each option of each choice, as masks do."""

    def __init__(self, space: Space[Any]) -> None:
        self._space = space
        self._counts = np.array(count_options(space))
        self._firsts = self._counts.cumsum() - self._counts
        self.options = int(self._counts.sum())

    def from_scores(self, scores: Floats) -> Floats:
        """The options' values for a policy's scores."""
        return bits_as_options(scores) if isinstance(self._space, MultiBinary) else scores

    def to_scores(self, values: Floats) -> Floats:
        """The scores that pick the options with the highest values."""
        return values[:, 1::2] - values[:, ::2] if isinstance(self._space, MultiBinary) else values

    def from_actions(self, actions: Array) -> Floats:
        """1 for each option that was taken, and 0 for the others."""
        places = actions.reshape(len(actions), -1) - np.ravel(getattr(self._space, "start", 0))
        taken = np.zeros((len(actions), self.options))
        np.put_along_axis(taken, self._firsts + places.astype(np.int64), 1, axis=1)
        return taken

    def _over_each_choice(self, operation: np.ufunc, values: Floats) -> Floats:
        """Reduce each choice, and give the result at each of its options."""
        return operation.reduceat(values, self._firsts, axis=1).repeat(self._counts, axis=1)

    def shortfalls(self, values: Floats, masks: Masks) -> Floats:
        """How far each option is behind the best of its choice. A forbidden one is infinitely far."""
        allowed = np.where(masks, values, -np.inf)
        return self._over_each_choice(np.maximum, allowed) - allowed

    def probabilities(self, values: Floats, masks: Masks) -> Floats:
        """The softmax over the allowed options of each choice."""
        weights = np.exp(-self.shortfalls(values, masks))
        return weights / self._over_each_choice(np.add, weights)

    def leads(self, values: Floats, masks: Masks) -> Floats:
        """For each row, the narrowest lead of any choice's best option over another."""
        shortfalls = self.shortfalls(values, masks)
        leads: Floats = np.where(shortfalls > 0, shortfalls, np.inf).min(axis=1)
        return leads
