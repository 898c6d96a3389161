"""A key's settings, and the part of it that the provider gets."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_encrypt.errors import FormatError, WrongKeyError
from gym_encrypt.keys import derive
from gym_encrypt.lattice import backends, hazmat, message
from gym_encrypt.lattice.backends import Backend, BackendName
from gym_encrypt.lattice.hazmat import Material
from gym_encrypt.lattice.message import Header
from gym_encrypt.lattice.packing import Layout
from gym_encrypt.lattice.parameters import Parameters


class Settings:
    """What a key is for. These pack values densely, and expect no reply. A subclass may do otherwise.

    Args:
        parameters: SEAL's parameters.
        bound: The public limit on each value's magnitude.
    """

    parameters: Parameters
    bound: float
    scale: float
    rotations: Sequence[int] = ()
    """The steps for which the key has rotation keys."""

    def __init__(self, parameters: Parameters, bound: float) -> None:
        if not isinstance(bound, numbers.Real) or not 0 < bound <= parameters.max_bound:
            raise ValueError(
                f"bound must be above 0 and at most {parameters.max_bound:.0f} for {parameters.scheme}, not "
                f"{bound!r}. Scale larger features down."
            )
        self.parameters = parameters
        self.bound = float(bound)
        self.scale = 2.0 ** (math.floor(parameters.spare_bits(bound)) - 1)

    def layout(self, count: int, size: int, reply: bool = False) -> Layout:
        """Where ``count`` vectors of ``size`` values lie. It raises ``ValueError`` if they cannot."""
        if reply:
            raise ValueError("This key expects no reply.")
        slots = self.parameters.slots
        lanes = max(1, min(count, slots // size))
        return Layout(count, size, lanes, lanes, math.ceil(size * lanes / slots))

    def payload_bytes(self, reply: bool = False) -> int:
        """The length of one ciphertext. A reply has one prime left."""
        return hazmat.ciphertext_bytes(self.parameters, 1 if reply else self.parameters.levels)

    def message_bytes(self, layout: Layout, reply: bool = False) -> int:
        """The length of a whole message."""
        exponents = layout.vectors * layout.size * message.EXPONENT.itemsize if reply else 0
        return message.HEADER_BYTES + exponents + layout.ciphertexts * self.payload_bytes(reply)


class PublicKey:
    """A key's settings and evaluation keys. It cannot decrypt."""

    def __init__(self, settings: Settings, material: Material, backend: BackendName | None = None) -> None:
        self.settings = settings
        self.backend = backends.pick(backend)
        self.material = hazmat.portable_keys(
            material._replace(secret=b""), settings.parameters, len(settings.rotations)
        )
        self.fingerprint = derive(self.material.public, "he-fingerprint", 16).hex()

    @functools.cached_property
    def engine(self) -> Backend:
        """SEAL, loaded with public material only."""
        return backends.open_backend(self.backend, self.settings.parameters, self.material)

    def header(self, layout: Layout, batched: bool, reply: bool = False) -> Header:
        """The header of a message under this key."""
        noisy = self.backend == "pyfhel" and not reply
        return Header(reply, batched, noisy, self.settings.parameters.number, self.fingerprint, layout)

    def open(self, ciphertext: Any) -> tuple[Header, NDArray[np.int16], list[bytes]]:
        """Check a message against this key; return its header, its exponents and its payloads."""
        header, body = message.read(ciphertext)
        if header.fingerprint != self.fingerprint:
            raise WrongKeyError(
                f"The ciphertext is under the key {header.fingerprint}, but this key is {self.fingerprint}. "
                "Use the key that encrypted it."
            )
        if not self._fits(header):
            raise FormatError("The ciphertext's header is damaged: its layout does not fit its key.")
        if message.HEADER_BYTES + len(body) != self.settings.message_bytes(header.layout, header.reply):
            raise FormatError("The ciphertext is truncated or damaged: it is not as long as its header says.")
        length = self.settings.payload_bytes(header.reply)
        start = len(body) - header.layout.ciphertexts * length
        parts = [bytes(body[offset : offset + length]) for offset in range(start, len(body), length)]
        return header, np.frombuffer(body[:start], message.EXPONENT), parts

    def _fits(self, header: Header) -> bool:
        layout = header.layout
        if not layout.vectors or not layout.size or header.parameters != self.settings.parameters.number:
            return False
        if layout.vectors > 1 and not header.batched:
            return False
        try:
            return layout == self.settings.layout(layout.vectors, layout.size, header.reply)
        except ValueError:
            return False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings, self.material, self.backend)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.fingerprint}>"
