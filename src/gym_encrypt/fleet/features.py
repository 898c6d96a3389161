"""Nyström features of an RBF kernel on the cube [-1, 1]^d."""

import numpy as np

from gym_encrypt.fleet.transitions import Floats

_CANDIDATES = 4096
_NEGLIGIBLE_VARIANCE = 1e-8


class NystromFeatures:
    """A map φ with φ(x)ᵀφ(x') close to the kernel, which depends on no one's data.

    Args:
        length_scales: One for each input dimension.
        count: The most features to make. Fewer are made if they already explain the kernel.
    """

    def __init__(self, length_scales: Floats, count: int) -> None:
        self._length_scales = length_scales
        self.points = self._pick_points(count)
        # Unlike eigenvectors, a Cholesky factor has no signs on which two parties' LAPACKs could differ.
        self._whitening = np.linalg.inv(np.linalg.cholesky(self.kernel(self.points, self.points))).T

    def __call__(self, inputs: Floats) -> Floats:
        """Return one row of features for each row of ``inputs``."""
        return self.kernel(inputs, self.points) @ self._whitening

    def kernel(self, a: Floats, b: Floats) -> Floats:
        """Return the exact kernel between the rows of ``a`` and those of ``b``."""
        a = a / self._length_scales
        b = b / self._length_scales
        values: Floats = np.exp(a @ b.T - (a * a).sum(axis=1)[:, None] / 2 - (b * b).sum(axis=1) / 2)
        return values

    def _pick_points(self, count: int) -> Floats:
        """Take, again and again, the candidate that the points so far explain worst."""
        candidates = np.random.default_rng(0).uniform(-1, 1, (_CANDIDATES, len(self._length_scales)))
        factor = np.zeros((_CANDIDATES, count))
        unexplained = np.ones(_CANDIDATES)
        picks: list[int] = []
        while len(picks) < count and unexplained.max() > _NEGLIGIBLE_VARIANCE:
            # Rounded, so that machines whose last bits differ break ties alike.
            pick = int(unexplained.round(10).argmax())
            column = self.kernel(candidates, candidates[[pick]])[:, 0] - factor @ factor[pick]
            factor[:, len(picks)] = column / np.sqrt(unexplained[pick])
            unexplained -= factor[:, len(picks)] ** 2
            picks.append(pick)
        return candidates[picks]
