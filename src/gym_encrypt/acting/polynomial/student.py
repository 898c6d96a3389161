"""Fits a polynomial policy to a teacher's actions, with torch."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary, Space

from gym_encrypt.acting.actions import Masks, count_options
from gym_encrypt.acting.features import measure
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy, forward
from gym_encrypt.extras import require
from gym_encrypt.transforms import Array, Floats

_BATCH = 256
_RATE = 3e-3


class Student:
    """A square network. It learns in standard units, and gives policies in those of the env."""

    def __init__(self, layers: Sequence[int], space: Space[Any], seed: int) -> None:
        self._torch = require("torch", "distill")
        self._space = space
        self._random = self._torch.Generator().manual_seed(seed)
        self._weights = [
            self._normal(outputs, inputs) * 0.5 / inputs**0.5
            for inputs, outputs in itertools.pairwise(layers)
        ]
        self._biases = [self._normal(size) * 0.3 for size in layers[1:]]
        self._mean = np.empty(0)
        self._deviation = np.empty(0)
        self._action_mean = np.zeros(layers[-1])
        self._action_deviation = np.ones(layers[-1])

    def _normal(self, *shape: int) -> Floats:
        values: Floats = self._torch.randn(*shape, generator=self._random).double().numpy()
        return values

    def fit(self, features: Floats, actions: Array, masks: Masks, updates: int) -> PolynomialPolicy:
        """Go on learning from all that has been gathered, and give the policy so far."""
        actions = actions.reshape(len(actions), -1)
        targets: Array
        if isinstance(self._space, Box):
            self._action_mean, self._action_deviation = measure(actions.astype(np.float64))
            targets = _divide(actions - self._action_mean, self._action_deviation)
        else:
            targets = actions.astype(np.int64) - np.ravel(getattr(self._space, "start", 0))
        self._standardise(features)
        self._descend(_divide(features - self._mean, self._deviation), targets, masks, updates)

        weights = self._weights.copy()
        biases = self._biases.copy()
        weights[0] = _divide(weights[0], self._deviation)
        biases[0] = biases[0] - weights[0] @ self._mean
        weights[-1] = weights[-1] * self._action_deviation[:, None]
        biases[-1] = biases[-1] * self._action_deviation + self._action_mean
        input_scale = np.where(self._deviation > 0, self._deviation, 1)
        return PolynomialPolicy(weights, biases, input_scale, None, self._mean, self._space)

    def _standardise(self, features: Floats) -> None:
        """Measure the features anew, as each round reaches other states, and keep the function as it is."""
        mean, deviation = measure(features)
        if self._mean.size:
            per_unit = _divide(self._weights[0], self._deviation)
            self._biases[0] = self._biases[0] + per_unit @ (mean - self._mean)
            self._weights[0] = per_unit * deviation
        self._mean = mean
        self._deviation = deviation

    def _descend(self, inputs: Floats, targets: Array, masks: Masks, updates: int) -> None:
        torch = self._torch
        weights = [torch.tensor(matrix, dtype=torch.float32, requires_grad=True) for matrix in self._weights]
        biases = [torch.tensor(vector, dtype=torch.float32, requires_grad=True) for vector in self._biases]
        samples = torch.tensor(inputs, dtype=torch.float32), torch.tensor(targets), torch.tensor(masks)
        rate = _RATE if len(weights) > 1 else 10 * _RATE
        optimiser = torch.optim.AdamW([*weights, *biases], rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
        for rows in torch.randint(len(inputs), (updates, _BATCH), generator=self._random):
            x, wanted, allowed = (column[rows] for column in samples)
            optimiser.zero_grad()
            self._loss(forward(weights, biases, x), wanted, allowed).backward()
            # A fourth power turns one outlying observation into a huge gradient.
            torch.nn.utils.clip_grad_norm_([*weights, *biases], 1.0)
            optimiser.step()
            schedule.step()
        self._weights = [matrix.detach().double().numpy() for matrix in weights]
        self._biases = [vector.detach().double().numpy() for vector in biases]

    def _loss(self, scores: Any, wanted: Any, allowed: Any) -> Any:
        functional = self._torch.nn.functional
        if isinstance(self._space, Box):
            return functional.smooth_l1_loss(scores, wanted.float())
        if isinstance(self._space, MultiBinary):
            scores = self._torch.stack([0 * scores, scores], dim=-1).flatten(1)
        # The owner applies the mask, so the student need not learn it. A teacher may have ignored it.
        choices = scores.masked_fill(~allowed, -self._torch.inf).split(count_options(self._space), dim=1)
        losses = [
            functional.cross_entropy(options, wanted[:, index], reduction="none")
            for index, options in enumerate(choices)
        ]
        return self._torch.stack(losses).nan_to_num(0, 0).mean()


def _divide(values: Any, deviation: Floats) -> Floats:
    """What never varied gives 0."""
    quotient: Floats = values / np.where(deviation > 0, deviation, np.inf)
    return quotient
