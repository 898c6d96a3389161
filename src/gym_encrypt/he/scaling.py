"""Rescaling of weights to the precision and range of the parameters, or their refusal.

Every neuron is divided by its typical size, and the next layer makes up for it. The scores' factors
travel with the reply as powers of two, so the owner gets the scores of the original policy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gym_encrypt.errors import RangeError
from gym_encrypt.he.policy import Floats, PolynomialPolicy
from gym_encrypt.he.public import Settings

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


@np.errstate(all="ignore")
def rescale(policies: Sequence[PolynomialPolicy], settings: Settings) -> Scaled:
    """Fit policies of one shape to a key."""
    parameters, depth = settings.parameters, len(policies[0].weights)
    sizes = np.stack([_feature_sizes(policy, settings.bound) for policy in policies])
    x = sizes[..., None] * np.random.default_rng(0).standard_normal((sizes.shape[1], _PROBES))
    for probes, policy in zip(x, policies, strict=True):
        if policy.input_offset is not None:
            probes += policy.input_offset[:, None]
    # One slot's deviation after a rescale, after rounding, and after either way of encrypting. A prime
    # for key switching brings public-key noise down to that of a rescale.
    rescale_noise, rounding_noise = parameters.degree / 6, math.sqrt(parameters.degree / 24)
    secret_noise = _SIGMA * math.sqrt(parameters.degree / 2)
    public_noise = rescale_noise if parameters.deep else secret_noise * math.sqrt(4 * parameters.degree / 3)
    fresh = np.array([secret_noise, public_noise]) / settings.scale
    variance = fresh[:, None, None] ** 2 * np.ones(sizes.shape)
    gains, scale = np.ones(sizes.shape), settings.scale
    weights, biases, weight_scales = [], [], []
    for index in range(depth):
        if index:
            x, gains, variance, scale = x * x, gains * gains, 4 * variance, scale * scale
        matrix = np.stack([policy.weights[index] for policy in policies]) * gains[:, None, :]
        bias = np.stack([policy.biases[index] for policy in policies])
        y = matrix @ x + bias[..., None]
        gains = typical = _rms(y)
        if not parameters.deep:
            # A sum over k rows takes 1/k of its size in the polynomial. So if no features within the bound
            # take a score past k, none can overflow, and a larger value tells the owner of damage.
            gains = (abs(matrix).sum(axis=2) * (settings.bound + 1) + 2 * abs(bias)) / settings.summed
        if not (np.isfinite(typical).all() and np.isfinite(gains).all()):
            raise RangeError("The policy's weights overflow 64-bit floats. Scale them down.")
        if index == depth - 1:
            exponents = np.where(gains > 0, np.frexp(gains)[1] - parameters.deep, _VANISH)
            gains = np.ldexp(1.0, exponents)
        shrink = np.where(gains > 0, 1 / gains, 0)
        matrix, bias = matrix * shrink[..., None], bias * shrink
        weight_scale = (
            2.0 ** parameters.weight_bits[index] if parameters.deep else parameters.linear_scale / scale
        )
        rounding = (rounding_noise / weight_scale) ** 2 * (_rms(x) ** 2).sum(axis=1, keepdims=True)
        variance = (matrix * matrix @ variance[..., None])[..., 0] + rounding
        if parameters.deep:
            scale *= weight_scale / parameters.primes[-2 - index]
            variance += (rescale_noise / scale) ** 2
        x = y * shrink[..., None]
        weights.append(matrix)
        biases.append(bias)
        weight_scales.append(weight_scale)
    noise = np.where(gains > 0, np.sqrt(variance) * gains / typical, 0).max(axis=(1, 2))
    return Scaled(weights, biases, weight_scales, exponents.astype(np.int16), noise)
