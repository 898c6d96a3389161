"""The mean of a group of the reference's observations, in place of the observation."""

from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from gym_encrypt.transforms.base import Array
from gym_encrypt.transforms.disguise import EXACT_INTEGERS, ReferenceDisguise, shown
from gym_encrypt.transforms.partition import Partition
from gym_encrypt.transforms.reference import ReferenceSource

_USE_FLOATS = "Wrap the env in Gymnasium's DtypeObservation(env, np.float32) first."


def _distinct(rows: Array) -> Array:
    """The first of each set of equal rows, in their order."""
    # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
    rows = np.ascontiguousarray(rows + rows.dtype.type(0))
    firsts = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True)[1]
    return rows[np.sort(firsts)]


class KSame(ReferenceDisguise):
    """Gives the mean of the group in whose cell the observation lies.

    Attributes:
        group_sizes: How many distinct reference observations each group has.
    """

    def __init__(self, source: Space[Any], reference: ReferenceSource, k: int) -> None:
        if not isinstance(k, Integral) or k < 2:
            raise ValueError(
                f"k must be a whole number of 2 or more, not {shown(k)}. A group of one would hand out a "
                "reference observation."
            )
        super().__init__(source, reference)
        if self.dtype.itemsize > 8:
            raise self._refuse("at most 64 bits for each value", _USE_FLOATS)
        # The mean of k copies would be the observation itself, so copies count once.
        rows = _distinct(self._reference_rows())
        if len(rows) < k:
            raise ValueError(
                f"KSame needs at least k={k} distinct reference observations, but got {len(rows)}. "
                "Record more, or lower k."
            )
        if self.dtype.kind != "f" and max(-int(rows.min()), int(rows.max())) >= EXACT_INTEGERS:
            raise self._refuse(
                "whole numbers below 2**53 to take their mean, and the reference has larger ones",
                _USE_FLOATS,
            )
        self._partition: Partition = Partition(rows, int(k))
        groups = self._partition.groups
        self.group_sizes = np.array([len(group) for group in groups])
        means = [self._nearest_in_space(rows[group].mean(axis=0, dtype=np.float64)) for group in groups]
        if self.dtype.kind != "f" and len(_distinct(np.array(means))) <= len(groups) // 2:
            raise self._refuse("floats here, as rounding makes most groups' means equal", _USE_FLOATS)
        self._means: Array = np.reshape(means, (len(groups), *self.shape))

    def _one(self, x: Array) -> Array:
        self._check_numbers(x)
        return self._means[self._partition.group_of(x), ...].copy()

    def _many(self, batch: Array) -> Array:
        self._check_numbers(batch)
        return self._means.take(self._partition.groups_of(batch.reshape(-1, self.size)), axis=0)
