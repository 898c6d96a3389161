"""Any observation, action or entry of ``info``, as numbers and as bytes."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_encrypt.transforms import BLOCK, Array

_KEPT_NUMBERS = 512
# So many bytes that are not zero do not turn up in a ciphertext by chance.
_DISTINCTIVE_BYTES = 8


def entries(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts, under names such as ``debug.position``."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from entries(item, f"{path}.{name}" if path else str(name))
    else:
        yield path, value


def _parts(value: Any) -> list[Array]:
    """The flat arrays in any value. What is not a number counts as the bytes of its text."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [part for item in value for part in _parts(item)] or [np.zeros(1, np.uint8)]
    array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
    if array.dtype.kind in "buif":
        return [array.ravel()]
    return [np.frombuffer(str(value).encode(), np.uint8)]


def as_numbers(value: Any) -> Array:
    """All numbers of a value, in one new array."""
    return np.concatenate(_parts(value))


def as_bytes(value: Any) -> Array:
    """All bytes of a value, in one new array."""
    return np.concatenate([part.view(np.uint8) for part in _parts(value)])


def thin(rows: Array, most: int) -> Array:
    """A copy of at most ``most`` evenly spaced rows."""
    return rows[:: math.ceil(len(rows) / most) or 1].copy()


def some_numbers(value: Any) -> Array:
    """An even sample of each array in a value, so that a short array beside a long one stays whole."""
    return np.concatenate([thin(part, _KEPT_NUMBERS) for part in _parts(value)])


def digest(data: Array) -> bytes:
    """A hash of a flat array."""
    return hashlib.sha256(data.data).digest()


def histogram(data: Array) -> bytes:
    """A hash of how often each byte occurs."""
    return digest(np.bincount(data, minlength=256))


def contains(shown: Array, secret: Array) -> bool:
    """Whether the bytes ``secret`` stand anywhere in the bytes ``shown``, and not by chance."""
    return bool(np.count_nonzero(secret) >= _DISTINCTIVE_BYTES) and secret.tobytes() in shown.tobytes()


def is_in_the_clear(shown: Any, secret: Any) -> bool:
    """Whether ``shown`` is ``secret``: as it is, padded, beside other data, or turned into floats."""
    shown_bytes = as_bytes(shown)
    secret_bytes = as_bytes(secret)
    if contains(shown_bytes, secret_bytes):
        return True
    if secret_bytes.size >= BLOCK and np.array_equal(shown_bytes[: secret_bytes.size], secret_bytes):
        return True
    shown_numbers = as_numbers(shown)
    forms = shown_numbers, np.rint(shown_numbers * 255.0)
    return any(np.array_equal(form, as_numbers(secret)) for form in forms)
