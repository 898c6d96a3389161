"""The owner's homomorphic key."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_encrypt.errors import FormatError, RangeError
from gym_encrypt.keys import SecretKey
from gym_encrypt.lattice import backends, hazmat, message, packing
from gym_encrypt.lattice.backends import BackendName
from gym_encrypt.lattice.hazmat import Material
from gym_encrypt.lattice.message import Ciphertext, Header
from gym_encrypt.lattice.public import PublicKey, Settings


class LatticeKey(SecretKey):
    """A secret key for Microsoft SEAL, which encrypts and decrypts vectors. Users make an ``HEKey``.

    Attributes:
        settings: What the key is for.
        parameters: SEAL's parameters.
        bound: The limit on each value's magnitude.
        engine: SEAL, loaded with the secret key.
    """

    public_name = "HEKey"
    _public_type: ClassVar[type[PublicKey]] = PublicKey

    def __init__(self, settings: Settings, material: Material, backend: BackendName | None = None) -> None:
        self.settings = settings
        self.parameters = settings.parameters
        self.bound = settings.bound
        self._material = hazmat.portable_keys(material, self.parameters, len(settings.rotations))
        self._public = self._public_type(settings, self._material, backend)
        own_part = self._material._replace(relin=b"", galois=b"")
        self.engine = backends.open_backend(self._public.backend, self.parameters, own_part)
        super().__init__(self._public.fingerprint)

    @classmethod
    def draw(cls, settings: Settings, backend: BackendName | None = None) -> Self:
        """A new key."""
        binding = backends.backend_class(backends.pick(backend))
        return cls(settings, binding.generate(settings.parameters, settings.rotations), backend)

    def public(self) -> PublicKey:
        """What the provider needs, and no more."""
        return self._public

    def ciphertext_bytes(self, features: int) -> int:
        """The length of one encrypted observation."""
        return self.settings.message_bytes(self.settings.layout(1, features))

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
        layout = self.settings.layout(*vectors.shape)
        parts = [
            self.engine.dump(self.engine.encrypt(self.engine.encode(slots, self.settings.scale)))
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
            slots = np.array([self.engine.decrypt(self.engine.load(part)) for part in parts])
        vectors = packing.unpack(self._checked(header, slots), header.layout)
        if header.reply:
            vectors = np.ldexp(vectors, exponents.reshape(vectors.shape))
        return vectors if header.batched else vectors[0]

    def _checked(self, header: Header, slots: NDArray[Any]) -> NDArray[Any]:
        """The slots to unpack. SEAL decrypts anything without complaint, but damage makes every slot huge."""
        return check_magnitude(slots, self.bound + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings, self._material, self._public.backend)


def check_magnitude(slots: NDArray[Any], limit: float) -> NDArray[Any]:
    """Return decrypted ``slots``, unless one is larger than any that the ciphertext can have held."""
    if not abs(slots).max() <= limit:
        raise FormatError("The ciphertext is damaged: it decrypts to values that it cannot have held.")
    return slots
