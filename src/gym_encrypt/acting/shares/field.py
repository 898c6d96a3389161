"""Whole numbers modulo the prime that all shares live under."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.int64]

PRIME = 2**47 - 81919
LIMIT = 0.98 * PRIME / 4
"""The most that a layer's value may be. It leaves room to tell the value's sign and to rescale it."""


def reduce(x: Words) -> Words:
    """``x`` modulo the prime. NumPy divides by a constant several times faster than it takes a remainder."""
    return x - x // PRIME * PRIME


def signed(x: Words) -> Words:
    """The number nearest to 0 that equals ``x``."""
    return reduce(x + PRIME // 2) - PRIME // 2


def multiply(x: Words, y: Words, product: Callable[..., Words] = np.multiply) -> Words:
    """A small multiple of the prime away from ``product(x, y)``, which may be a sum of up to 2**15 products.

    The integers give the last 64 bits exactly, and the floats tell how many primes to take off.
    """
    primes = product(x.astype(np.float64), y.astype(np.float64)) * (1 / PRIME)
    near: Words = product(x, y) - primes.astype(np.int64) * PRIME
    return near


def add_up(x: Words) -> Words:
    """The sums along the last axis. On a short one this is several times faster than ``sum``."""
    sums: Words = np.einsum("...i->...", x)
    return sums


def whole(x: NDArray[np.float64]) -> Words:
    """The nearest whole numbers."""
    return np.rint(x).astype(np.int64)
