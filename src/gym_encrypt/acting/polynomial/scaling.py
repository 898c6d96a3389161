"""Rescaling of weights to the precision and range of the parameters, or their refusal.

Every neuron is divided by its typical size, and the next layer makes up for it. The scores' factors
travel with the reply as powers of two, so the owner gets the scores of the original policy.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.acting.polynomial.settings import PolicySettings
from gym_encrypt.errors import RangeError
from gym_encrypt.transforms import Floats

MAX_NOISE = 2e-3
"""The most noise that a score may be expected to carry, over its typical size."""

_SIGMA = 3.2
_PROBES = 32
_LARGEST_TERM = 16
# 2 to this power is 0, so a score that has no weights decrypts to exactly 0.
_VANISH = -2000


@dataclass(frozen=True)
class Scaled:
    """Policies as they are encoded. Each array's first axis runs over the policies."""

    weights: list[Floats]
    biases: list[Floats]
    weight_scales: list[float]
    exponents: NDArray[np.int16]
    noise: Floats
    """A score's noise over its typical size, if the owner encrypts with the secret key, or the public one."""

    def check_noise(self, noisy: bool) -> None:
        """Refuse weights that would raise encryption noise far enough to change actions."""
        noise = self.noise[int(noisy)]
        if not noise <= MAX_NOISE:
            raise RangeError(
                "The policy's weights are too large for these parameters: they would raise encryption noise "
                f"to {noise:.1%} of a typical score, and the limit is {MAX_NOISE:.1%}. Scale the features to "
                "about 1, give the policy their true size as input_scale, or use a key with a smaller bound"
                + (" or the seal backend." if noisy else ".")
            )


def _feature_sizes(policy: PolynomialPolicy, bound: float) -> Floats:
    """What the policy declares. Else 1, but more if all weights are small, and less under a large one."""
    if policy.input_scale is not None:
        return np.broadcast_to(np.minimum(policy.input_scale, bound), policy.layers[:1])
    first = policy.weights[0]
    common = min(max(1 / np.linalg.norm(first, axis=1).max(), 1), bound)
    sizes: Floats = np.minimum(common, _LARGEST_TERM / abs(first).max(axis=0))
    return sizes


def _rms(values: Floats) -> Floats:
    out: Floats = np.sqrt(np.mean(values * values, axis=-1))
    return out


@functools.lru_cache(maxsize=1)
def _normal(features: int) -> Floats:
    return np.random.default_rng(0).standard_normal((features, _PROBES))


def _probes(policy: PolynomialPolicy, bound: float) -> Floats:
    """Typical features, one in each row, for some random observations."""
    sizes = _feature_sizes(policy, bound)
    probes = sizes[:, None] * _normal(len(sizes))
    return probes if policy.input_offset is None else probes + policy.input_offset[:, None]


def _fresh_noise(settings: PolicySettings) -> Floats:
    """One slot's deviation after encrypting with the secret key, and with the public one."""
    degree = settings.parameters.degree
    secret = _SIGMA * math.sqrt(degree / 2)
    # A prime for key switching brings public-key noise down to that of a rescale.
    public = degree / 6 if settings.parameters.deep else secret * math.sqrt(4 * degree / 3)
    return np.array([secret / settings.scale, public / settings.scale])


@np.errstate(all="ignore")
def rescale(policies: Sequence[PolynomialPolicy], settings: PolicySettings) -> Scaled:
    """Fit policies of one shape to a key, following typical values and their noise through each layer."""
    parameters = settings.parameters
    x = np.stack([_probes(policy, settings.bound) for policy in policies])
    # What each neuron has been divided by.
    gains = np.ones(x.shape[:2])
    variance = _fresh_noise(settings)[:, None, None] ** 2 * gains
    scale = settings.scale
    layers = []
    for index in range(len(settings.layers) - 1):
        if index:
            # Squaring a value of size 1 doubles its noise.
            x = x**2
            gains = gains**2
            scale = scale**2
            variance = 4 * variance
        matrix = np.stack([policy.weights[index] for policy in policies]) * gains[:, None, :]
        bias = np.stack([policy.biases[index] for policy in policies])
        y = matrix @ x + bias[..., None]
        typical = _rms(y)
        if parameters.deep:
            gains = typical
            weight_scale = 2.0 ** settings.weight_bits[index]
        else:
            # A sum over k rows takes 1/k of its size in the polynomial. So if no features within the bound
            # take a score past k, none can overflow, and a larger value tells the owner of damage.
            gains = (abs(matrix).sum(axis=2) * (settings.bound + 1) + 2 * abs(bias)) / settings.summed
            weight_scale = parameters.capacity / scale
        if not (np.isfinite(typical).all() and np.isfinite(gains).all()):
            raise RangeError("The policy's weights overflow 64-bit floats. Scale them down.")
        if index == len(settings.layers) - 2:
            exponents = np.where(gains > 0, np.frexp(gains)[1] - parameters.deep, _VANISH)
            gains = np.ldexp(1.0, exponents)
        shrink = np.where(gains > 0, 1 / gains, 0)
        matrix = matrix * shrink[..., None]
        layers.append((matrix, bias * shrink, weight_scale))

        # Rounding a weight adds a variance of N/24 to its slot, and a rescale a deviation of N/6.
        rounding = parameters.degree / 24 / weight_scale**2 * (_rms(x) ** 2).sum(axis=1, keepdims=True)
        variance = (matrix * matrix @ variance[..., None])[..., 0] + rounding
        if parameters.deep:
            scale *= weight_scale / parameters.primes[-2 - index]
            variance += (parameters.degree / 6 / scale) ** 2
        x = y * shrink[..., None]
    noise = np.where(gains > 0, np.sqrt(variance) * gains / typical, 0).max(axis=(1, 2))
    weights, biases, weight_scales = map(list, zip(*layers, strict=True))
    return Scaled(weights, biases, weight_scales, exponents.astype(np.int16), noise)
