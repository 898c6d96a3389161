"""The owner's homomorphic key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_encrypt import container
from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError, RangeError
from gym_encrypt.he import backends, message, packing, payloads
from gym_encrypt.he.backends import BackendName
from gym_encrypt.he.message import Ciphertext, Header
from gym_encrypt.he.parameters import DEFAULT_BOUND, Parameters, Scheme
from gym_encrypt.he.payloads import Material
from gym_encrypt.he.public import VERSION, HEPublicKey, Settings, open_backend
from gym_encrypt.keys import SecretKey

_KIND = "HE secret key"
# Scores are scaled to a typical size of 1. Noise is far below this, and a wrap-around far above.
_CANARY_TOLERANCE = 0.25


class HEKey(SecretKey):
    """A secret key for Microsoft SEAL at 128-bit security. It stays with the owner.

    Never give the provider a value that CKKS decrypted: its noise can reveal the key.

    Example:
        >>> key = HEKey.generate(scheme="bfv")
        >>> key.decrypt(key.encrypt([3, -1, 255]))
        array([  3,  -1, 255])
    """

    def __init__(self, settings: Settings, material: Material, backend: BackendName | None = None) -> None:
        self._settings = settings
        self._material = payloads.portable_keys(material, settings.parameters, len(settings.rotations))
        self._public = HEPublicKey(settings, self._material, backend)
        self._engine = open_backend(self._public, self._material._replace(relin=b"", galois=b""))
        super().__init__(self._public.fingerprint)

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
        settings, name = Settings(scheme, layers, bound), backends.pick(backend)
        material = backends.backend_class(name).generate(settings.parameters, settings.rotations)
        return cls(settings, material, name)

    @classmethod
    def load(cls, path: StrPath, backend: BackendName | None = None) -> HEKey:
        """Read a file that :meth:`save` wrote, with either backend."""
        record = container.load(path, VERSION, _KIND)
        return cls(Settings.read(record), Material(*record.blobs), backend)

    def save(self, path: StrPath) -> None:
        """Write the key to a new file that only its owner can read. An existing file is never replaced."""
        data = container.pack(_KIND, VERSION, self._settings.fields(), self._material)
        container.save(path, data)

    def public(self) -> HEPublicKey:
        """What the provider needs, and no more."""
        return self._public

    @property
    def parameters(self) -> Parameters:
        """SEAL's parameters."""
        return self._settings.parameters

    @property
    def layers(self) -> tuple[int, ...] | None:
        """The shape of policy that the key serves."""
        return self._settings.layers

    @property
    def bound(self) -> float:
        """The limit on each feature's magnitude."""
        return self._settings.bound

    def ciphertext_bytes(self, features: int) -> int:
        """The length of one encrypted observation."""
        return self._settings.message_bytes(self._settings.layout(1, features))

    def encrypt(self, observation: ArrayLike) -> Ciphertext:
        """Encrypt one observation of any shape, flattened."""
        return self._encrypt(np.asarray(observation)[None], batched=False)

    def encrypt_batch(self, observations: ArrayLike) -> Ciphertext:
        """Encrypt the observations along the first axis into one message, in shared ciphertexts."""
        return self._encrypt(np.atleast_1d(observations), batched=True)

    def _encrypt(self, batch: NDArray[Any], batched: bool) -> Ciphertext:
        if not batch.size or batch.dtype.kind not in "buif":
            raise ValueError(f"Only real numbers can be encrypted, but got {batch.size} of {batch.dtype}.")
        vectors = batch.reshape(len(batch), -1).astype(np.float64)
        if not abs(vectors).max() <= self.bound:
            feature = np.argwhere(~(abs(vectors) <= self.bound))[0, 1]
            raise RangeError(
                f"Feature {feature} is NaN or beyond the key's bound of {self.bound:g}. "
                "Generate the key with a larger bound, or scale the observation down."
            )
        if self.parameters.scheme == "bfv":
            if (vectors != np.rint(vectors)).any():
                raise RangeError("BFV carries whole numbers only. Use a CKKS key, or Discretize first.")
            vectors = vectors.astype(np.int64)
        layout, engine = self._settings.layout(*vectors.shape), self._engine
        parts = [
            engine.dump(engine.encrypt(engine.encode(slots, self._settings.scale)))
            for slots in packing.pack(vectors, layout, self.parameters.slots)
        ]
        return message.write(self._public.header(layout, batched), parts)

    def decrypt(self, ciphertext: Ciphertext | bytes) -> NDArray[Any]:
        """Decrypt features or scores: a vector, or one row per observation of a batch or a vector env.

        Raises:
            WrongKeyError: It is under another key.
            FormatError: It is damaged.
            RangeError: A deep policy's scores outgrew the parameters.
        """
        if message.is_stack(ciphertext):
            return np.stack([self.decrypt(np.asarray(row)) for row in ciphertext])
        header, exponents, parts = self._public.open(ciphertext)
        with backends.reading("ciphertext"):
            slots = np.array([self._engine.decrypt(self._engine.load(part)) for part in parts])
        if header.scores and not self.parameters.deep:
            slots = slots.reshape(len(slots), self._settings.summed, -1).sum(axis=1)
        self._verify(header, slots)
        vectors = packing.unpack(slots, header.layout)
        if header.scores:
            vectors = np.ldexp(vectors, exponents.reshape(vectors.shape))
        return vectors if header.batched else vectors[0]

    def _verify(self, header: Header, slots: NDArray[Any]) -> None:
        """SEAL decrypts anything without complaint, but damage and wrap-around make every slot huge."""
        if header.scores and self.parameters.deep:
            canaries = packing.unpack(slots, header.layout._replace(size=header.layout.size + 1))[:, -1]
            if not abs(canaries).max() <= _CANARY_TOLERANCE:
                raise RangeError(
                    "The scores overflowed, or the reply is damaged. The features are far larger than the "
                    "policy expects: set its input_scale to their typical size, or scale them down."
                )
        elif not abs(slots).max() <= (1.1 * self._settings.summed if header.scores else self.bound + 1):
            raise FormatError("The ciphertext is damaged: it decrypts to values that it cannot have held.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._settings.fields(), self._material, self._public.backend)


def _restore(fields: dict[str, Any], material: Material, backend: BackendName) -> HEKey:
    return HEKey(Settings(fields["scheme"], fields["layers"], fields["bound"]), material, backend)
