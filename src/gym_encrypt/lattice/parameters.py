"""SEAL's parameters. SEAL refuses any beyond the Homomorphic Encryption Standard's limits for 128 bits."""

import math
from dataclasses import dataclass
from typing import Literal

Scheme = Literal["ckks", "bfv"]

DEFAULT_BOUND = 1024.0


@dataclass(frozen=True)
class Parameters:
    """One set of parameters.

    Attributes:
        number: The set's name in files and headers.
        scheme: "ckks" or "bfv".
        degree: The ring's degree N.
        primes: The coefficient modulus. If there are several, the last serves key switching only.
        max_bound: The largest ``bound`` that the set carries.
        plain_modulus: BFV's t.
        deep: Whether ciphertexts are squared, which takes a relinearisation key and uses primes up.
    """

    number: int
    scheme: Scheme
    degree: int
    primes: tuple[int, ...]
    max_bound: float = 2.0**30
    plain_modulus: int = 0
    deep: bool = False

    @property
    def paired(self) -> bool:
        """Whether each complex slot holds two values. Squaring would mix them."""
        return self.scheme == "ckks" and not self.deep

    @property
    def slots(self) -> int:
        """How many values one ciphertext holds."""
        return self.degree // 2 if self.deep else self.degree

    @property
    def levels(self) -> int:
        """How many primes a fresh ciphertext has."""
        return max(1, len(self.primes) - 1)

    @property
    def capacity(self) -> float:
        """A quarter of the first prime: the most that a value times its scale may be, with room for noise."""
        return 2.0 ** (self.primes[0].bit_length() - 2)

    def spare_bits(self, bound: float) -> float:
        """log2 of the largest scale at which values up to ``bound`` fit."""
        return math.log2(self.capacity / max(bound, 1))


BFV = Parameters(0, "bfv", 2048, (0x3FFFFFFFFED001,), 2.0**36, plain_modulus=0x3FFFFEB001)
STORAGE = Parameters(1, "ckks", 2048, (0x3FFFFFFFFED001,))
MATRICES = Parameters(16, "ckks", 2048, (0xFFFFFFFFC001,))
