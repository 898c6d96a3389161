"""The copy of a polynomial policy, by algebra: each answer is one linear equation in its coefficients."""

import math

import numpy as np
from sklearn.preprocessing import PolynomialFeatures

from gym_encrypt.acting.features import measure
from gym_encrypt.audit.copying.arena import Player
from gym_encrypt.transforms import Floats


def count_coefficients(features: int, degree: int) -> int:
    """How many coefficients each score has. For a linear policy that is its features, plus one."""
    return math.comb(features + degree, degree)


class Interpolation:
    """The polynomial through the scores of as many queries as it has coefficients.

    Args:
        policy: Answers the queries.
        degree: The polynomial's degree.
        seen: Rows of features, which tell where to ask.
        random: Draws the queries.
    """

    def __init__(self, policy: Player, degree: int, seen: Floats, random: np.random.Generator) -> None:
        self._mean, deviation = measure(seen)
        # A feature that has not varied yet may do so when the policy plays, so it must be probed too.
        self._unit = np.where(deviation > 0, deviation, np.maximum(abs(self._mean), 1))
        self._monomials = PolynomialFeatures(degree).fit(seen[:1])
        shape = count_coefficients(len(self._mean), degree), len(self._mean)
        rows = self._mean + self._unit * random.normal(size=shape)
        self._coefficients = np.linalg.solve(self._terms(rows), policy.scores(rows))

    def _terms(self, rows: Floats) -> Floats:
        terms: Floats = self._monomials.transform((rows - self._mean) / self._unit)
        return terms

    def scores(self, rows: Floats) -> Floats:
        """The scores for rows of features."""
        return self._terms(rows) @ self._coefficients
