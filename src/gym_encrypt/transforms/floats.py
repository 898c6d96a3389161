"""Bytes as a network's input."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from gym_encrypt.transforms.base import SMALL, UINT8, Array, Transform

_FLOAT32 = np.dtype(np.float32)
_FULL = np.array(255, _FLOAT32)


class ToFloat(Transform):
    """Each byte over 255, or its eight bits, the most significant first, along the last axis."""

    def __init__(self, source: Space[Any], bits: bool = False) -> None:
        super().__init__(source)
        if self.dtype != UINT8 or not self.shape:
            raise self._refuse("an array of uint8", "Put it after a cipher, Discretize or PKCS7Pad.")
        self._bits = bits
        self.space = Box(0, 1, (*self.shape[:-1], self.shape[-1] * (8 if bits else 1)), np.float32)

    def _many(self, batch: Array) -> Array:
        if self._bits:
            return np.unpackbits(batch, axis=-1).astype(_FLOAT32)
        if batch.size > 64 * SMALL:
            # Beyond the cache, one pass beats two.
            out: Array = np.divide(batch, _FULL, order="C")
            return out
        out = batch.astype(_FLOAT32, "C")
        out /= _FULL
        return out

    _one = _many

    def _invert(self, batch: Array) -> Array:
        top = 1 if self._bits else 255
        levels = np.rint(batch * top)
        if not ((abs(levels - batch * top) < 0.01) & (levels >= 0) & (levels <= top)).all():
            raise ValueError(
                "These values are not ToFloat's output. Pass the observation as the env gave it."
            )
        return np.packbits(levels.astype(UINT8), axis=-1) if self._bits else levels.astype(UINT8)
