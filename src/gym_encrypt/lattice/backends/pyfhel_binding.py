"""SEAL through Pyfhel."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from Pyfhel import PyCtxt, Pyfhel

from gym_encrypt.lattice.hazmat import Material, portable_ciphertext
from gym_encrypt.lattice.parameters import Parameters


def _context(parameters: Parameters) -> Any:
    context = Pyfhel()
    # The scale is a default that is never used; without one, Pyfhel warns.
    context.contextGen(
        parameters.scheme,
        parameters.degree,
        t=parameters.plain_modulus,
        sec=128,
        scale=2,
        qi=list(parameters.primes),
    )
    return context


class Binding:
    """The second backend. It can encrypt with the public key only."""

    def __init__(self, parameters: Parameters, material: Material) -> None:
        self._context = context = _context(parameters)
        self._exact = parameters.scheme == "bfv"
        self._paired = parameters.paired
        context.from_bytes_public_key(material.public)
        if material.secret:
            context.from_bytes_secret_key(material.secret)
        if material.relin:
            context.from_bytes_relin_key(material.relin)
        if material.galois:
            context.from_bytes_rotate_key(material.galois)
        self.encrypt = context.encryptPtxt

    @staticmethod
    def generate(parameters: Parameters, rotations: Sequence[int]) -> Material:
        context = _context(parameters)
        context.keyGen()
        if parameters.deep:
            context.relinKeyGen()
        if rotations:
            context.rotateKeyGen(list(rotations))
        return Material(
            context.to_bytes_public_key("none"),
            context.to_bytes_relin_key("none") if parameters.deep else b"",
            context.to_bytes_rotate_key("none") if rotations else b"",
            context.to_bytes_secret_key("none"),
        )

    def encode(self, slots: NDArray[Any], scale: float, drop: int = 0) -> Any:
        if self._exact:
            return self._context.encodeInt(slots)
        if self._paired:
            return self._context.encodeComplex(slots.view(complex), scale=scale)
        plaintext = self._context.encodeFrac(slots, scale=scale)
        for _ in range(drop):
            self._context.mod_switch_to_next_ptxt(plaintext, False)
        return plaintext

    def decrypt(self, ciphertext: Any) -> NDArray[Any]:
        decode = self._context.decodeComplex if self._paired else self._context.decodeFrac
        if self._exact:
            decode = self._context.decodeInt
        slots: NDArray[Any] = decode(self._context.decryptPtxt(ciphertext))
        return slots.view(float) if self._paired else slots

    def load(self, payload: bytes) -> Any:
        return PyCtxt(pyfhel=self._context, bytestring=portable_ciphertext(payload))

    def dump(self, ciphertext: Any) -> bytes:
        payload: bytes = ciphertext.to_bytes("none")
        return payload

    def add(self, a: Any, b: Any) -> Any:
        return self._context.add(a, b)

    def add_plain(self, a: Any, b: Any) -> Any:
        return self._context.add_plain(a, b)

    def multiply_plain(self, a: Any, b: Any) -> Any:
        return self._context.multiply_plain(a, b, True)

    def rotate(self, a: Any, steps: int) -> Any:
        return self._context.rotate(a, steps, True)

    def square(self, a: Any) -> Any:
        out = self._context.square(a, True)
        self._context.relinearize(out)
        return out

    def rescale(self, a: Any) -> Any:
        out = PyCtxt(copy_ctxt=a)
        self._context.rescale_to_next(out)
        return out
