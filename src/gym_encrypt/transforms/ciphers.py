"""The three symmetric ciphers. Shuffle and ECB are research baselines, and are not secure."""

import threading
from os import urandom
from typing import Any

import numpy as np
from cryptography.hazmat.primitives import ciphers
from cryptography.hazmat.primitives.ciphers import algorithms, modes
from gymnasium.spaces import Space
from numpy import ndarray

from gym_encrypt.container import StrPath
from gym_encrypt.keys import Key, SecretKey, derive, resolve
from gym_encrypt.transforms.base import BLOCK, SMALL, UINT8, Array, Protection, byte_space, conform, describe


class Cipher(Protection):
    """A transform under a key."""

    key: SecretKey
    detached_iv = False
    """Whether each output starts with an IV that the wrapper must move to ``info``."""
    max_error = 0.0
    """How far a decrypted value can be from the one that was encrypted."""

    def decrypt(self, y: Any, iv: Any = None) -> Array:
        """The observation, or the batch, that ``y`` encrypts."""
        if iv is not None:
            raise ValueError("Only AESCBC with keep_shape=True takes an iv. Leave it out.")
        plaintext: Array = self.invert(y)
        return plaintext


class _SymmetricCipher(Cipher):
    key: Key

    def __init__(self, source: Space[Any], key: Key | StrPath, keep_shape: bool = False) -> None:
        super().__init__(source)
        self.key = resolve(key, Key, self.name)
        if keep_shape and self.dtype != UINT8:
            raise self._refuse("uint8 for keep_shape=True", "Wrap the env in Discretize or PKCS7Pad first.")
        self._keep_shape = keep_shape
        self._out = self.shape if keep_shape else (self.nbytes,)
        self._prepare()
        self.space = byte_space(*self._out)

    def _prepare(self) -> None:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        # A live OpenSSL context does not pickle, and a copy must not share one.
        return type(self), (self.source, self.key, self._keep_shape)


class DeterministicShuffle(_SymmetricCipher):
    """One fixed permutation of the bytes."""

    def _prepare(self) -> None:
        secret = derive(self.key.secret_bytes(), f"shuffle/{self.nbytes}", 32)
        stream = ciphers.Cipher(algorithms.AES(secret), modes.CTR(bytes(BLOCK))).encryptor()
        # Sorting random tags gives every order the same chance, provided that no two are equal.
        while True:
            tags = np.frombuffer(stream.update(bytes(8 * self.nbytes)), "<u8")
            self._order = np.argsort(tags)
            if np.diff(tags[self._order]).all():
                break
        self._gather = self._order.reshape(self._out)

    def _one(self, x: Array) -> Array:
        # The indices are in range, and "clip" spares checking each.
        return (x if self.dtype is UINT8 else np.frombuffer(x.tobytes(), UINT8)).take(
            self._gather, None, None, "clip"
        )

    def _many(self, batch: Array) -> Array:
        if self.nbytes > SMALL:
            return super()._many(batch)
        return self._bytes(batch).take(self._order, 1, None, "clip")

    def _invert(self, batch: Array) -> Array:
        out = np.empty((len(batch), self.nbytes), UINT8)
        out[:, self._order] = batch.reshape(out.shape)
        return out.view(self.dtype)


class _PerThread(threading.local):
    """What threads must not share: OpenSSL's context, which holds a chain's state, and the last IV."""

    def __init__(self, cipher: ciphers.Cipher[Any]) -> None:
        self.context: ciphers.CipherContext = cipher.encryptor()
        self.update = self.context.update
        self.last_iv: Array = np.empty(0, UINT8)


class _AES(_SymmetricCipher):
    """Keeps one context per thread. Every input is checked to be whole blocks, as a part would corrupt it."""

    def _prepare(self) -> None:
        if self.nbytes % BLOCK:
            raise ValueError(
                f"{self.name} needs whole 16-byte blocks, but the observation has {self.nbytes} bytes "
                f"({describe(self.source)}). Wrap the env in PKCS7Pad or WallPad first."
            )
        mode = modes.CBC(urandom(BLOCK)) if self.randomised else modes.ECB()
        self._cipher = ciphers.Cipher(algorithms.AES(self.key.secret_bytes()), mode)
        self._thread = _PerThread(self._cipher)
        self._small = self.nbytes <= SMALL

    def _run(self, context: ciphers.CipherContext, data: Array) -> Array:
        """Pass contiguous bytes through ``context`` into a new array, with no other copy."""
        out = np.empty(data.size + BLOCK, UINT8)
        return out[: context.update_into(data.data, out.data)]


class AESECB(_AES):
    """Each block on its own."""

    def _one(self, x: Array) -> Array:
        if self._small:
            return ndarray(self._out, UINT8, bytearray(self._thread.update(x.tobytes())))
        return self._many(x[None]).reshape(self._out)

    def _many(self, batch: Array) -> Array:
        return self._run(self._thread.context, self._bytes(batch))

    def _invert(self, batch: Array) -> Array:
        return self._run(self._cipher.decryptor(), batch).view(self.dtype)


class AESCBC(_AES):
    """IV ‖ ciphertext, whatever ``keep_shape`` says: :meth:`encrypt_detached` splits it."""

    randomised = True

    def _prepare(self) -> None:
        super()._prepare()
        self._out = (BLOCK + self.nbytes,)
        self.detached_iv = self._keep_shape

    # A fresh random block, chained first, comes out as this message's IV.
    def _one(self, x: Array) -> Array:
        if self._small:
            return ndarray(self._out, UINT8, bytearray(self._thread.update(urandom(BLOCK) + x.tobytes())))
        return self._many(x[None])[0, :]

    def _many(self, batch: Array) -> Array:
        count, rows = len(batch), self._bytes(batch)
        fresh = ndarray((count, BLOCK), UINT8, urandom(BLOCK * count))
        if self._small:
            return self._run(self._thread.context, np.concatenate((fresh, rows), axis=1))
        out, done = np.empty(fresh.size + rows.size + BLOCK, UINT8), 0
        for pair in zip(fresh, rows, strict=True):
            for part in pair:
                done += self._thread.context.update_into(part.data, out[done:].data)
        return out[:done].reshape(count, -1)

    def _invert(self, batch: Array) -> Array:
        # Only the block that each IV decrypts to depends on what came before, and it is dropped.
        rows = self._run(self._cipher.decryptor(), batch).reshape(batch.shape)
        return np.ascontiguousarray(rows[:, BLOCK:]).view(self.dtype)

    def encrypt_detached(self, observation: Any) -> Array:
        """The ciphertext alone, in the input's shape. Its IV is then :attr:`last_iv`."""
        message = self(observation)
        self._thread.last_iv = message[..., :BLOCK].copy()
        return np.ascontiguousarray(message[..., BLOCK:]).reshape(message.shape[:-1] + self.shape)

    @property
    def last_iv(self) -> Array:
        """The IV, or the batch of IVs, of this thread's last call of :meth:`encrypt_detached`."""
        return self._thread.last_iv

    def decrypt(self, y: Any, iv: Any = None) -> Array:
        """The observation, or the batch, that ``y`` encrypts."""
        if not self.detached_iv:
            return super().decrypt(y, iv)
        if iv is None:
            raise ValueError('With keep_shape=True the IV is not in the observation. Pass iv=info["iv"].')
        body = conform(y, self.shape, UINT8, self.name)
        batch = self._batch(body)
        iv = conform(np.frombuffer(iv, UINT8) if isinstance(iv, bytes) else iv, (*batch, BLOCK), UINT8, "iv")
        return super().decrypt(np.concatenate((iv, body.reshape(*batch, self.nbytes)), axis=-1))
