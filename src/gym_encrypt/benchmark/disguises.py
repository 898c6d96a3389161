"""What one would write in plain NumPy in place of ``PrivateNoise``, ``KSame`` and ``Marginals``."""

from collections.abc import Callable

import numpy as np

from gym_encrypt import transforms
from gym_encrypt.transforms import Array

Function = Callable[[Array], Array]


def numpy_noise(noise: transforms.PrivateNoise) -> Function:
    """Noise of the same scale from NumPy's sampler. It gives no guarantee, as its floats leak."""
    random = np.random.default_rng(0)
    low = noise.space.low
    high = noise.space.high

    def add_noise(x: Array) -> Array:
        noisy: Array = x.clip(low, high) + random.laplace(scale=noise.scale)
        return noisy.clip(low, high).astype(noise.dtype)

    return add_noise


def full_search(ksame: transforms.KSame) -> Function:
    """The mean of the nearest reference's group, by one product of a matrix and a vector in float32."""
    reference = ksame.reference_set.secret_observations()
    means = ksame(reference)
    rows = reference.reshape(len(reference), -1).astype(np.float32)
    half_norms = (rows * rows).sum(axis=1) / 2
    # BLAS is quickest when the longer axis is contiguous.
    if len(rows) > ksame.size:
        rows = np.asfortranarray(rows)

    def search(x: Array) -> Array:
        # The nearest row r has the greatest r·x - |r|²/2.
        closeness = rows @ x.ravel().astype(np.float32)
        closeness -= half_norms
        return means[closeness.argmax(), ...].copy()

    return search


def numpy_draws(marginals: transforms.Marginals) -> Function:
    """The same draws from a NumPy generator, whose state a fork would copy."""
    random = np.random.default_rng(0)
    rows = marginals.reference_set.secret_observations().reshape(-1, marginals.size)

    def draw(x: Array) -> Array:
        features = random.choice(marginals.size, marginals.count, replace=False)
        donors = random.integers(len(rows), size=marginals.count)
        drawn = x.flatten()
        drawn[features] = rows[donors, features]
        return drawn.reshape(x.shape)

    return draw
