"""What each party computes from its own samples, in arrays whose size does not depend on their number."""

import numpy as np

from gym_encrypt.fleet.prior import Prior
from gym_encrypt.fleet.transitions import Floats, Transitions


class Evidence:
    """One machine's samples, reduced to G = ΦᵀΦ and Φᵀy."""

    def __init__(self, prior: Prior, samples: Transitions) -> None:
        features, changes = prior.regression(samples)
        self._prior = prior
        # In G's eigenbasis M is diagonal for every ρ.
        eigenvalues, self._basis = np.linalg.eigh(features.T @ features)
        self._eigenvalues = eigenvalues.clip(min=0)
        self._moment = self._basis.T @ (features.T @ changes)

    def system(self, rho: float) -> Floats:
        """Return [P | h], this machine's term in (I + ΣP)w = Σh if its correlation is ``rho``."""
        gain = self._gain(rho)
        precision = (self._basis * (rho**2 * gain * self._eigenvalues)) @ self._basis.T
        return np.hstack([precision, (self._basis * (rho * gain)) @ self._moment])

    def source_vector(self) -> Floats:
        """Return the source's side of the scores: 1, μμᵀ and μ, for its posterior mean μ."""
        mean = (self._basis * self._gain(0)) @ self._moment
        # Packing keeps one of each pair of off-diagonal entries, so that one counts twice.
        outer = mean @ mean.T * (2 - np.eye(len(mean)))
        return np.append(1.0, pack(np.hstack([outer, -2 * mean])))

    def target_vectors(self) -> Floats:
        """Return the target's side of the scores, one row for each ρ of the grid.

        A row times a source's vector is -2 log p(y), up to a constant, for the target's y if its weights
        are drawn from N(ρμ, (1-ρ²)I).
        """
        rows = []
        for rho in self._prior.correlations:
            spread = (1 - rho**2) / self._prior.noise
            log_determinant = self._prior.outputs * np.log1p(spread * self._eigenvalues).sum()
            explained = spread * (self._gain(rho) @ self._moment**2).sum()
            rows.append(np.append(log_determinant - explained, pack(self.system(rho))))
        return np.array(rows)

    def _gain(self, rho: float) -> Floats:
        """Return the eigenvalues of M = (σ²I + (1-ρ²)G)⁻¹."""
        gain: Floats = 1 / (self._prior.noise + (1 - rho**2) * self._eigenvalues)
        return gain


def pack(system: Floats) -> Floats:
    """Flatten [P | h], leaving out what lies below the diagonal of the symmetric P."""
    return system[np.triu_indices(len(system), m=system.shape[1])]


def unpack(packed: Floats, size: int, outputs: int) -> Floats:
    """Undo ``pack``."""
    system = np.zeros((size, size + outputs))
    system[np.triu_indices(size, m=size + outputs)] = packed
    system[:, :size] += np.triu(system[:, :size], 1).T
    return system
