"""The public settings that all parties share."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_encrypt.fleet.features import NystromFeatures
from gym_encrypt.fleet.transitions import Floats, Transitions

MAX_FEATURES = 256
MAX_CORRELATIONS = 32


class Prior:
    """A Gaussian process from (state, action) to the change of state. All of it is public.

    Args:
        observation_space: A bounded ``Box``. Inputs are scaled from their bounds to [-1, 1].
        action_space: A bounded ``Box``.
        length_scales: Of the RBF kernel, in those scaled units: one number, or one for each state
            dimension and then each action dimension.
        change_scales: The typical size of one step's change, in the state's own units: one number, or one
            for each state dimension. Changes divided by it are in *normalised units*.
        noise: The variance σ² of the noise on a change, in normalised units.
        features: The number of Nyström features. The secure cost grows with its square.
        correlations: The grid from which each source's correlation ρ with the target is chosen.

    Example:
        >>> from gymnasium.spaces import Box
        >>> Prior(Box(-1, 1, (2,)), Box(-1, 1, (1,)), length_scales=1.0, change_scales=0.1).size
        32
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        *,
        length_scales: ArrayLike,
        change_scales: ArrayLike,
        noise: float = 1e-3,
        features: int = 32,
        correlations: Sequence[float] = (0.0, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999),
    ) -> None:
        boxes = _bounded(observation_space), _bounded(action_space)
        self.state_shape = boxes[0].shape
        self.action_shape = boxes[1].shape
        self._low = np.concatenate([box.low.ravel() for box in boxes]).astype(np.float64)
        self._high = np.concatenate([box.high.ravel() for box in boxes]).astype(np.float64)
        self.length_scales = _positive("length_scales", length_scales, self._low.size)
        self.change_scales = _positive("change_scales", change_scales, boxes[0].low.size)
        self.noise = float(_positive("noise", noise, 1)[0])
        if not isinstance(features, int | np.integer) or not 1 <= features <= MAX_FEATURES:
            raise ValueError(f"features must be a whole number from 1 to {MAX_FEATURES}, not {features!r}.")
        self.correlations = check_correlations(correlations)
        if not 1 <= len(self.correlations) <= MAX_CORRELATIONS:
            raise ValueError(
                f"correlations must hold 1 to {MAX_CORRELATIONS} values, not {len(self.correlations)}."
            )
        self._features = NystromFeatures(self.length_scales, features)

    @property
    def size(self) -> int:
        """The number of features, which is below the number asked for if fewer explain the kernel."""
        return len(self._features.points)

    @property
    def outputs(self) -> int:
        """The number of state dimensions."""
        return len(self.change_scales)

    @property
    def fingerprint(self) -> bytes:
        """A digest of every setting, by which parties check that they agree."""
        scales = self._low, self._high, self.length_scales, self.change_scales, self._features.points
        settings = [[scale.tolist() for scale in scales], self.noise, self.correlations]
        return hashlib.sha256(json.dumps(settings).encode()).digest()

    def features(self, states: ArrayLike, actions: ArrayLike) -> Floats:
        """Return Φ, with one row for each state and action. Both may have the same leading batch axes."""
        states = np.asarray(states, dtype=np.float64)
        actions = np.asarray(actions, dtype=np.float64)
        batch = states.shape[: max(0, states.ndim - len(self.state_shape))]
        if (states.shape, actions.shape) != (batch + self.state_shape, batch + self.action_shape):
            raise ValueError(
                f"The prior takes states of shape {self.state_shape} and actions of shape "
                f"{self.action_shape}, behind the same batch axes, but got {states.shape} and "
                f"{actions.shape}. Reshape them to match the spaces."
            )
        flat = states.reshape(-1, self.outputs), actions.reshape(-1, self._low.size - self.outputs)
        return self._features(2 * (np.hstack(flat) - self._low) / (self._high - self._low) - 1)

    def regression(self, samples: Transitions) -> tuple[Floats, Floats]:
        """Return Φ and the normalised changes y of ``samples``."""
        features = self.features(samples.states, samples.actions)
        changes = (samples.next_states - samples.states).reshape(-1, self.outputs)
        return features, changes / self.change_scales


def check_correlations(correlations: Sequence[float]) -> tuple[float, ...]:
    """Return ``correlations`` as floats, or refuse any outside [-1, 1]."""
    values = tuple(map(float, correlations))
    if not all(-1 <= value <= 1 for value in values):
        raise ValueError(f"Each correlation must lie in [-1, 1], but got {values}.")
    return values


def _bounded(space: spaces.Space[Any]) -> spaces.Box:
    if not isinstance(space, spaces.Box) or not space.is_bounded() or np.any(space.low >= space.high):
        raise ValueError(
            f"Prior scales its inputs by their bounds, so it needs a Box with finite low < high, but got "
            f"{space}. Pass a Box over the range in which the machines work."
        )
    return space


def _positive(name: str, value: ArrayLike, size: int) -> Floats:
    values = np.array(value, dtype=np.float64).ravel()
    if values.size not in (1, size) or not np.all(np.isfinite(values) & (values > 0)):
        count = "one positive number" + (f", or {size} of them" if size > 1 else "")
        raise ValueError(f"{name} must be {count}, not {value!r}.")
    return np.broadcast_to(values, size)
