"""The rounding of the returns that an owner reports."""

import math

import numpy as np

from gym_encrypt.transforms import Floats

DIGITS = 4


class ReturnRounder:
    """Keeps four significant digits of each return, or of its distance from the others if that is less.

    So the provider can rank returns in any units, and is not told their last digits.
    """

    def __init__(self) -> None:
        # A round whose returns are all equal is rounded like the last one in which they were not.
        self._typical_distance = math.inf

    def __call__(self, returns: Floats) -> list[float]:
        """One round's returns, rounded."""
        distances = abs(returns - np.median(returns))
        # Sums of the same rewards in another order differ in their last bits.
        real_distances = distances[distances > 1e-12 * abs(returns)]
        if real_distances.size:
            self._typical_distance = float(np.median(real_distances))
        sizes = np.minimum(abs(returns), np.maximum(distances, self._typical_distance))
        places = DIGITS - 1 - np.floor(np.log10(np.where(sizes > 0, sizes, 1)))
        return [round(float(value), int(count)) for value, count in zip(returns, places, strict=True)]
