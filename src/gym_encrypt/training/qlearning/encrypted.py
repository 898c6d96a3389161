"""The owner's half of an encrypted replay."""

import contextlib
import functools
import math
import os
import struct
import tempfile
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.keys import resolve
from gym_encrypt.lattice.matrices import BlockScale, MatrixCipher, ReplayKey
from gym_encrypt.lattice.tiling import BLOCK_ROWS, MAX_LANES, Tiling
from gym_encrypt.protocol import Link, LocalLink, Message, Retry
from gym_encrypt.training.qlearning.messages import SERVICE, Add, Multiply, Open, Product, Stored
from gym_encrypt.training.qlearning.provider import ReplayService
from gym_encrypt.training.qlearning.replay import DEFAULT_CAPACITY, Replay
from gym_encrypt.transforms import Array, Floats

M = TypeVar("M", bound=Message)

Provider = ReplayService | Callable[[], Link]
"""A provider in this process, or a function that connects to one."""

DEFAULT_RECONNECT = 60.0

_SCALE = struct.Struct("<dd")
_NONCE_BYTES = 12
_TAG_BYTES = 16


class EncryptedReplay(Replay):
    """A replay for linear Q-learning that the provider stores and multiplies, and cannot read.

    The provider gets ciphertexts, the sizes below, and which chunks were drawn. It has no key.

    Args:
        features: How many features a state has, up to 2,048.
        actions: How many actions there are, up to 64.
        provider: A ``ReplayService``, or a function that connects to one, such as
            ``lambda: remote.connect(url)``. By default one runs in this process, on a temporary folder.
        key: A ``ReplayKey`` or its file. By default a new one, which is lost with this object.
        name: Tells the replays under one key apart. The same key and name go on with the same replay.
        capacity: How many chunks of 63 steps to keep. Older ones are dropped.
        seed: Fixes which chunks are drawn. The provider sees them, so seed nothing else with it.
        reconnect: Seconds to go on trying after the connection is lost.

    Attributes:
        chunks: How many chunks have been stored in all.

    Example:
        >>> with EncryptedReplay(features=2, actions=3) as replay:
        ...     for step in range(100):
        ...         replay.add([1.0, step], step % 3, 0.5, [1.0, step + 1], terminated=False)
        ...     sample = replay.sample(weights=[[1, 0, 0], [0, 1, 2]])
        >>> sample.q_values[0, 20].round(1)
        array([ 1., 20., 40.])
    """

    def __init__(
        self,
        features: int,
        actions: int,
        provider: Provider | None = None,
        key: ReplayKey | StrPath | None = None,
        *,
        name: str = "",
        capacity: int = DEFAULT_CAPACITY,
        seed: int | None = None,
        reconnect: float = DEFAULT_RECONNECT,
    ) -> None:
        super().__init__(features, actions, capacity, seed)
        key = ReplayKey.generate() if key is None else resolve(key, ReplayKey, type(self).__name__)
        # Actions beyond the lanes of a ciphertext take further products, each with as many as the others.
        lanes = math.ceil(self.actions / math.ceil(self.actions / MAX_LANES))
        self._groups = [slice(first, first + lanes) for first in range(0, self.actions, lanes)]
        self._matrices = MatrixCipher(key, Tiling(self.features, lanes))
        self._records = AESGCM(key.derive(f"records/{name}", 32))
        record_bytes = _NONCE_BYTES + _SCALE.size + BLOCK_ROWS * self._row_type.itemsize + _TAG_BYTES
        ticket = key.derive(f"ticket/{name}", 32)
        self._opening = Open(self.features, lanes, self.capacity, record_bytes, ticket)
        self._retry = Retry(reconnect)
        self._link: Link | None = None
        self._unconfirmed: Add | None = None

        with contextlib.ExitStack() as owned:
            if provider is None:
                folder = owned.enter_context(tempfile.TemporaryDirectory(prefix="gym-encrypt-"))
                provider = owned.enter_context(local_provider(folder))
            self._dial = _dialler(provider)
            owned.callback(self._hang_up)
            self.chunks = self._connect()
            self._retry.succeeded()
            self._owned: contextlib.ExitStack | None = owned.pop_all()

    def _connect(self) -> int:
        """Open the replay on a new link, and return how many chunks it has had."""
        self._link = self._dial()
        self._link.expect_service(SERVICE)
        self._link.send(self._opening)
        stored = self._link.receive(Stored).chunks
        if stored < self.chunks:
            raise ProtocolError(
                f"The provider has {stored} chunks of this replay, and had {self.chunks}. Start it on the "
                "folder that it had before."
            )
        return stored

    def _hang_up(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None

    def _ask(self, request: Message, kind: type[M]) -> M:
        """Get the answer to a request. If the link is lost, ask again on a new one."""
        if self._owned is None:
            raise ValueError("The replay is closed. Open it again with its key and name.")

        def exchange() -> M:
            if self._link is None:
                self._connect()
            assert self._link is not None
            self._link.send(request)
            return self._link.receive(kind)

        return self._retry.ask(exchange, self._hang_up)

    def _label(self, number: int) -> bytes:
        """Binds a record to its place, and to the sizes that give its bytes their meaning."""
        return f"chunk {number} of {self.features} features and {self.actions} actions".encode()

    def _store(self, block: Floats, rows: Array) -> None:
        # The provider knows a chunk that it already has by its bytes, so a second try sends the same.
        if self._unconfirmed is None:
            ciphertext, scale = self._matrices.encrypt_block(block)
            nonce = os.urandom(_NONCE_BYTES)
            sealed = self._records.encrypt(
                nonce, _SCALE.pack(*scale) + rows.tobytes(), self._label(self.chunks)
            )
            self._unconfirmed = Add(self.chunks, ciphertext, nonce + sealed)
        self._ask(self._unconfirmed, Stored)
        self._unconfirmed = None

    def _unseal(self, chunks: list[int], records: bytes) -> tuple[Array, list[BlockScale]]:
        """The rows and the scale of each chunk."""
        rows = []
        scales = []
        length = self._opening.record_bytes
        for index, number in enumerate(chunks):
            record = records[index * length : (index + 1) * length]
            try:
                data = self._records.decrypt(
                    record[:_NONCE_BYTES], record[_NONCE_BYTES:], self._label(number)
                )
            except (InvalidTag, ValueError):
                raise FormatError(
                    f"Chunk {number} is damaged, or was stored for another number of actions. Restore the "
                    "provider's folder from a copy, or use another name."
                ) from None
            scales.append(BlockScale(*_SCALE.unpack_from(data)))
            rows.append(np.frombuffer(data, self._row_type, offset=_SCALE.size))
        return np.array(rows), scales

    def _multiply(self, chunks: list[int], weights: Floats) -> tuple[Floats, Array, list[BlockScale]]:
        parts = []
        for group in self._groups:
            is_first = group.start == 0
            factor, unit = self._matrices.encrypt_right(weights[:, group])
            answer = self._ask(Multiply(chunks, False, is_first, factor), Product)
            if is_first:
                rows, scales = self._unseal(chunks, answer.records)
            parts.append(self._matrices.decrypt_right(answer.product, unit, scales))
        return np.concatenate(parts, axis=-1)[..., : self.actions], rows, scales

    def _multiply_transposed(self, chunks: list[int], errors: Floats, scales: list[BlockScale]) -> Floats:
        parts = []
        for group in self._groups:
            factor, unit = self._matrices.encrypt_left(errors[..., group], scales)
            answer = self._ask(Multiply(chunks, True, False, factor), Product)
            parts.append(self._matrices.decrypt_left(answer.product, unit, len(chunks)))
        return np.concatenate(parts, axis=-1)[:, : self.actions]

    def close(self) -> None:
        """Hang up. Steps that do not yet fill a chunk are dropped, and so is a temporary folder."""
        if self._owned is not None:
            self._owned.close()
            self._owned = None


def local_provider(folder: StrPath) -> ReplayService:
    """A provider on the owner's own disk, where the capacity is the only limit."""
    return ReplayService(folder, quota=1 << 62)


def _dialler(provider: Provider) -> Callable[[], Link]:
    if isinstance(provider, ReplayService):
        return functools.partial(LocalLink, provider)
    if not callable(provider):
        raise TypeError(
            f"provider is a {type(provider).__name__}. Pass a ReplayService, or a function that connects to "
            "one, such as lambda: remote.connect(url)."
        )
    return provider
