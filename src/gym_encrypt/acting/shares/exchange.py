"""The stream of words between the two parties during one action."""

import math

import numpy as np

from gym_encrypt.acting.shares.field import Words
from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.protocol import Count, Message, Turns, receive

_CHUNK_BYTES = 4 << 20


class Masked(Message, frozen=True):
    """Masked words for a batch of ``rows`` observations. ``more`` says that the sender has not finished."""

    words: bytes
    rows: Count
    more: bool = False


class Exchange:
    """Holds words back until its party can go no further without the other's.

    A party's words for a product do not depend on the other's words for the same product. So each message
    finishes one product and starts the next, and two products take one round trip.
    """

    def __init__(self, rows: int, most_bytes: int) -> None:
        self._rows = rows
        self._most_bytes = most_bytes
        self._outgoing: list[bytes] = []
        self._incoming: Words = np.empty(0, np.int64)

    def send(self, words: Words) -> None:
        """Add to what the other party will get."""
        self._outgoing.append(words.tobytes())

    def receive(self, shape: tuple[int, ...]) -> Turns[Words]:
        """The other party's next words."""
        if not self._incoming.size:
            yield from self.flush()
            yield from self.take((yield from receive(Masked)))
        size = math.prod(shape)
        words = self._incoming[:size]
        self._incoming = self._incoming[size:]
        if words.size < size:
            raise ProtocolError("The other side sent too few words for this policy.")
        return words.reshape(shape)

    def take(self, message: Masked) -> Turns[None]:
        """Read ``message``, and those that belong with it."""
        data = bytearray(message.words) if message.more else message.words
        while message.more and message.words and len(data) <= self._most_bytes:
            message = yield from receive(Masked)
            data += message.words
        if len(data) % 8 or len(data) > self._most_bytes or message.rows != self._rows:
            raise FormatError("The other side's words do not fit this batch.")
        self._incoming = np.frombuffer(data, "<i8")

    def flush(self) -> Turns[None]:
        """Send all that has been held back."""
        if self._incoming.size:
            raise ProtocolError("The other side sent too many words for this policy.")
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        for start in range(0, len(data), _CHUNK_BYTES):
            end = start + _CHUNK_BYTES
            yield Masked(data[start:end], self._rows, end < len(data))
