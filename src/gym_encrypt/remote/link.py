"""The owner's connection. Every call on it ends within its timeout."""

from __future__ import annotations

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Self, TypeVar

from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus, InvalidURI
from websockets.frames import CloseCode
from websockets.sync.client import connect
from websockets.uri import parse_uri

from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.protocol.messages import Welcome, expect
from gym_encrypt.remote.limits import Limits
from gym_encrypt.remote.security import TOKEN_VARIABLE, TRANSPORT_LOG, Security, is_loopback

T = TypeVar("T")

TIMEOUT = 60.0
RECONNECT = 60.0

_PAUSE_SECONDS = 0.25


class SocketLink:
    """A connection to a provider.

    A lost or silent connection raises ``ConnectionError``. A refusal that would only repeat, such as of
    a token or a certificate, raises :class:`~gym_encrypt.ProtocolError`.
    """

    def __init__(self, url: str, security: Security | None = None, timeout: float = TIMEOUT) -> None:
        security = security or Security()
        try:
            address = parse_uri(url)
        except (InvalidURI, ValueError):
            raise ValueError(
                f"{url!r} is no provider's URL. Pass ws://HOST:PORT or wss://HOST:PORT."
            ) from None
        if not address.secure and (security.authority or not is_loopback(address.host)):
            raise ValueError(f"{url} has no TLS, so the provider cannot be verified. Use wss://.")
        authorization = security.authorization()
        tls = security.client_context() if address.secure else None
        self._url, self._timeout, self._stack = url, timeout, contextlib.ExitStack()
        try:
            # On a socket of our own the library follows no redirect, which could lead past the checks above.
            own_socket = socket.create_connection((address.host, address.port), timeout)
            own_socket.settimeout(None)
            self._connection = self._stack.enter_context(
                connect(
                    url,
                    sock=own_socket,
                    ssl=tls,
                    additional_headers={"Authorization": authorization} if authorization else None,
                    compression=None,
                    proxy=None,
                    open_timeout=timeout,
                    ping_interval=None,
                    close_timeout=1,
                    max_size=Limits.message_bytes,
                    logger=TRANSPORT_LOG,
                )
            )
        except ssl.SSLCertVerificationError as error:
            raise ProtocolError(
                f"The certificate of {url} is refused: {error.verify_message}. Check the host's name, and "
                "pass the certificate of the authority that signed it."
            ) from None
        except InvalidStatus as error:
            if error.response.status_code == HTTPStatus.UNAUTHORIZED:
                raise ProtocolError(
                    f"{url} refused the token. Pass the provider's token in a file or in {TOKEN_VARIABLE}."
                ) from None
            full = error.response.status_code == HTTPStatus.SERVICE_UNAVAILABLE
            raise ConnectionError(
                f"{url} is at its limit of connections." if full else f"{url}: {error}."
            ) from None
        except (ValueError, InvalidURI):
            raise ProtocolError(
                f"{url} redirects, and owners never follow. Pass the provider's own URL."
            ) from None
        except (OSError, InvalidHandshake, ConnectionClosed) as error:
            raise ConnectionError(
                f"Cannot reach {url}: {error}. Check that the provider runs, and whether it uses ws or wss."
            ) from None
        self._sending_since: float | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """The library's ``send`` has no timeout, and blocks for good if the provider stops reading."""
        while not self._closed.wait(_PAUSE_SECONDS):
            since = self._sending_since
            if since is not None and time.monotonic() - since > self._timeout:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(self._connection.socket, socket.SHUT_RDWR)

    def send(self, data: bytes) -> None:
        """Send a message. If that fails, the next :meth:`receive` says why."""
        self._guarded(lambda: self._connection.send(data))

    def _guarded(self, write: Callable[[], object]) -> None:
        self._sending_since = time.monotonic()
        with contextlib.suppress(ConnectionClosed):
            write()
        self._sending_since = None

    def receive(self) -> bytes:
        """Wait for a message."""
        try:
            data = self._connection.recv(self._timeout)
        except TimeoutError:
            raise ConnectionError(f"{self._url} sent nothing for {self._timeout:g} seconds.") from None
        except ConnectionClosed as error:
            for frame in error.rcvd, error.sent:
                if frame and frame.code == CloseCode.MESSAGE_TOO_BIG:
                    raise ProtocolError(
                        f"A message is too big ({frame.reason!r}). Raise the limit."
                    ) from None
            raise ConnectionError(f"The connection to {self._url} was lost.") from None
        if isinstance(data, str):
            raise FormatError(f"{self._url} sent text, so it is no gym-encrypt provider.")
        return data

    def close(self) -> None:
        """Hang up."""
        self._guarded(self._stack.close)
        self._closed.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Retry:
    """Lets an owner try again for ``seconds`` after the last time that things worked."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline: float | None = -1.0

    def succeeded(self) -> None:
        """Note progress. Until the first, nothing is retried: a wrong URL fails at once."""
        self._deadline = None

    def __call__(self, attempt: Callable[[], T]) -> T:
        """Call ``attempt`` until it raises no ``ConnectionError``, or time is up."""
        while True:
            try:
                return attempt()
            except ConnectionError:
                if self._deadline is None:
                    self._deadline = time.monotonic() + self._seconds
                if time.monotonic() >= self._deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)


def service_at(url: str, security: Security | None = None, timeout: float = TIMEOUT) -> str:
    """What the provider at ``url`` serves: "act", "train" or "env"."""
    with SocketLink(url, security, timeout) as link:
        return expect(link.receive(), Welcome).service
