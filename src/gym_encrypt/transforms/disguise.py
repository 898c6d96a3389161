"""What the transforms share that blur an observation and keep its shape, dtype and units."""

import math
from numbers import Real
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from gym_encrypt.transforms.base import Array, Protection
from gym_encrypt.transforms.reference import ReferenceSource, resolve_reference

# From here on, a float64 does not hold every whole number.
EXACT_INTEGERS = 2.0**53


def positive_number(value: object, name: str, most: float = math.inf) -> float:
    """Read an argument that is finite, above 0 and at most ``most``."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and 0 < number <= most:
            return number
    limit = f" and at most {most:g}" if math.isfinite(most) else ""
    raise ValueError(f"{name} must be a finite number above 0{limit}, not {shown(value)}.")


def shown(argument: object) -> str:
    """An argument for an error. Anything but a number may be the reference, in the wrong place."""
    if isinstance(argument, Real):
        return str(argument)
    return f"a value of type {type(argument).__name__}"


class Disguise(Protection):
    """Maps observations into a Box of the same shape and dtype."""

    def __init__(self, source: Space[Any]) -> None:
        super().__init__(source)
        self.size = math.prod(self.shape)

    def _set_bounds(self, low: Array, high: Array) -> None:
        self.space = Box(low.astype(self.dtype), high.astype(self.dtype), dtype=self.dtype.type)
        self._low = self.space.low.ravel()
        self._high = self.space.high.ravel()

    def _clip(self, rows: Array) -> Array:
        """A copy of flat observations, within the bounds."""
        clipped: Array = np.minimum(np.maximum(rows, self._low), self._high)
        return clipped

    def _nearest_in_space(self, rows: Array) -> Array:
        """Flat observations of any precision, within the bounds and in the space's dtype."""
        if self.dtype.kind != "f":
            rows = np.rint(rows)
        return self._clip(rows).astype(self.dtype)


class ReferenceDisguise(Disguise):
    """A disguise that draws on the owner's reference observations. No error shows a value of theirs."""

    def __init__(self, source: Space[Any], reference: ReferenceSource) -> None:
        super().__init__(source)
        self.reference_set = resolve_reference(reference, self.name)
        # The provider sees the bounds, so they must not come from the reference.
        self._set_bounds(self.source.low, self.source.high)

    def _check_numbers(self, x: Array) -> None:
        if self.dtype.kind == "f" and np.count_nonzero(np.isnan(x)):
            raise self._refuse_nan("is near no value")

    def _reference_rows(self) -> Array:
        """The reference as flat observations of the space."""
        observations = self.reference_set.secret_observations()
        if observations.shape[1:] != self.shape:
            raise self._refuse(
                f"a reference with one observation in each row, and got one of shape {observations.shape}",
                "Stack observations of the env that you wrap.",
            )
        rows = observations.reshape(-1, self.size)
        if self.dtype.kind != "f" and rows.dtype.kind == "f" and (rows % 1).any():
            raise self._refuse(
                "a reference of whole numbers, and got fractions", "Record it from the env that you wrap."
            )
        # Many envs stray beyond their bounds now and then.
        is_outside = ((rows < self._low) | (rows > self._high)).any(axis=1)
        if is_outside.mean() > 0.5:
            raise ValueError(
                f"{self.name} got a reference that lies mostly outside the env's space. Record it from the "
                "env that you wrap, or make the env's observation_space match its observations."
            )
        with np.errstate(over="ignore"):
            rows = self._clip(rows).astype(self.dtype, copy=False)
        if not np.isfinite(rows).all():
            raise self._refuse(
                "a reference of finite numbers, and got NaN or infinity", "Leave those observations out."
            )
        return rows
