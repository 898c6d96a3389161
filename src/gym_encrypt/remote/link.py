"""One end of a WebSocket, for either side. It has no thread, and every call on it ends within its timeout."""

import collections
import contextlib
import math
import socket
import time

from websockets.exceptions import InvalidState
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Event, Protocol, State

from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.protocol import Link

_CHUNK_BYTES = 1 << 17


class SilenceError(ConnectionError):
    """The other side has neither sent nor taken anything in time."""


class SocketLink(Link):
    """Carries messages over ``connection``, in the frames that the library's ``protocol`` makes and reads.

    A lost or silent connection raises ``ConnectionError``.

    Attributes:
        deadline: A time by ``time.monotonic`` after which nothing is waited for, whatever the timeout.
    """

    def __init__(self, connection: socket.socket, protocol: Protocol, name: str, timeout: float) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket = connection
        self.protocol = protocol
        self.timeout = timeout
        self.deadline = math.inf
        self._name = name
        self._lost_while_sending = False
        self._events: collections.deque[Event] = collections.deque()

    def _wait_until(self, end: float) -> None:
        """Let the next call on the socket wait until ``end`` at most."""
        seconds = min(end, self.deadline) - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        self.socket.settimeout(seconds if seconds < math.inf else None)

    def flush(self) -> None:
        """Write what the protocol has to send. If the connection is lost, the next read says why."""
        end = time.monotonic() + self.timeout
        for data in self.protocol.data_to_send():
            rest = memoryview(data)
            try:
                while rest:
                    self._wait_until(end)
                    rest = rest[self.socket.send(rest) :]
            except TimeoutError:
                raise SilenceError(f"{self._name} took nothing for {self.timeout:g} seconds.") from None
            except OSError:
                self._lost_while_sending = True

    def next_event(self, end: float) -> Event:
        """Wait until ``end`` for a handshake or a frame."""
        while not self._events:
            if self.protocol.state is State.CLOSED or self.protocol.close_expected():
                raise self._why_closed()
            try:
                self._wait_until(end)
                data = self.socket.recv(_CHUNK_BYTES)
            except TimeoutError:
                raise SilenceError(f"{self._name} sent nothing for {self.timeout:g} seconds.") from None
            except OSError:
                data = b""
            if data:
                self.protocol.receive_data(data)
            else:
                self.protocol.receive_eof()
            self._events.extend(self.protocol.events_received())
            self.flush()
        return self._events.popleft()

    def _why_closed(self) -> Exception:
        for frame in self.protocol.close_rcvd, self.protocol.close_sent:
            if frame and frame.code == CloseCode.MESSAGE_TOO_BIG:
                return ProtocolError(f"A message is too big ({frame.reason!r}). Raise the limit.")
        return ConnectionError(f"The connection to {self._name} was lost.")

    def send_bytes(self, data: bytes) -> None:
        """Send a message. If that fails, the next read or write says why."""
        if self._lost_while_sending:
            raise self._why_closed()
        try:
            self.protocol.send_binary(data)
        except InvalidState:
            self._lost_while_sending = True
        self.flush()

    def receive_bytes(self) -> bytes:
        """Wait for a message."""
        end = time.monotonic() + self.timeout
        message = bytearray()
        while True:
            frame = self.next_event(end)
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.TEXT:
                raise FormatError("Messages are binary, but this one is text.")
            if frame.opcode in (Opcode.BINARY, Opcode.CONT):
                if frame.fin and not message:
                    return bytes(frame.data)
                message += frame.data
                if frame.fin:
                    return bytes(message)

    def close(self, linger: float = 0.0) -> None:
        """Hang up. For ``linger`` seconds read on, as unread data would cut off what was last sent."""
        self.deadline = time.monotonic() + max(linger, 0.1)
        with self.socket, contextlib.suppress(OSError):
            if self.protocol.state is State.OPEN:
                self.protocol.send_close(CloseCode.NORMAL_CLOSURE)
            self.flush()
            if linger:
                self.socket.shutdown(socket.SHUT_WR)
            while linger and self.socket.recv(_CHUNK_BYTES):
                self._wait_until(self.deadline)
