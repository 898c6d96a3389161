"""The provider's products of a stored, encrypted matrix with encrypted vectors. They take no key."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gym_encrypt.errors import FormatError
from gym_encrypt.extras import require
from gym_encrypt.lattice import hazmat
from gym_encrypt.lattice.parameters import MATRICES
from gym_encrypt.lattice.tiling import Tiling

_DEGREE = MATRICES.degree
_PRIME = MATRICES.primes[0]
_LIMB = np.dtype("<i4")
# A ciphertext has two polynomials, and each of their words has two limbs.
_LIMBS = 4
# The blocks are read a few positions at a time, so that the limbs in use stay in the processor's cache.
_LIMBS_AT_ONCE = 1 << 18


class Multiplier:
    """Multiplies blocks that lie as ``tiling`` says.

    Attributes:
        block_bytes: The size of a block as it is stored.
    """

    def __init__(self, tiling: Tiling) -> None:
        self._tiling = tiling
        self._ring = require("gym_encrypt.lattice.backends.seal_polynomials", "he").Ring(MATRICES)
        self._limbs_per_position = tiling.row_tiles * _LIMBS * tiling.column_tiles
        self.block_bytes = _DEGREE * self._limbs_per_position * _LIMB.itemsize

    def to_stored(self, block: bytes) -> bytes:
        """A block as it was sent, in the order in which products read it."""
        shape = self._tiling.row_tiles, self._tiling.column_tiles, 2, _DEGREE
        limbs = hazmat.to_limbs(hazmat.unpack_words(block, hazmat.WORD_BITS, shape), _PRIME)
        # The axes become position, row tile, polynomial, limb, column tile.
        return np.moveaxis(limbs, 2, -1).astype(_LIMB, order="C").tobytes()

    def multiply(self, blocks: Sequence[io.FileIO], factor: bytes, transposed: bool) -> bytes:
        """The product of the stacked ``blocks``, or of their transpose, with ``factor``, shortened."""
        terms, results = self._tiling.counts(len(blocks), transposed)
        words = hazmat.unpack_words(factor, hazmat.WORD_BITS, (terms, 2, _DEGREE))
        factor_limbs = hazmat.to_limbs(words, _PRIME).reshape(_DEGREE, terms, _LIMBS)
        products = np.empty((results, 3, _DEGREE), np.int64)

        at_once = max(1, _LIMBS_AT_ONCE // (len(blocks) * self._limbs_per_position))
        for start in range(0, _DEGREE, at_once):
            positions = slice(start, start + at_once)
            right = factor_limbs[positions].astype(np.float64, order="C")
            count = len(right)
            left = self._read(blocks, count)
            if transposed:
                sums = right.swapaxes(1, 2) @ left.reshape(count, terms, _LIMBS * results)
                sums = sums.reshape(count, 2, 2, 2, 2, results).transpose(3, 4, 1, 2, 0, 5)
            else:
                sums = left.reshape(count, results * _LIMBS, terms) @ right
                sums = sums.reshape(count, results, 2, 2, 2, 2).transpose(2, 3, 4, 5, 0, 1)
            products[:, :, positions] = hazmat.sum_products(sums, _PRIME).transpose(2, 0, 1)

        coefficients = self._ring.transform(products, to_ntt=False)
        return hazmat.shorten(coefficients, self._tiling.result_exponents(transposed))

    def _read(self, blocks: Sequence[io.FileIO], positions: int) -> NDArray[np.float64]:
        """The limbs at the next ``positions`` of each block, with the position as the first axis."""
        limbs = np.empty((len(blocks), positions, self._limbs_per_position), _LIMB)
        for block, part in zip(blocks, limbs, strict=True):
            if block.readinto(part.data) != part.nbytes:
                raise FormatError("A stored block is truncated. Restore the provider's folder from a copy.")
        return limbs.swapaxes(0, 1).astype(np.float64, order="C")
