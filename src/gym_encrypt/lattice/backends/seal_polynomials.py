"""SEAL through seal-python, on polynomials that are given by their coefficients. Pyfhel cannot do this."""

import numpy as np
import seal

from gym_encrypt.lattice import hazmat
from gym_encrypt.lattice.backends.seal_binding import make_context
from gym_encrypt.lattice.hazmat import Words
from gym_encrypt.lattice.parameters import Parameters

_UNCOMPRESSED = seal.compr_mode_type.none
# SEAL transforms only ciphertexts, so polynomials go through it in ciphertexts of this many.
_CARRIED = 6


class Ring:
    """What can be done under ``parameters``, of one prime, with no key."""

    def __init__(self, parameters: Parameters) -> None:
        self.degree = parameters.degree
        self.prime = parameters.primes[0]
        self.context = make_context(parameters)
        self.evaluator = seal.Evaluator(self.context)
        zero = seal.CKKSEncoder(self.context).encode(0.0, 1.0)
        self.identifier = hazmat.parameters_id(zero.to_bytes(_UNCOMPRESSED))

    def load(self, polynomials: Words, is_ntt: bool) -> seal.Ciphertext:
        """The ciphertext that consists of ``polynomials``."""
        return self.context.from_cipher_str(hazmat.ciphertext_payload(polynomials, self.identifier, is_ntt))

    def dump(self, ciphertext: seal.Ciphertext) -> Words:
        """The polynomials of ``ciphertext``."""
        words = hazmat.words_of(ciphertext.to_string(_UNCOMPRESSED), ciphertext.size() * self.degree)
        return words.reshape(-1, self.degree)

    def transform(self, polynomials: Words, to_ntt: bool) -> Words:
        """Take polynomials from their coefficients to NTT form, or back."""
        rows = polynomials.reshape(-1, self.degree)
        result = np.empty_like(rows)
        for start in range(0, len(rows), _CARRIED):
            batch = rows[start : start + _CARRIED]
            carried = batch
            if not batch[1:].any():
                # SEAL refuses a ciphertext that has nothing but zeros after its first polynomial.
                carried = np.concatenate([batch, np.ones_like(batch[:1])])
            carrier = self.load(carried, is_ntt=not to_ntt)
            if to_ntt:
                self.evaluator.transform_to_ntt_inplace(carrier)
            else:
                self.evaluator.transform_from_ntt_inplace(carrier)
            result[start : start + _CARRIED] = self.dump(carrier)[: len(batch)]
        return result.reshape(polynomials.shape)


class Cipher:
    """Encrypts and decrypts polynomials under the ``secret`` key."""

    def __init__(self, parameters: Parameters, secret: bytes) -> None:
        self._ring = Ring(parameters)
        secret_key = self._ring.context.from_secret_str(secret)
        self._encryptor = seal.Encryptor(self._ring.context, secret_key)
        self._decryptor = seal.Decryptor(self._ring.context, secret_key)

    def encrypt(self, coefficients: Words) -> Words:
        """A ciphertext in NTT form for each row of signed ``coefficients``."""
        ring = self._ring
        residues = coefficients + ring.prime * (coefficients < 0)
        ciphertexts = np.empty((len(residues), 2, ring.degree), np.int64)
        for index, polynomial in enumerate(ring.transform(residues, to_ntt=True)):
            plaintext = ring.context.from_plain_str(hazmat.plaintext_payload(polynomial, ring.identifier))
            ciphertexts[index] = ring.dump(self._encryptor.encrypt_symmetric(plaintext))
        return ciphertexts

    def decrypt(self, ciphertexts: Words, wanted: Words) -> Words:
        """The ``wanted`` signed coefficients of each of ``ciphertexts``, which are not in NTT form."""
        ring = self._ring
        plaintexts = np.empty((len(ciphertexts), ring.degree), np.int64)
        for index, polynomials in enumerate(ciphertexts):
            ciphertext = ring.load(polynomials, is_ntt=False)
            ring.evaluator.transform_to_ntt_inplace(ciphertext)
            payload = self._decryptor.decrypt(ciphertext).to_bytes(_UNCOMPRESSED)
            plaintexts[index] = hazmat.words_of(payload, ring.degree)
        return hazmat.centred(ring.transform(plaintexts, to_ntt=False)[:, wanted], ring.prime)
