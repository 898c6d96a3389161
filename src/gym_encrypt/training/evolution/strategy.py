"""CMA-ES from the ``cmaes`` library. Its private attributes are reached here and nowhere else."""

from collections.abc import Sequence

import numpy as np

from gym_encrypt.extras import require
from gym_encrypt.transforms import Floats

# Above this many weights, a full covariance learns too slowly to be worth its cubic cost.
_FULL_COVARIANCE = 300
# The library gives up at 1e32, and a candidate is a product of two numbers of the state.
_LARGEST = 1e15


class Strategy:
    """Maximises a noisy function of a vector."""

    def __init__(self, mean: Floats, sigma: float, population: int) -> None:
        cmaes = require("cmaes", "he")
        kind = cmaes.CMA if len(mean) <= _FULL_COVARIANCE else cmaes.SepCMA
        self._search = kind(mean=mean.copy(), sigma=sigma, population_size=population)

    @property
    def mean(self) -> Floats:
        """The best guess."""
        return np.array(self._search.mean)

    def move_to(self, mean: Floats) -> None:
        """Go on from elsewhere, with the same step size and covariance."""
        self._search._mean = mean.copy()

    def ask(self, seed: int) -> list[Floats]:
        """A generation of candidates."""
        self._search.reseed_rng(seed)
        return [self._search.ask() for _ in range(self._search.population_size)]

    @np.errstate(all="ignore")
    def tell(self, candidates: Sequence[Floats], values: Floats) -> bool:
        """Move towards the candidates of high value. If the search would run away, stay and return False."""
        before = self.state()
        self._search.tell(list(zip(candidates, (-values).tolist(), strict=True)))
        if all(abs(array).max() < _LARGEST for array in self.state()):
            return True
        self.restore(before)
        return False

    # The library saves itself by pickle alone, so these two name its attributes.
    def state(self) -> list[Floats]:
        """Copies of the step size and generation, the mean, both evolution paths, and the covariance."""
        search = self._search
        parts = [search._sigma, search._g], search._mean, search._p_sigma, search._pc, search._C
        return [np.array(part) for part in parts]

    def restore(self, state: Sequence[Floats]) -> None:
        """Take up what :meth:`state` gave, with each array flat or not."""
        search = self._search
        arrays = [new.reshape(old.shape).copy() for new, old in zip(state, self.state(), strict=True)]
        (sigma, generation), search._mean, search._p_sigma, search._pc, search._C = arrays
        search._sigma = float(sigma)
        search._g = int(generation)
