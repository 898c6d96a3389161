"""The part of a homomorphic key that the provider gets."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_encrypt import container
from gym_encrypt.container import Record, StrPath
from gym_encrypt.errors import FormatError, WrongKeyError
from gym_encrypt.he import backends, message, packing, parameters, payloads, plan
from gym_encrypt.he.backends import Backend, BackendName
from gym_encrypt.he.message import Header
from gym_encrypt.he.packing import Layout
from gym_encrypt.he.payloads import Material
from gym_encrypt.keys import derive

VERSION = 1
_KIND = "HE public key"


class Settings:
    """A key's options, and all that follows from them alone."""

    def __init__(self, scheme: str, layers: Sequence[int] | None, bound: float) -> None:
        self.layers = None if layers is None else parameters.check_layers(layers)
        self.parameters = parameters.choose(scheme, self.layers, bound)
        self.bound = float(bound)
        self.scale = self.parameters.input_scale(bound, self.layers[0] if self.layers else 1)
        self.rotations = plan.rotations(self.layers, self.parameters.slots) if self.layers else []
        self.summed = plan.widths(self.layers, self.parameters.slots)[0] if self.layers else 1
        """The rows of slots that add up to a linear policy's scores."""

    def fields(self) -> dict[str, Any]:
        """The settings as they are stored."""
        return {
            "scheme": self.parameters.scheme,
            "layers": self.layers and list(self.layers),
            "bound": self.bound,
            "degree": self.parameters.degree,
            "primes": list(self.parameters.primes),
        }

    @classmethod
    def read(cls, record: Record) -> Settings:
        """The settings of a stored key."""
        fields = record.fields
        try:
            settings = cls(fields["scheme"], fields["layers"], fields["bound"])
        except (KeyError, ValueError) as error:
            raise FormatError(f"The key's settings are damaged: {error}") from None
        if settings.fields() != fields:
            raise FormatError("The key has parameters that this gym-encrypt does not know. Upgrade it.")
        return settings

    def layout(self, count: int, size: int, scores: bool = False) -> Layout:
        """Where ``count`` observations of ``size`` features lie, or their scores."""
        if self.layers and scores:
            return packing.score_layout(self.layers, self.parameters.slots, count)
        if self.layers and size != self.layers[0]:
            raise ValueError(
                f"The key was made for {self.layers[0]} features (layers={self.layers}), but the observation "
                f"has {size}. Generate a key whose layers start with {size}."
            )
        return packing.observation_layout(self.layers, self.parameters.slots, count, size)

    def payload_bytes(self, scores: bool = False) -> int:
        """The length of one ciphertext."""
        return payloads.ciphertext_bytes(self.parameters, 1 if scores else self.parameters.levels)

    def message_bytes(self, layout: Layout, scores: bool = False) -> int:
        """The length of a whole message."""
        exponents = layout.vectors * layout.size * message.EXPONENT.itemsize if scores else 0
        return message.HEADER_BYTES + exponents + layout.ciphertexts * self.payload_bytes(scores)

    def step_bytes(self, count: int) -> int:
        """The longer of a message of ``count`` observations and the policy's reply to it."""
        assert self.layers is not None
        return max(self.message_bytes(self.layout(count, self.layers[0], way), way) for way in (False, True))


class HEPublicKey:
    """The parameters and evaluation keys that an ``EncryptedPolicy`` needs. It cannot decrypt.

    Get one from :meth:`HEKey.public`, :meth:`load` or :meth:`from_bytes`.
    """

    def __init__(self, settings: Settings, material: Material, backend: BackendName | None = None) -> None:
        self.settings = settings
        self.backend = backends.pick(backend)
        self.material = payloads.portable_keys(
            material._replace(secret=b""), settings.parameters, len(settings.rotations)
        )
        self.fingerprint = derive(self.material.public, "he-fingerprint", 16).hex()

    @functools.cached_property
    def engine(self) -> Backend:
        """SEAL, loaded with public material only."""
        return open_backend(self, self.material)

    def to_bytes(self) -> bytes:
        """The key as it is sent."""
        return container.pack(_KIND, VERSION, self.settings.fields(), self.material[:3])

    @classmethod
    def from_bytes(cls, data: bytes, backend: BackendName | None = "seal") -> HEPublicKey:
        """Read what :meth:`to_bytes` gave."""
        return cls._read(container.unpack(data, VERSION, "The public key"), backend)

    def save(self, path: StrPath) -> None:
        """Write the key to a new file."""
        container.save(path, self.to_bytes())

    @classmethod
    def load(cls, path: StrPath, backend: BackendName | None = "seal") -> HEPublicKey:
        """Read a file that :meth:`save` wrote."""
        return cls._read(container.load(path, VERSION, _KIND), backend)

    @classmethod
    def _read(cls, record: Record, backend: BackendName | None) -> HEPublicKey:
        if record.kind != _KIND or len(record.blobs) != 3:
            raise FormatError("This is not an HE public key. Send he_key.public().to_bytes().")
        return cls(Settings.read(record), Material(*record.blobs), backend or "seal")

    def header(self, layout: Layout, batched: bool, scores: bool = False) -> Header:
        """The header of a message under this key."""
        noisy = self.backend == "pyfhel" and not scores
        return Header(scores, batched, noisy, self.settings.parameters.number, self.fingerprint, layout)

    def open(self, ciphertext: Any) -> tuple[Header, NDArray[np.int16], list[bytes]]:
        """Check a message against this key; return its header, its exponents and its payloads."""
        header, body = message.read(ciphertext)
        if header.fingerprint != self.fingerprint:
            raise WrongKeyError(
                f"The ciphertext is under the key {header.fingerprint}, but this key is {self.fingerprint}. "
                "Use the key that encrypted it."
            )
        layout, layers = header.layout, self.settings.layers
        count, size = layout.vectors, layout.size
        fits = size == layers[-1 if header.scores else 0] if layers else size and not header.scores
        if not (
            fits
            and (count > 0 if header.batched else count == 1)
            and header.parameters == self.settings.parameters.number
            and layout == self.settings.layout(count, size, header.scores)
        ):
            raise FormatError("The ciphertext's header is damaged: its layout does not fit its key.")
        start = count * size * message.EXPONENT.itemsize if header.scores else 0
        length = self.settings.payload_bytes(header.scores)
        if message.HEADER_BYTES + len(body) != self.settings.message_bytes(layout, header.scores):
            raise FormatError("The ciphertext is truncated or damaged: it is not as long as its header says.")
        parts = [bytes(body[offset : offset + length]) for offset in range(start, len(body), length)]
        return header, np.frombuffer(body[:start], message.EXPONENT), parts

    def __reduce__(self) -> tuple[Any, ...]:
        return HEPublicKey.from_bytes, (self.to_bytes(), self.backend)

    def __repr__(self) -> str:
        return f"<HEPublicKey {self.fingerprint}>"


def open_backend(key: HEPublicKey, material: Material) -> Backend:
    """Load ``material`` into the key's binding."""
    binding = backends.backend_class(key.backend)
    with backends.reading("key"):
        return binding(key.settings.parameters, material)
