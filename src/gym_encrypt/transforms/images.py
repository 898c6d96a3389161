"""Transforms of pictures, which have shape (rows, columns) or (rows, columns, channels)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from gym_encrypt.extras import opencv
from gym_encrypt.transforms.base import UINT8, Array, Transform, whole_numbers

_LUMA = np.array([0.299, 0.587, 0.114])
_OPENCV_CHANNELS = 4


class ImageTransform(Transform):
    """A transform that needs rows and columns."""

    def __init__(self, source: Space[Any]) -> None:
        super().__init__(source)
        if len(self.shape) not in (2, 3):
            raise self._refuse(
                "a picture of shape (rows, columns) or (rows, columns, channels)",
                "Reshape it with ReshapeObservation; to pad a vector, use PKCS7Pad.",
            )

    def _averages(self, shape: tuple[int, ...]) -> Box:
        """The space of weighted means of the source's values."""
        self._range = self.source.low.min(), self.source.high.max()
        low, high = (np.full(shape, limit) for limit in self._range)
        return Box(low, high, dtype=self.dtype.type)

    def _restore(self, means: Array) -> Array:
        """Bring float means back to the source's dtype. Rounding error must not leave the space."""
        out: Array = np.clip(means if self.dtype.kind == "f" else np.rint(means), *self._range)
        return out.astype(self.dtype, copy=False)


class Downsample(ImageTransform):
    """Area average."""

    def __init__(self, source: Space[Any], factor: int | Sequence[int] = 8) -> None:
        super().__init__(source)
        down, across = whole_numbers(factor, 2, 1, "Downsample's factor")
        rows, columns = self.shape[0] // down, self.shape[1] // across
        if not rows or not columns:
            raise self._refuse(f"at least {down} rows and {across} columns", "Pass a smaller factor.")
        self.space = self._averages((rows, columns, *self.shape[2:]))
        self._size = columns, rows
        self._native = self.dtype == UINT8 and self.shape[2:] in ((), (2,), (3,), (4,))

    def _one(self, x: Array) -> Array:
        if self._native:
            return self._resize(x)
        planes = np.atleast_3d(x).astype(np.result_type(self.dtype, np.float32), copy=False)
        parts = [
            self._resize(planes[..., first : first + _OPENCV_CHANNELS])
            for first in range(0, planes.shape[2], _OPENCV_CHANNELS)
        ]
        return self._restore(np.dstack(parts).reshape(self.space.shape))

    def _resize(self, picture: Array) -> Array:
        cv2 = opencv()
        smaller: Array = cv2.resize(picture, self._size, None, 0, 0, cv2.INTER_AREA)
        return smaller


class Grayscale(ImageTransform):
    """ITU-R BT.601 luma."""

    def __init__(self, source: Space[Any]) -> None:
        super().__init__(source)
        if self.shape[2:] != (3,):
            raise self._refuse(
                "an RGB picture of shape (rows, columns, 3)",
                "Leave it out if the picture is gray, or put the channels last with TransformObservation.",
            )
        self.space = self._averages(self.shape[:2])

    def _one(self, x: Array) -> Array:
        if self.dtype == UINT8:
            cv2 = opencv()
            gray: Array = cv2.cvtColor(x, cv2.COLOR_RGB2GRAY)
            return gray
        return self._restore(x @ _LUMA)

    def _many(self, batch: Array) -> Array:
        # Pixels are independent, so a batch is one tall picture.
        return self._one(batch.reshape(-1, *self.shape[1:]))


class Crop(ImageTransform):
    """Cut a border off."""

    def __init__(self, source: Space[Any], border: int | Sequence[int] = 1) -> None:
        super().__init__(source)
        self.border = top, bottom, left, right = whole_numbers(border, 4, 0, "Crop's border")
        rows, columns = self.shape[:2]
        if top + bottom >= rows or left + right >= columns:
            raise self._refuse(f"something inside a border of {self.border}", "Pass a smaller border.")
        self._inside = slice(top, rows - bottom), slice(left, columns - right)
        self.space = Box(self._one(self.source.low), self._one(self.source.high), dtype=self.dtype.type)

    def _one(self, x: Array) -> Array:
        return x[self._inside].copy()

    def _many(self, batch: Array) -> Array:
        return batch[:, *self._inside].copy()
