"""The owner's reference observations, which a spec knows only by their fingerprint."""

from __future__ import annotations

import hashlib
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_encrypt import container
from gym_encrypt.container import StrPath
from gym_encrypt.errors import WrongKeyError
from gym_encrypt.keys import REFERENCE, SecretKey, derive, resolve
from gym_encrypt.transforms.base import Array

_VERSION = 1
_SALT_BYTES = 32
# This leaves room for the header and the checksum.
_MOST_SAVED_BYTES = container.MAX_FILE_BYTES - container.MAX_HEADER_BYTES

# By the identity of the owner's array, for as long as that lives, so that a spec finds the set.
_made_from: dict[int, ReferenceSet] = {}


def _as_observations(observations: object) -> Array:
    try:
        array = np.asarray(observations)
    except ValueError:
        raise ValueError("The reference's observations differ in shape. Pass those of one env.") from None
    if array.dtype.kind not in "buif" or not array.ndim or not array.size:
        raise ValueError(
            f"The reference must be numbers, with one observation in each row, but got a "
            f"{type(observations).__name__} of shape {array.shape} and dtype {array.dtype.name}. "
            "Stack observations of the env that you wrap."
        )
    return array


class ReferenceSet(SecretKey):
    """The reference observations of ``KSame`` and ``Marginals``, held as a key is.

    The wrappers make one from an array. Make it yourself to :meth:`save` it, so that another process can
    rebuild an env from its spec. A secret salt goes into the fingerprint, which so confirms no guess.

    Args:
        observations: The observations, along the first axis. They are copied.

    Example:
        >>> len(ReferenceSet(np.eye(3)).fingerprint)
        32
    """

    public_name = "ReferenceSet"
    file_kind = "reference set"

    def __init__(self, observations: ArrayLike) -> None:
        self.__setstate__((_as_observations(observations), os.urandom(_SALT_BYTES)))

    def __getstate__(self) -> tuple[Array, bytes]:
        return self._observations, self._salt

    def __setstate__(self, state: tuple[Array, bytes]) -> None:
        observations, self._salt = state
        self._observations = observations.astype(observations.dtype.newbyteorder("<"), "C")
        self._observations.flags.writeable = False
        digest = hashlib.sha256(self._observations.data).digest()
        label = f"reference/{self._observations.dtype.str}/{self._observations.shape}"
        super().__init__(derive(self._salt + digest, label, 16).hex())

    @classmethod
    def load(cls, path: StrPath) -> ReferenceSet:
        """Read a file that :meth:`save` wrote."""
        record = container.load(path, _VERSION, cls.file_kind)
        salt, data = record.blobs
        observations = np.frombuffer(data, record.fields["dtype"]).reshape(record.fields["shape"])
        loaded = cls.__new__(cls)
        loaded.__setstate__((observations, salt))
        return loaded

    def save(self, path: StrPath) -> None:
        """Write the set to a new file that only its owner can read. An existing file is never replaced."""
        observations = self._observations
        if observations.nbytes > _MOST_SAVED_BYTES:
            raise ValueError(
                f"The reference has {observations.nbytes >> 20} MiB, but its file holds at most "
                f"{_MOST_SAVED_BYTES >> 20} MiB. Keep fewer observations."
            )
        fields = {"dtype": observations.dtype.str, "shape": observations.shape}
        blobs = [self._salt, observations.tobytes()]
        container.save(path, container.pack(self.file_kind, _VERSION, fields, blobs))

    def secret_observations(self) -> Array:
        """The observations themselves, read-only."""
        return self._observations


ReferenceSource = ReferenceSet | ArrayLike | StrPath


def _set_of_array(array: Array) -> ReferenceSet:
    """One set for all wrappers that get this array, unless it has changed in between."""
    known = _made_from.get(id(array))
    if known is None:
        weakref.finalize(array, _made_from.pop, id(array), None)
    elif np.array_equal(known.secret_observations(), array):
        return known
    _made_from[id(array)] = ReferenceSet(array)
    return _made_from[id(array)]


def resolve_reference(source: Any, user: str) -> ReferenceSet:
    """The set that ``source`` is, holds, refers to by its fingerprint, or is the path of."""
    if isinstance(source, ReferenceSet):
        return source
    if not isinstance(source, str | os.PathLike):
        return _set_of_array(_as_observations(source))
    # os.path.isfile is False for a text that no path can be, where Path.is_file raises and shows the text.
    if not str(source).startswith(REFERENCE) and not os.path.isfile(source):  # noqa: PTH113
        raise ValueError(
            f"{user} got a reference that names no file from {Path.cwd()}. Pass an array of observations, "
            "or the path of a file that ReferenceSet.save wrote."
        )
    try:
        return resolve(source, ReferenceSet, user)
    except WrongKeyError:
        raise WrongKeyError(
            f"{user} needs the reference with {source}, which this process does not hold. Save it with "
            "env.transform.reference_set.save(path) where the spec was made. Load it here with "
            "ReferenceSet.load(path), and keep it in a variable."
        ) from None
