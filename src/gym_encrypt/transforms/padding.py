"""Padding to whole AES blocks."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from gym_encrypt.transforms.base import BLOCK, SMALL, UINT8, Array, Transform, byte_space
from gym_encrypt.transforms.images import ImageTransform

WALL = 100


def pkcs7_size(nbytes: int) -> int:
    """The length of ``nbytes`` after PKCS#7, which always adds 1 to 16 bytes."""
    return nbytes + BLOCK - nbytes % BLOCK


class WallPad(ImageTransform):
    """Add rows below and columns on the right: the smallest area of whole blocks, fewer rows on a tie."""

    def __init__(self, source: Space[Any], value: float | None = None) -> None:
        super().__init__(source)
        rows, columns = self.shape[:2]
        pixel = self.nbytes // (rows * columns)
        _, *size = min(
            (down * across, down, across)
            for down, across in itertools.product(range(rows, rows + BLOCK), range(columns, columns + BLOCK))
            if down * across * pixel % BLOCK == 0
        )
        least, most = self.source.low.min().item(), self.source.high.max().item()
        fill = min(max(WALL, least), most) if value is None else value
        if not least <= fill <= most:
            raise ValueError(f"WallPad's value {value!r} is outside the space. Pass {least} to {most}.")
        self._inside = slice(rows), slice(columns)
        self._template = np.full((*size, *self.shape[2:]), fill, self.dtype)
        low, high = np.full_like(self._template, least), np.full_like(self._template, most)
        low[self._inside], high[self._inside] = self.source.low, self.source.high
        self.space = Box(low, high, dtype=self.dtype.type)

    def _one(self, x: Array) -> Array:
        if self.nbytes > 32 * SMALL:
            return self._many(x[None])[0, ...]
        out = self._template.copy()
        out[self._inside] = x
        return out

    def _many(self, batch: Array) -> Array:
        out, (rows, columns) = np.empty((len(batch), *self._template.shape), self.dtype), self.shape[:2]
        if self.nbytes > SMALL:
            out[:, rows:] = out[:, :, columns:] = self._template.flat[0]
        else:
            out[:] = self._template
        out[:, :rows, :columns] = batch
        return out

    def _invert(self, batch: Array) -> Array:
        return batch[:, *self._inside].copy()


class PKCS7Pad(Transform):
    """The observation's bytes, then n bytes of value n."""

    def __init__(self, source: Space[Any], shape: Sequence[int] | None = None) -> None:
        super().__init__(source)
        size = pkcs7_size(self.nbytes)
        self._out = (size,) if shape is None else tuple(np.atleast_1d(shape).tolist())
        if math.prod(self._out) != size or min(self._out) < 1:
            raise self._refuse(
                f"a shape of exactly {size} bytes, and got {shape!r}", f"Pass one such as {size // 16, 16}."
            )
        self._tail = np.full(size - self.nbytes, size - self.nbytes, UINT8)
        self.space = byte_space(*self._out)

    def _one(self, x: Array) -> Array:
        return np.ndarray(self._out, UINT8, bytearray().join((x.ravel().data, self._tail.data)))

    def _many(self, batch: Array) -> Array:
        out = np.empty((len(batch), self.nbytes + self._tail.size), UINT8)
        out[:, : self.nbytes] = self._bytes(batch)
        out[:, self.nbytes :] = self._tail
        return out

    def _invert(self, batch: Array) -> Array:
        rows = batch.reshape(len(batch), -1)
        if (rows[:, self.nbytes :] != self._tail).any():
            raise ValueError("The PKCS#7 padding is wrong: the observation is damaged or under another key.")
        return rows[:, : self.nbytes].copy().view(self.dtype)
