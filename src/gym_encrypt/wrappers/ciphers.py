"""Wrappers that encrypt each observation and keep state out of ``info``."""

from collections.abc import Iterable
from typing import Any

from gym_encrypt import transforms
from gym_encrypt.container import StrPath
from gym_encrypt.keys import Key
from gym_encrypt.lattice import LatticeKey
from gym_encrypt.transforms import Array, byte_space
from gym_encrypt.wrappers.base import Env, Info, space_of
from gym_encrypt.wrappers.protection import ProtectionWrapper


class CipherWrapper(ProtectionWrapper):
    """The base of the four ciphers."""

    transform: transforms.Cipher

    @property
    def fingerprint(self) -> str:
        """The key's fingerprint."""
        return self.transform.key.fingerprint

    def decrypt(self, observation: Any, iv: Any = None) -> Array:
        """Return the observation that this wrapper was given. It takes a batch too."""
        return self.transform.decrypt(observation, iv)


class _Symmetric(CipherWrapper):
    _cipher: type[transforms.DeterministicShuffle | transforms.AESECB | transforms.AESCBC]

    def __init__(
        self, env: Env, key: Key | StrPath, keep_shape: bool = False, keep_info: Iterable[str] = ()
    ) -> None:
        cipher = self._cipher(space_of(env), key, keep_shape)
        super().__init__(env, cipher, keep_info, key=cipher.key.reference, keep_shape=keep_shape)


class DeterministicShuffle(_Symmetric):
    """Permute the observation's bytes, the same way every step. **Not secure**: histogram and equality stay.

    Args:
        env: An env with a Box observation.
        key: The key that fixes the permutation, or the path of its file.
        keep_shape: Give the input's shape, for a CNN. By default the bytes are flat.
        keep_info: Names in ``info`` to pass on. All else but episode bookkeeping is dropped.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.TileImage(ge.make_raw("MiniGrid-Empty-8x8-v0"))
        >>> env.observation_space.shape, ge.DeterministicShuffle(env, ge.Key.generate()).observation_space
        ((8, 8), Box(0, 255, (64,), uint8))
    """

    _cipher = transforms.DeterministicShuffle


class AESECB(_Symmetric):
    """Encrypt with AES in ECB mode. **Not secure**: equal 16-byte blocks stay equal.

    Args:
        env: An env whose Box observation is whole 16-byte blocks.
        key: The AES key, or the path of its file.
        keep_shape: Give the input's shape, for a CNN. By default the bytes are flat.
        keep_info: Names in ``info`` to pass on. All else but episode bookkeeping is dropped.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("CartPole-v1")
        >>> env.observation_space.shape, ge.AESECB(env, ge.Key.generate()).observation_space
        ((4,), Box(0, 255, (16,), uint8))
    """

    _cipher = transforms.AESECB


class AESCBC(_Symmetric):
    """Encrypt with AES in CBC mode and a fresh IV, giving IV ‖ ciphertext. It is not authenticated.

    Args:
        env: An env whose Box observation is whole 16-byte blocks.
        key: The AES key, or the path of its file.
        keep_shape: Give the input's shape, for a CNN, and put the IV in ``info["iv"]``.
        keep_info: Names in ``info`` to pass on. All else but episode bookkeeping is dropped.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("CartPole-v1")
        >>> env.observation_space.shape, ge.AESCBC(env, ge.Key.generate()).observation_space
        ((4,), Box(0, 255, (32,), uint8))
    """

    _cipher = transforms.AESCBC
    transform: transforms.AESCBC

    def __init__(
        self, env: Env, key: Key | StrPath, keep_shape: bool = False, keep_info: Iterable[str] = ()
    ) -> None:
        super().__init__(env, key, keep_shape, keep_info)
        if keep_shape:
            self.observation_space = byte_space(*self.transform.shape)
            self._apply = self.transform.encrypt_detached

    def _seal(self, observation: Any, info: Info) -> tuple[Array, Info]:
        kept = self._filter.apply(info) if info else {}
        ciphertext = self.observation(observation)
        if self.transform.detached_iv:
            kept["iv"] = self.transform.last_iv
        return ciphertext, kept


class HomomorphicEncrypt(CipherWrapper):
    """Encrypt with Microsoft SEAL, packing the observation into as few ciphertexts as hold it.

    A feature beyond the key's ``bound`` raises :class:`~gym_encrypt.RangeError`.

    Args:
        env: An env with a Box observation; of integers, for a BFV key.
        he_key: The key, or the path of its file. One made with ``layers`` packs for an
            ``EncryptedPolicy`` of that shape.
        keep_info: Names in ``info`` to pass on. All else but episode bookkeeping is dropped.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("CartPole-v1")
        >>> env.observation_space.shape, ge.HomomorphicEncrypt(env, ge.HEKey.generate()).observation_space
        ((4,), Box(0, 255, (32945,), uint8))
    """

    def __init__(self, env: Env, he_key: LatticeKey | StrPath, keep_info: Iterable[str] = ()) -> None:
        cipher = transforms.HomomorphicEncrypt(space_of(env), he_key)
        super().__init__(env, cipher, keep_info, he_key=cipher.key.reference)
