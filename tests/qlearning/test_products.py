"""The arithmetic under an encrypted replay, against SEAL's own."""

import numpy as np
import pytest

from gym_encrypt import he
from gym_encrypt.lattice import hazmat
from gym_encrypt.lattice.backends.seal_polynomials import Ring
from gym_encrypt.lattice.parameters import MATRICES
from gym_encrypt.lattice.tiling import MAX_BLOCKS, MAX_COLUMNS, MAX_LANES, Tiling

PRIME = MATRICES.primes[0]
DEGREE = MATRICES.degree


def random_ciphertexts(seed):
    return np.random.default_rng(seed).integers(PRIME, size=(hazmat.MAX_TERMS, 2, DEGREE))


def largest_limbs(seed):
    word = PRIME // 2 - 2**23 + 2**13 + seed
    return np.full((hazmat.MAX_TERMS, 2, DEGREE), word)


@pytest.mark.parametrize("draw", [random_ciphertexts, largest_limbs])
def test_a_sum_of_products_is_seals_word_for_word(draw):
    ring = Ring(MATRICES)
    left = draw(0)
    right = draw(1)
    products = [
        ring.evaluator.multiply(ring.load(one, True), ring.load(other, True))
        for one, other in zip(left, right, strict=True)
    ]
    limbs = [hazmat.to_limbs(words, PRIME).astype(float) for words in (left, right)]
    sums = np.einsum("ntab,ntcd->abcdn", *limbs)
    assert np.array_equal(hazmat.sum_products(sums, PRIME), ring.dump(ring.evaluator.add_many(products)))


def test_no_allowed_size_sums_more_terms_than_a_float_holds():
    for lanes in range(1, MAX_LANES + 1):
        for columns in range(1, MAX_COLUMNS + 1):
            assert max(Tiling(columns, lanes).counts(MAX_BLOCKS, transposed=False)) <= hazmat.MAX_TERMS


def test_polynomials_of_zeros_are_encrypted_like_any_other():
    ciphertexts = he.ReplayKey.generate().cipher.encrypt(np.zeros((7, DEGREE), np.int64))
    assert len(np.unique(ciphertexts)) > 0.99 * ciphertexts.size
