"""AES keys, and the registry through which a spec finds a key by its fingerprint."""

from __future__ import annotations

import os
import weakref
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from gym_encrypt import container
from gym_encrypt.container import StrPath
from gym_encrypt.errors import WrongKeyError

REFERENCE = "fingerprint:"
_VERSION = 1

# By identity, so that dropping one of two equal keys does not hide the other.
_held: weakref.WeakValueDictionary[int, SecretKey] = weakref.WeakValueDictionary()
# The owner has no variable for a key that was given as a path, so it is held here for specs to find.
_loaded: dict[str, SecretKey] = {}


def derive(material: bytes, label: str, length: int) -> bytes:
    """HKDF-SHA256 of ``material`` for the purpose that ``label`` names."""
    return HKDF(SHA256(), length, salt=None, info=f"gym-encrypt/v1/{label}".encode()).derive(material)


class SecretKey:
    """What :class:`Key` and ``HEKey`` share: they are immutable, and known by their fingerprint.

    Attributes:
        public_name: The class that users make such a key with.
        file_kind: The kind of file that the class's ``load`` reads, if it has one.
    """

    public_name: ClassVar[str]
    file_kind: ClassVar[str] = ""

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        _held[id(self)] = self

    @property
    def fingerprint(self) -> str:
        """32 hex digits that identify the key. They are safe to publish."""
        return self._fingerprint

    @property
    def reference(self) -> str:
        """What an ``env.spec`` holds in place of the key."""
        return REFERENCE + self._fingerprint

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecretKey) and other._fingerprint == self._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._fingerprint}>"


K = TypeVar("K", bound=SecretKey)


def _find_held(reference: str, kind: type[K], user: str) -> SecretKey:
    for held in _held.valuerefs():
        key = held()
        if key is not None and key.reference == reference:
            return key
    raise WrongKeyError(
        f"{user} needs the key with {reference}, which this process does not hold. "
        f"Load it with {kind.public_name}.load(path), and keep it in a variable."
    )


def _load(path: StrPath, kind: type[K], user: str) -> SecretKey:
    # os.path.isfile is False for a text that no path can be, where Path.is_file raises and shows the text.
    if not os.path.isfile(path):  # noqa: PTH113
        raise TypeError(
            f"{user} needs a key, or the path of a key's file, but got a {type(path).__name__} that names no "
            f"file from {Path.cwd()}. It is not shown, as it may be a secret. Check the path, or make a "
            f"key with {kind.public_name}.generate() or gym-encrypt keygen."
        )
    # A class that has no file of its own leaves the reading to the subclass that users make.
    reader: Any = next(each for each in (kind, *kind.__subclasses__()) if each.file_kind)
    key = reader.load(path)
    return _loaded.setdefault(key.fingerprint, key)


def resolve(key: object, kind: type[K], user: str) -> K:
    """The key that ``key`` is, refers to by its fingerprint, or is the path of. Errors never show a key."""
    if isinstance(key, str) and key.startswith(REFERENCE):
        key = _find_held(key, kind, user)
    elif isinstance(key, str | os.PathLike):
        key = _load(key, kind, user)
    if not isinstance(key, kind):
        raise TypeError(
            f"{user} needs a key of type {kind.public_name}, but got {type(key).__name__}. Make one "
            f"with {kind.public_name}.generate() or its load(path), and give every env the same one."
        )
    return key


class Key(SecretKey):
    """The key of ``DeterministicShuffle``, ``AESECB`` and ``AESCBC``.

    Args:
        raw: An existing AES key of 16, 24 or 32 random bytes. Not a password.

    Example:
        >>> Key.generate(bits=128).bits
        128
    """

    public_name = "Key"
    file_kind = "AES key"

    def __init__(self, raw: bytes) -> None:
        if not isinstance(raw, bytes | bytearray | memoryview):
            raise TypeError(f"Key needs bytes, but got {type(raw).__name__}. Key.generate() makes a key.")
        self._raw = bytes(raw)
        if len(self._raw) not in (16, 24, 32):
            raise ValueError(
                f"An AES key has 16, 24 or 32 bytes, but got {len(self._raw)}. Key.generate() makes one."
            )
        super().__init__(derive(self._raw, "fingerprint", 16).hex())

    @classmethod
    def generate(cls, bits: int = 256) -> Key:
        """Draw a key of 128, 192 or 256 bits from the operating system."""
        if bits not in (128, 192, 256):
            raise ValueError(f"AES has no {bits!r}-bit keys. Pass 128, 192 or 256.")
        return cls(os.urandom(bits // 8))

    @classmethod
    def load(cls, path: StrPath) -> Key:
        """Read a file that :meth:`save` wrote."""
        return cls(b"".join(container.load(path, _VERSION, cls.file_kind).blobs))

    def save(self, path: StrPath) -> None:
        """Write the key to a new file that only its owner can read. An existing file is never replaced."""
        container.save(path, container.pack(self.file_kind, _VERSION, {}, [self._raw]))

    @property
    def bits(self) -> int:
        """The key's length."""
        return 8 * len(self._raw)

    def secret_bytes(self) -> bytes:
        """The AES key itself, for tools such as ``openssl enc``."""
        return self._raw

    def __reduce__(self) -> tuple[type[Key], tuple[bytes]]:
        return Key, (self._raw,)
