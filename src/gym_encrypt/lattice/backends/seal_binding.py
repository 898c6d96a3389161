"""SEAL through seal-python."""

from collections.abc import Sequence
from typing import Any

import seal
from numpy.typing import NDArray

from gym_encrypt.lattice.hazmat import Material
from gym_encrypt.lattice.parameters import Parameters


def make_context(parameters: Parameters) -> seal.SEALContext:
    """SEAL refuses parameters below 128-bit security here."""
    settings = seal.EncryptionParameters(getattr(seal.scheme_type, parameters.scheme))
    settings.set_poly_modulus_degree(parameters.degree)
    settings.set_coeff_modulus([seal.Modulus(prime) for prime in parameters.primes])
    if parameters.plain_modulus:
        settings.set_plain_modulus(parameters.plain_modulus)
    return seal.SEALContext(settings, True, seal.sec_level_type.tc128)


class Binding:
    """The default backend. It encrypts with the secret key, which is faster and less noisy."""

    def __init__(self, parameters: Parameters, material: Material) -> None:
        context = make_context(parameters)
        self._exact = parameters.scheme == "bfv"
        self._paired = parameters.paired
        self._encoder: Any = seal.BatchEncoder(context) if self._exact else seal.CKKSEncoder(context)
        self._evaluator = evaluator = seal.Evaluator(context)
        if material.secret:
            secret = context.from_secret_str(material.secret)
            self.encrypt = seal.Encryptor(context, secret).encrypt_symmetric
            self._decryptor = seal.Decryptor(context, secret)
        if material.relin:
            self._relin = context.from_relin_str(material.relin)
        if material.galois:
            self._galois = context.from_galois_str(material.galois)
        self.load = context.from_cipher_str
        self.multiply_plain = evaluator.multiply_plain
        self.rescale = evaluator.rescale_to_next

    @staticmethod
    def generate(parameters: Parameters, rotations: Sequence[int]) -> Material:
        generator = seal.KeyGenerator(make_context(parameters))
        galois = seal.GaloisKeys()
        if rotations:
            generator.create_galois_keys(list(rotations), galois)
        return Material(
            generator.create_public_key().to_string(),
            generator.create_relin_keys().to_string() if parameters.deep else b"",
            galois.to_string() if rotations else b"",
            generator.secret_key().to_string(),
        )

    def encode(self, slots: NDArray[Any], scale: float, drop: int = 0) -> seal.Plaintext:
        if self._exact:
            return self._encoder.encode(slots)
        if self._paired:
            return self._encoder.encode_complex(slots.view(complex), scale)
        plaintext = self._encoder.encode(slots, scale)
        for _ in range(drop):
            self._evaluator.mod_switch_to_next_inplace(plaintext)
        return plaintext

    def decrypt(self, ciphertext: seal.Ciphertext) -> NDArray[Any]:
        decode = self._encoder.decode_complex if self._paired else self._encoder.decode
        slots: NDArray[Any] = decode(self._decryptor.decrypt(ciphertext))
        return slots.view(float) if self._paired else slots

    def dump(self, ciphertext: seal.Ciphertext) -> bytes:
        payload: bytes = ciphertext.to_string(seal.compr_mode_type.none)
        return payload

    def add(self, a: seal.Ciphertext, b: seal.Ciphertext) -> seal.Ciphertext:
        self._evaluator.add_inplace(a, b)
        return a

    def add_plain(self, a: seal.Ciphertext, b: seal.Plaintext) -> seal.Ciphertext:
        self._evaluator.add_plain_inplace(a, b)
        return a

    def rotate(self, a: seal.Ciphertext, steps: int) -> seal.Ciphertext:
        return self._evaluator.rotate_vector(a, steps, self._galois)

    def square(self, a: seal.Ciphertext) -> seal.Ciphertext:
        out = self._evaluator.square(a)
        self._evaluator.relinearize_inplace(out, self._relin)
        return out
