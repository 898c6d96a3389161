"""Some features of each observation, drawn anew from the reference."""

import math
import os
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from gym_encrypt.transforms.base import Array
from gym_encrypt.transforms.disguise import ReferenceDisguise, positive_number
from gym_encrypt.transforms.reference import ReferenceSource


def _random_words(rows: int, columns: int) -> Array:
    """Fresh 64-bit words from the operating system. A generator's state would be copied by a fork."""
    return np.frombuffer(os.urandom(8 * rows * columns), np.uint64).reshape(rows, columns)


class Marginals(ReferenceDisguise):
    """Replaces a fresh choice of features, each by its value in a reference observation of its own.

    Attributes:
        share: The share of the features that was asked for.
        count: How many features of each observation are drawn anew.
    """

    randomised = True

    def __init__(self, source: Space[Any], reference: ReferenceSource, share: float) -> None:
        self.share = positive_number(share, "share", most=1)
        super().__init__(source, reference)
        # 0.28 * 25 is a little over 7 in floats, and must not become 8.
        self.count = max(1, math.ceil(round(self.share * self.size, 6)))
        self._rows = self._reference_rows()
        if (self._rows == self._rows[0]).all():
            raise ValueError(
                "Marginals got a reference whose observations are all equal, so it would hand that one out. "
                "Record more observations."
            )

    def _many(self, batch: Array) -> Array:
        self._check_numbers(batch)
        rows = self._clip(batch.reshape(-1, self.size))
        # The features with the smallest random tags are a uniform choice.
        tags = _random_words(len(rows), self.size)
        features = tags.argpartition(self.count - 1, axis=1)[:, : self.count]
        # The remainder favours a donor by at most one part in 2**64.
        donors = _random_words(len(rows), self.count) % len(self._rows)
        rows[np.arange(len(rows))[:, None], features] = self._rows[donors, features]
        return rows.reshape(batch.shape)
