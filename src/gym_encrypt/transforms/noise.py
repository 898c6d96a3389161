"""Local differential privacy of a whole observation, by OpenDP's discrete Laplace mechanism.

Each of d features is clipped and rounded to a level from 0 to L. Any two observations then lie at most d L
apart in the L1 norm, whatever floats did on the way, and OpenDP's own privacy map confirms epsilon for that
distance. All that follows reads the noisy levels and the public bounds alone.
"""

import functools
import math
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import ArrayLike

from gym_encrypt.extras import require
from gym_encrypt.transforms.base import Array
from gym_encrypt.transforms.disguise import EXACT_INTEGERS, Disguise, positive_number

_TOP_LEVEL = 2**24


@functools.lru_cache
def _laplace(scale: float) -> Any:
    """OpenDP's mechanism for vectors of whole numbers. It holds no random state."""
    core = require("opendp.mod", "noise")
    domains = require("opendp.domains", "noise")
    metrics = require("opendp.metrics", "noise")
    measurements = require("opendp.measurements", "noise")
    vectors = domains.vector_domain(domains.atom_domain(T="i64"))
    # The switch is global, and a program that uses OpenDP itself may want it off.
    was_enabled = "contrib" in core.GLOBAL_FEATURES
    core.enable_features("contrib")
    try:
        return measurements.make_laplace(vectors, metrics.l1_distance(T="i64"), scale)
    finally:
        if not was_enabled:
            core.disable_features("contrib")


def _scale_for(distance: int, epsilon: float) -> float:
    """The scale at which OpenDP certifies ``epsilon`` for inputs that are ``distance`` apart."""
    scale = distance / epsilon
    if math.isinf(scale):
        raise ValueError(f"epsilon={epsilon} needs more noise than a float can state. Pass a larger one.")
    # The division may have rounded down.
    while _laplace(scale).map(distance) > epsilon:
        scale = math.nextafter(scale, math.inf)
    return scale


class PrivateNoise(Disguise):
    """Clips, adds Laplace noise, and clips again.

    Attributes:
        epsilon: The privacy loss of one whole observation.
        scale: The scale of each feature's noise, in the feature's units.
    """

    randomised = True

    def __init__(
        self, source: Space[Any], epsilon: float, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> None:
        super().__init__(source)
        self.epsilon = positive_number(epsilon, "epsilon")
        self._set_bounds(*self._public_range(low, high))
        widths = self._high.astype(np.float64) - self._low
        # A feature whose bounds are equal tells nothing, so it takes no part of epsilon.
        self._varying = np.flatnonzero(widths)
        if not self._varying.size:
            raise self._refuse("a high above its low for some feature", "Pass a wider low= and high=.")
        self._origins = self._low[self._varying].astype(np.float64)
        self._widths = widths[self._varying]
        self._level_scale = _scale_for(self._varying.size * _TOP_LEVEL, self.epsilon)
        self.scale = (self._level_scale / _TOP_LEVEL * widths).reshape(self.shape)

    def _public_range(self, low: ArrayLike | None, high: ArrayLike | None) -> tuple[Array, Array]:
        """The bounds, which the observation's dtype must hold."""
        is_float = self.dtype.kind == "f"
        # Gymnasium writes an infinite bound of whole numbers as the dtype's limit.
        if low is None:
            low = np.where(self.source.bounded_below, self.source.low, -np.inf)
        if high is None:
            high = np.where(self.source.bounded_above, self.source.high, np.inf)
        bounds = self._finite_range(low, high) if is_float else self._finite_range(low, high, EXACT_INTEGERS)
        with np.errstate(over="ignore", invalid="ignore"):
            cast = np.array(bounds).astype(self.dtype)
        fits = np.isfinite(cast) if is_float else cast == bounds
        if not fits.all():
            raise self._refuse("bounds that its dtype can hold", "Pass such values as low= and high=.")
        return bounds

    def _many(self, batch: Array) -> Array:
        rows = self._clip(batch.reshape(-1, self.size))
        shares = (rows[:, self._varying] - self._origins) / self._widths
        # An error would tell NaN from every number, so NaN counts as the middle of the range.
        shares[np.isnan(shares)] = 0.5
        levels = np.rint(shares * _TOP_LEVEL).astype(np.int64).clip(0, _TOP_LEVEL)
        # Each number gets noise of its own, so one call for a batch equals one call for each observation.
        noisy_levels = np.reshape(_laplace(self._level_scale)(levels.ravel()), levels.shape)
        noisy_shares = noisy_levels.clip(0, _TOP_LEVEL) / _TOP_LEVEL
        noisy = np.full(rows.shape, self._low, np.float64)
        noisy[:, self._varying] = self._origins + noisy_shares * self._widths
        return self._nearest_in_space(noisy).reshape(batch.shape)
