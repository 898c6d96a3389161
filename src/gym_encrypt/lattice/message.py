"""A homomorphic message: a 64-byte header, a reply's exponents if any, then SEAL's payloads."""

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_encrypt.errors import FormatError
from gym_encrypt.lattice.packing import Layout

Ciphertext = NDArray[np.uint8]
EXPONENT = np.dtype("<i2")

_MAGIC = b"GEHE"
_VERSION = 1
_FORMAT = struct.Struct("<4sB???B16s5I19x")
HEADER_BYTES = _FORMAT.size


class Header(NamedTuple):
    """What a message says of itself."""

    reply: bool
    """Whether the provider computed it. Each of its values then comes with a power of two."""
    batched: bool
    noisy: bool
    """Whether it was encrypted with the public key, which adds more noise than the secret key does."""
    parameters: int
    fingerprint: str
    layout: Layout


def write(header: Header, parts: Sequence[bytes | bytearray]) -> Ciphertext:
    """A message as a new array."""
    start = _FORMAT.pack(_MAGIC, _VERSION, *header[:4], bytes.fromhex(header.fingerprint), *header.layout)
    return np.frombuffer(bytearray().join([start, *parts]), np.uint8)


def is_stack(message: Any) -> bool:
    """Whether this is one message per row, as a vector env gives them."""
    return isinstance(message, np.ndarray) and message.ndim == 2


def read(message: Any) -> tuple[Header, memoryview]:
    """The header of a message, which is bytes or an array of them, and what follows it."""
    if not isinstance(message, bytes | bytearray | memoryview):
        array = np.asarray(message)
        if array.dtype != np.uint8 or array.ndim != 1:
            raise FormatError(
                f"A homomorphic ciphertext is one flat uint8 array, but got shape {array.shape}, "
                f"{array.dtype}. Pass one observation of HomomorphicEncrypt, unchanged."
            )
        message = np.ascontiguousarray(array)
    data = memoryview(message)
    if len(data) < HEADER_BYTES or data[:4] != _MAGIC:
        raise FormatError("This is not a homomorphic ciphertext of gym-encrypt, or it is truncated.")
    return _parse(bytes(data[:HEADER_BYTES])), data[HEADER_BYTES:]


# Each step of a conversation has the same two headers.
@functools.lru_cache(maxsize=64)
def _parse(start: bytes) -> Header:
    _, version, reply, batched, noisy, parameters, fingerprint, *layout = _FORMAT.unpack(start)
    if version != _VERSION:
        raise FormatError(
            f"The ciphertext has format version {version}, but this gym-encrypt reads version {_VERSION}. "
            "Upgrade whichever side is older."
        )
    return Header(reply, batched, noisy, parameters, fingerprint.hex(), Layout(*layout))
