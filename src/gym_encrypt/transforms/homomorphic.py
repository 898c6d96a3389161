"""Homomorphic encryption as a transform."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from gym_encrypt.container import StrPath
from gym_encrypt.errors import RangeError
from gym_encrypt.keys import resolve
from gym_encrypt.lattice import LatticeKey
from gym_encrypt.transforms.base import Array, byte_space
from gym_encrypt.transforms.ciphers import Cipher

# Encrypting with the public key, as Pyfhel does, adds about 50 times the noise.
_PUBLIC_KEY_NOISE = 64


def _max_error(key: LatticeKey) -> float:
    """The most that a value is off after decryption: 20 or more standard deviations of the noise."""
    if key.parameters.scheme == "bfv":
        return 0.0
    public = key.public()
    noise = key.parameters.degree / public.settings.scale
    if public.backend == "pyfhel":
        noise *= _PUBLIC_KEY_NOISE
    # The encoder's own floats round too, in proportion to the largest value.
    return noise + key.bound * 2.0**-45


def check_whole_numbers(cipher: Cipher) -> None:
    """Refuse to read whole numbers if rounding might give a neighbour."""
    if cipher.max_error >= 0.5:
        raise RangeError(
            f"Under this key a value can be off by {cipher.max_error:.2g}, so whole numbers may come back "
            "wrong. Use a key with a smaller bound or without layers, or a BFV key."
        )


class HomomorphicEncrypt(Cipher):
    """Each observation in a ciphertext message of its own."""

    key: LatticeKey
    randomised = True

    def __init__(self, source: Space[Any], key: LatticeKey | StrPath) -> None:
        super().__init__(source)
        self.key = resolve(key, LatticeKey, self.name)
        if self.key.parameters.scheme == "bfv" and self.dtype.kind == "f":
            raise self._refuse("integers under a BFV key", "Use a CKKS key, or wrap the env in Discretize.")
        self.space = byte_space(self.key.ciphertext_bytes(math.prod(self.shape)))
        self.max_error = _max_error(self.key)

    def _one(self, x: Array) -> Array:
        return self.key.encrypt(x)

    def _invert(self, batch: Array) -> Array:
        values = self.key.decrypt(batch)
        if self.dtype.kind != "f":
            check_whole_numbers(self)
            whole: Array = np.rint(values)
            return whole.astype(self.dtype)
        # Noise can push a value past a bound of the space. One far beyond it is the env's own, and stays.
        inside = values.clip(self.source.low.ravel(), self.source.high.ravel())
        return np.where(abs(inside - values) <= self.max_error, inside, values).astype(self.dtype)
