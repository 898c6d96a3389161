"""Equal-width bins for each feature."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space
from numpy.typing import ArrayLike

from gym_encrypt.extras import opencv
from gym_encrypt.transforms.base import SMALL, UINT8, Array, Transform

_MAX_BINS = 2**32
_FLOAT64, _ZERO = np.dtype(np.float64), np.zeros(())


class Discretize(Transform):
    """The index of each feature's bin. Values outside the range fall in the first or last bin."""

    def __init__(
        self,
        source: Space[Any],
        bins: ArrayLike = 256,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ) -> None:
        super().__init__(source)
        counts = self._per_feature(bins, "bins")
        if not ((counts >= 1) & (counts <= _MAX_BINS) & (counts == np.floor(counts))).all():
            raise ValueError(f"Discretize's bins must be whole numbers from 1 to 2**32, not {bins!r}.")
        self.low, self.high = self._finite_range(low, high)
        last = np.where(self.high > self.low, counts - 1, 0)
        self._index = np.min_scalar_type(int(counts.max()) - 1)
        # A Box whose bounds are equal makes Gymnasium's checker warn.
        top = np.asarray(np.maximum(counts - 1, 1), self._index)
        self.space = Box(np.zeros_like(top), top, dtype=self._index.type)
        terms = self.low, counts, np.where(self.high > self.low, self.high - self.low, 1), last
        # One number for all features spares reading an array as large as the observation.
        self._terms = [np.array(term.flat[0]) if np.ptp(term) == 0 else term for term in terms]
        self._table: Array | None = None
        if self.dtype == self._index == UINT8 and not any(term.ndim for term in self._terms):
            self._table = self._bin(np.arange(256))

    def _bin(self, values: Array) -> Array:
        low, counts, width, last = self._terms
        x = values.astype(_FLOAT64, "C")
        x -= low
        # Dividing last keeps a value that lies on an edge in the bin above it.
        x *= counts
        x /= width
        flat = np.maximum(np.minimum(x, last, out=x), _ZERO, out=x).ravel()
        if math.isnan(flat.dot(flat)):
            raise self._refuse_nan("has no bin")
        return x.astype(self._index)

    def _one(self, x: Array) -> Array:
        if self._table is None:
            return self._bin(x)
        indices: Array = opencv().LUT(x.ravel(), self._table)
        return indices.reshape(x.shape)

    def _many(self, batch: Array) -> Array:
        # The temporaries are eight bytes per feature, and are best kept within the cache.
        return super()._many(batch) if self.nbytes > SMALL // 2 else self._one(batch)
