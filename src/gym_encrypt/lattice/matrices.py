"""The owner's side of a product with an encrypted matrix: its key, and scales that rule overflow out.

Every ciphertext has the same length and no header, so the scales are known to the owner alone.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gym_encrypt import container
from gym_encrypt.container import StrPath
from gym_encrypt.errors import RangeError
from gym_encrypt.extras import require
from gym_encrypt.keys import SecretKey, derive
from gym_encrypt.lattice import backends, hazmat
from gym_encrypt.lattice.hazmat import Words
from gym_encrypt.lattice.keys import check_magnitude
from gym_encrypt.lattice.parameters import MATRICES
from gym_encrypt.lattice.tiling import BLOCK_ROWS, Tiling

Floats = NDArray[np.float64]

_VERSION = 1
# The root mean square of a block's longest row, as it is encrypted. The factor gets the rest of the prime.
_TYPICAL_ENTRY = 2.0**17
# No result exceeds this. Damage gives results as wide as the prime, a quarter of which lie beyond it.
_LARGEST_RESULT = 0.75 * MATRICES.primes[0] / 2
_ROOM_FOR_NOISE = 1.01


class ReplayKey(SecretKey):
    """The key of an ``EncryptedReplay``. It stays with the owner, and has no public part.

    Get one from :meth:`generate` or :meth:`load`.

    Example:
        >>> ReplayKey.generate() == ReplayKey.generate()
        False
    """

    public_name = "ReplayKey"
    file_kind = "replay key"

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        cipher_class = require("gym_encrypt.lattice.backends.seal_polynomials", "he").Cipher
        with backends.reading("key"):
            self.cipher = cipher_class(MATRICES, secret)
        super().__init__(self.derive("fingerprint", 16).hex())

    @classmethod
    def generate(cls) -> Self:
        """Draw a key."""
        return cls(backends.backend_class("seal").generate(MATRICES, ()).secret)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that :meth:`save` wrote."""
        return cls(b"".join(container.load(path, _VERSION, cls.file_kind).blobs))

    def save(self, path: StrPath) -> None:
        """Write the key to a new file that only its owner can read. An existing file is never replaced."""
        container.save(path, container.pack(self.file_kind, _VERSION, {}, [self._secret]))

    def derive(self, purpose: str, length: int) -> bytes:
        """Bytes that follow from the key, and show nothing of it or of those for another ``purpose``."""
        return derive(self._secret, f"replay/{purpose}", length)


class BlockScale(NamedTuple):
    """What the owner must know of a block in order to multiply it.

    Attributes:
        unit: What an encrypted 1 stands for.
        longest_column: The largest Euclidean norm of a column, in that unit.
    """

    unit: float
    longest_column: float


def _lengths(values: Floats, axis: int) -> Floats:
    """Euclidean norms whose squares neither overflow nor vanish."""
    peak = abs(values).max() or 1.0
    lengths: Floats = np.linalg.norm(values / peak, axis=axis) * peak
    return lengths


def _in_units(values: Floats, unit: float) -> Words:
    if not math.isfinite(unit * _LARGEST_RESULT):
        raise RangeError("The values are so large that their product overflows a float. Scale them down.")
    # The unit is 0 only if all values are.
    return np.rint(values / (unit or 1.0)).astype(np.int64)


class MatrixCipher:
    """Encrypts blocks and factors that lie as ``tiling`` says, and decrypts their products."""

    def __init__(self, key: ReplayKey, tiling: Tiling) -> None:
        self._cipher = key.cipher
        self._tiling = tiling
        self._longest_row = _TYPICAL_ENTRY * math.sqrt(tiling.columns)

    def _encrypt(self, polynomials: Words) -> bytes:
        return hazmat.pack_words(self._cipher.encrypt(polynomials), hazmat.WORD_BITS)

    def encrypt_block(self, block: Floats) -> tuple[bytes, BlockScale]:
        """A block's ciphertext, and its scale."""
        unit = float(_lengths(block, axis=1).max()) / self._longest_row
        entries = _in_units(block, unit)
        scale = BlockScale(unit, float(_lengths(entries.astype(np.float64), axis=0).max()))
        return self._encrypt(self._tiling.pack_block(entries)), scale

    def encrypt_right(self, vectors: Floats) -> tuple[bytes, float]:
        """The factor that multiplies each row by ``vectors``, of shape (columns, lanes), and its unit."""
        # By Cauchy and Schwarz, no result exceeds the longest row times the longest vector.
        unit = float(_lengths(vectors, axis=0).max()) * self._longest_row / _LARGEST_RESULT
        return self._encrypt(self._tiling.pack_factor(_in_units(vectors, unit), transposed=False)), unit

    def decrypt_right(self, reply: bytes, unit: float, scales: list[BlockScale]) -> Floats:
        """That product, of shape (blocks, rows, lanes)."""
        results = self._decrypt(reply, len(scales), transposed=False).reshape(len(scales), BLOCK_ROWS, -1)
        block_units = np.array([scale.unit for scale in scales])
        product: Floats = results * unit * block_units[:, None, None]
        return product

    def encrypt_left(self, vectors: Floats, scales: list[BlockScale]) -> tuple[bytes, float]:
        """The factor that sums the rows, weighted by ``vectors`` (blocks, rows, lanes), and its unit."""
        block_units, longest_columns = np.array(scales).T
        weights = vectors * block_units[:, None, None]
        # The same inequality, for each block by itself.
        unit = float((longest_columns @ _lengths(weights, axis=1)).max()) / _LARGEST_RESULT
        entries = _in_units(weights, unit).reshape(len(scales) * BLOCK_ROWS, -1)
        return self._encrypt(self._tiling.pack_factor(entries, transposed=True)), unit

    def decrypt_left(self, reply: bytes, unit: float, blocks: int) -> Floats:
        """That product, of shape (columns, lanes)."""
        return self._decrypt(reply, blocks, transposed=True)[: self._tiling.columns] * unit

    def _decrypt(self, reply: bytes, blocks: int, transposed: bool) -> Floats:
        _, count = self._tiling.counts(blocks, transposed)
        wanted = self._tiling.result_exponents(transposed)
        products = hazmat.lengthen(reply, count, wanted, MATRICES)
        results = self._cipher.decrypt(products, wanted).astype(np.float64)
        return check_magnitude(results, _ROOM_FOR_NOISE * _LARGEST_RESULT).reshape(-1, self._tiling.lanes)
