"""The keys that users make: lattice keys that may be for a policy's shape, and then decode its scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from gym_encrypt import container
from gym_encrypt.acting.polynomial.settings import PolicySettings, choose_settings, from_fields, to_fields
from gym_encrypt.container import Record, StrPath
from gym_encrypt.errors import FormatError, RangeError
from gym_encrypt.lattice import DEFAULT_BOUND, BackendName, Header, Material, PublicKey, Scheme, packing
from gym_encrypt.lattice.keys import LatticeKey, check_magnitude

_VERSION = 1
_PUBLIC_KIND = "HE public key"
# Scores are scaled to a typical size of 1. Noise is far below this, and a wrap-around far above.
_CANARY_TOLERANCE = 0.25


class HEPublicKey(PublicKey):
    """The parameters and evaluation keys that an ``EncryptedPolicy`` needs. It cannot decrypt.

    Get one from :meth:`HEKey.public`, :meth:`load` or :meth:`from_bytes`. Such a key comes from the other
    party, so Pyfhel reads it only if ``backend`` asks for that.
    """

    def to_bytes(self) -> bytes:
        """The key as it is sent."""
        return container.pack(_PUBLIC_KIND, _VERSION, to_fields(self.settings), self.material[:3])

    @classmethod
    def from_bytes(cls, data: bytes, backend: BackendName | None = None) -> HEPublicKey:
        """Read what :meth:`to_bytes` gave."""
        return cls._read(container.unpack(data, _VERSION, "The public key"), backend)

    def save(self, path: StrPath) -> None:
        """Write the key to a new file."""
        container.save(path, self.to_bytes())

    @classmethod
    def load(cls, path: StrPath, backend: BackendName | None = None) -> HEPublicKey:
        """Read a file that :meth:`save` wrote."""
        return cls._read(container.load(path, _VERSION, _PUBLIC_KIND), backend)

    @classmethod
    def _read(cls, record: Record, backend: BackendName | None) -> HEPublicKey:
        if record.kind != _PUBLIC_KIND or len(record.blobs) != 3:
            raise FormatError("This is not an HE public key. Send he_key.public().to_bytes().")
        return cls(from_fields(record.fields), Material(*record.blobs), backend or "seal")


class HEKey(LatticeKey):
    """A secret key for Microsoft SEAL at 128-bit security by the 2018 standard. It stays with the owner.

    Never give the provider a value that CKKS decrypted: its noise can reveal the key.

    Example:
        >>> key = HEKey.generate(scheme="bfv")
        >>> key.decrypt(key.encrypt([3, -1, 255]))
        array([  3,  -1, 255])
    """

    file_kind = "HE secret key"
    _public_type = HEPublicKey
    _public: HEPublicKey

    @classmethod
    def generate(
        cls,
        scheme: Scheme = "ckks",
        layers: Sequence[int] | None = None,
        bound: float = DEFAULT_BOUND,
        backend: BackendName | None = None,
    ) -> HEKey:
        """Draw a key.

        Args:
            scheme: "ckks" for floats, which come back approximately, or "bfv" for exact integers.
            layers: The sizes of the policy that will run on the ciphertexts, such as (8, 64, 64, 4).
                Without it, the key only encrypts and decrypts.
            bound: The public limit on each feature's magnitude, which encryption enforces.
            backend: "seal" (seal-python) or "pyfhel". Each reads the other's keys and ciphertexts.
        """
        return cls.draw(choose_settings(scheme, layers, bound), backend)

    @classmethod
    def load(cls, path: StrPath, backend: BackendName | None = None) -> HEKey:
        """Read a file that :meth:`save` wrote, with either backend."""
        record = container.load(path, _VERSION, cls.file_kind)
        return cls(from_fields(record.fields), Material(*record.blobs), backend)

    def save(self, path: StrPath) -> None:
        """Write the key to a new file that only its owner can read. An existing file is never replaced."""
        container.save(
            path, container.pack(self.file_kind, _VERSION, to_fields(self.settings), self._material)
        )

    def public(self) -> HEPublicKey:
        """What the provider needs, and no more."""
        return self._public

    @property
    def layers(self) -> tuple[int, ...] | None:
        """The shape of policy that the key serves."""
        return self.settings.layers if isinstance(self.settings, PolicySettings) else None

    def _checked(self, header: Header, slots: NDArray[Any]) -> NDArray[Any]:
        if not header.reply or not isinstance(self.settings, PolicySettings):
            return super()._checked(header, slots)
        if not self.parameters.deep:
            summed = self.settings.summed
            return check_magnitude(slots.reshape(len(slots), summed, -1).sum(axis=1), 1.1 * summed)
        # A deep policy has one more score, which is 0 unless a wrap-around has disturbed every slot.
        canaries = packing.unpack(slots, header.layout._replace(size=header.layout.size + 1))[:, -1]
        if not abs(canaries).max() <= _CANARY_TOLERANCE:
            raise RangeError(
                "The scores overflowed, or the reply is damaged. The features are far larger than the "
                "policy expects: set its input_scale to their typical size, or scale them down."
            )
        return slots
