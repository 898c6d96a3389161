"""The target's fitted dynamics."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from gym_encrypt.fleet.prior import Prior
from gym_encrypt.fleet.transitions import Floats


@dataclass(frozen=True, eq=False)
class Model:
    """The posterior over the target's change of state.

    Attributes:
        prior: The settings under which it was fitted.
        weights: The posterior mean w, of shape (features, state dimensions), in normalised units.
        precision: I + ΣP, or ``None`` if it was not opened.
    """

    prior: Prior
    weights: Floats = field(repr=False)
    precision: Floats | None = field(default=None, repr=False)

    def mean(self, states: ArrayLike, actions: ArrayLike) -> Floats:
        """Return the expected change of state, in the shape and units of ``states``."""
        changes = self.prior.features(states, actions) @ self.weights * self.prior.change_scales
        return changes.reshape(np.shape(states))

    def variance(self, states: ArrayLike, actions: ArrayLike) -> Floats:
        """Return the variance of the change without its noise, in the shape and units of ``states``."""
        if self.precision is None:
            raise ValueError(
                "This model has no variance, which would tell where the sources sampled. Fit it with "
                "variance=True, which each source must allow with allow_variance=True."
            )
        features = self.prior.features(states, actions)
        within = (features * np.linalg.solve(self.precision, features.T).T).sum(axis=1)
        # Far from the box the features vanish; without this term the model would be certain there.
        beyond = (1 - (features**2).sum(axis=1)).clip(min=0)
        return np.outer(within + beyond, self.prior.change_scales**2).reshape(np.shape(states))
