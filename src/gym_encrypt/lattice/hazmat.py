"""Hazardous material: all code that reads or edits the bytes of SEAL's payloads, and why that is sound.

It relies on the layout of SEAL 4's uncompressed format, which the tests pin on both bindings.

Checking sizes
    The size and nesting of each key is checked before SEAL allocates anything for it. That only refuses.
Relabelling
    A payload's minor version is set to 1, which both bindings read. The format of these objects is the same
    from 4.1 to 4.4, and no other byte changes.
Sample extraction
    :func:`keep_sums` is a public function of a ciphertext, computed with no key. So it cannot show the
    provider anything. A mistake in it gives values far out of range, which the owner refuses.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gym_encrypt.errors import FormatError
from gym_encrypt.lattice.parameters import Parameters

_HEADER = struct.Struct("<HBBBBHQ")
_WORD = struct.Struct("<Q")
_MAGIC = 0xA15E
_MINOR_VERSION_AT = 4
_CIPHERTEXT_ARRAY_AT = 89
_SECRET_ARRAY_AT = 64
_ARRAY_PREFIX = 24
_SWITCHING_KEYS_AT = 48


class Material(NamedTuple):
    """A key's payloads. One that is absent is empty."""

    public: bytes
    relin: bytes = b""
    galois: bytes = b""
    secret: bytes = b""

    def __repr__(self) -> str:
        # Debuggers and error reporters print local variables.
        return "<key material>"


def ciphertext_bytes(parameters: Parameters, primes: int) -> int:
    """The length of a ciphertext that has ``primes`` primes left."""
    return _CIPHERTEXT_ARRAY_AT + _ARRAY_PREFIX + 2 * 8 * parameters.degree * primes


def _portable(payload: bytes, objects: Iterable[tuple[int, int]]) -> bytes:
    """Check the header of each nested (offset, size), and label it SEAL 4.1, which both bindings read."""
    out = bytearray(payload)
    for offset, size in objects:
        if offset + size > len(out):
            raise FormatError("A SEAL payload is truncated.")
        magic, _, major, _, compression, _, stated = _HEADER.unpack_from(out, offset)
        if (magic, major, compression, stated) != (_MAGIC, 4, 0, size):
            raise FormatError("A SEAL payload is damaged, compressed, or for other parameters.")
        out[offset + _MINOR_VERSION_AT] = 1
    return bytes(out)


def _nested(offset: int, size: int, array_at: int) -> list[tuple[int, int]]:
    return [(offset, size), (offset + array_at, size - array_at)]


def portable_ciphertext(payload: bytes) -> bytes:
    """A ciphertext that either binding reads."""
    return _portable(payload, _nested(0, len(payload), _CIPHERTEXT_ARRAY_AT))


def keep_sums(payload: bytes, parameters: Parameters, rows: int) -> bytearray:
    """Reduce a one-prime ciphertext to the sums down its ``rows`` rows of slots, with no rotation key.

    Those sums are every ``rows``-th coefficient of the plaintext polynomial, and depend on the same
    coefficients of the ciphertext's first polynomial alone. In SEAL's bit-reversed NTT form, these are
    fixed by the sums of runs of ``rows`` words. Keeping just those leaves the sums decryptable, and turns
    all else into noise as wide as the modulus. It is sample extraction, as in Cheetah (Huang et al., 2022).
    """
    out = bytearray(payload)
    runs = np.ndarray((parameters.degree // rows, rows), "<u8", out, _CIPHERTEXT_ARRAY_AT + _ARRAY_PREFIX)
    sums = runs @ np.ones(rows, np.uint64) % np.uint64(parameters.primes[0])
    runs[...] = 0
    runs[:, 0] = sums
    return out


def _switching_keys(payload: bytes, parameters: Parameters, count: int) -> bytes:
    if not count and not payload:
        return b""
    size = ciphertext_bytes(parameters, len(parameters.primes))
    objects = [(0, len(payload))]
    offset = _SWITCHING_KEYS_AT + _WORD.size
    try:
        for _ in range(min(_WORD.unpack_from(payload, _SWITCHING_KEYS_AT)[0], parameters.degree + 1)):
            parts = _WORD.unpack_from(payload, offset)[0]
            offset += _WORD.size
            if parts not in (0, parameters.levels):
                raise FormatError("An evaluation key is damaged or for other parameters.")
            for _ in range(parts):
                objects += _nested(offset, size, _CIPHERTEXT_ARRAY_AT)
                offset += size
    except struct.error:
        raise FormatError("An evaluation key is truncated.") from None
    if offset != len(payload) or len(objects) != 1 + 2 * parameters.levels * count:
        raise FormatError("The evaluation keys are not those that these layers need.")
    return _portable(payload, objects)


def portable_keys(material: Material, parameters: Parameters, rotations: int) -> Material:
    """Keys that either binding reads, once they are seen to have exactly the expected structure."""
    primes = len(parameters.primes)
    secret_size = _SECRET_ARRAY_AT + _ARRAY_PREFIX + 8 * parameters.degree * primes
    if len(material.public) != ciphertext_bytes(parameters, primes):
        raise FormatError("The public key is truncated or for other parameters.")
    return Material(
        portable_ciphertext(material.public),
        _switching_keys(material.relin, parameters, int(parameters.deep)),
        _switching_keys(material.galois, parameters, rotations),
        material.secret and _portable(material.secret, _nested(0, secret_size, _SECRET_ARRAY_AT)),
    )
