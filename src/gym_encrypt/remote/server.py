"""The provider's server, for any dialogue: the socket, admission, limits and refusals."""

import contextlib
import hashlib
import hmac
import logging
import socket
import socketserver
import threading
import time
from http import HTTPStatus
from typing import Any, Self

from websockets.http11 import Request, Response
from websockets.server import ServerProtocol

from gym_encrypt.loopback import is_loopback
from gym_encrypt.protocol import Deadline, Refusal, Service, drive
from gym_encrypt.remote.limits import Limits
from gym_encrypt.remote.link import SilenceError, SocketLink
from gym_encrypt.remote.security import TOKEN_VARIABLE, TRANSPORT_LOG, Security

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8765

log = logging.getLogger("gym_encrypt.remote")

_HANDSHAKE_SECONDS = 10.0
_GRACE_SECONDS = 2.0
# Each connection has a thread, so there is a limit on those that have yet to be admitted too.
_MOST_HANDSHAKES = 256


class Server:
    """Runs ``service`` for each owner, from its construction until :meth:`close`, in threads of its own.

    Args:
        service: The provider's side of a dialogue.
        host: The address to bind. Any but loopback needs a certificate and a token.
        port: The port, or 0 for a free one.
        security: The token and certificate.
        limits: What each owner is allowed.

    Attributes:
        url: Where owners connect.
    """

    def __init__(
        self,
        service: Service,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        security: Security | None = None,
        limits: Limits | None = None,
    ) -> None:
        security = security or Security()
        self.limits = limits or Limits()
        self._service = service
        self._authorization = security.authorization()
        self._tls = security.server_context()
        if not is_loopback(host) and not (self._tls and self._authorization):
            raise ValueError(
                f"Serving on {host!r} needs TLS and a token. Pass a certificate with its private key, and a "
                f"token in a file or in {TOKEN_VARIABLE}; or serve on 127.0.0.1."
            )
        if not 0 <= port <= 65535:
            raise ValueError(f"There is no port {port}. Pass 1 to 65535, or 0 for a free one.")
        self._owners: set[socket.socket] = set()
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        threads = threading.Semaphore(self.limits.connections + _MOST_HANDSHAKES)
        handle = self._handle

        class Listener(socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
            allow_reuse_address = True
            daemon_threads = True
            request_queue_size = _MOST_HANDSHAKES

            def verify_request(self, request: Any, client_address: Any) -> bool:
                return threads.acquire(blocking=False)

            def finish_request(self, request: Any, client_address: Any) -> None:
                try:
                    with contextlib.suppress(OSError):
                        handle(request, str(client_address))
                finally:
                    threads.release()

        self._listener = Listener((host, port), socketserver.BaseRequestHandler)
        threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()
        scheme = "wss" if self._tls else "ws"
        shown_host = f"[{host}]" if ":" in host else host
        self.url = f"{scheme}://{shown_host}:{self._listener.server_address[1]}"

    def _handle(self, connection: socket.socket, owner: str) -> None:
        end = time.monotonic() + _HANDSHAKE_SECONDS
        connection.settimeout(_HANDSHAKE_SECONDS)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        # A browser always sends an origin, so no web page can reach a provider on loopback.
        protocol = ServerProtocol(origins=[None], max_size=self.limits.message_bytes, logger=TRANSPORT_LOG)
        link = SocketLink(connection, protocol, owner, self.limits.idle_seconds)
        try:
            request = link.next_event(end)
            assert isinstance(request, Request)
            response = self._admit(connection, protocol, request, owner)
            protocol.send_response(response)
            if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                self._converse(link, owner)
        finally:
            link.close(linger=_GRACE_SECONDS)
            with self._changed:
                self._owners.discard(connection)
                self._changed.notify_all()

    def _admit(
        self, connection: socket.socket, protocol: ServerProtocol, request: Request, owner: str
    ) -> Response:
        if self._authorization:
            offered = "".join(request.headers.get_all("Authorization"))
            # Hashed first, so that the time does not tell the token's length either.
            digests = [
                hashlib.sha256(ascii(text).encode()).digest() for text in (offered, self._authorization)
            ]
            if not hmac.compare_digest(*digests):
                log.warning("Refused %s: wrong token.", owner)
                return protocol.reject(HTTPStatus.UNAUTHORIZED, "The token is missing or wrong.\n")
        with self._changed:
            if len(self._owners) >= self.limits.connections or self._stopped.is_set():
                return protocol.reject(HTTPStatus.SERVICE_UNAVAILABLE, "There are too many connections.\n")
            self._owners.add(connection)
        return protocol.accept(request)

    def _converse(self, link: SocketLink, owner: str) -> None:
        def read(is_key: bool) -> bytes:
            link.protocol.max_message_size = self.limits.key_bytes if is_key else self.limits.message_bytes
            return link.receive_bytes()

        deadline = Deadline()
        try:
            with contextlib.closing(drive(self._service, read)) as turns:
                for turn in turns:
                    if isinstance(turn, Deadline):
                        deadline = turn
                        link.deadline = time.monotonic() + deadline.seconds
                    else:
                        link.send_bytes(turn)
            return
        except SilenceError:
            refusal = Refusal(f"Nothing moved for {self.limits.idle_seconds:g} seconds.", retry=True)
            if time.monotonic() >= link.deadline:
                refusal = Refusal(deadline.reason)
        except ConnectionError:
            return
        except ValueError as error:
            refusal = Refusal(str(error))
        except Exception:
            log.exception("Failed while serving %s.", owner)
            refusal = Refusal("The provider failed; its log has the cause.")
        log.warning("Dropped %s: %r", owner, refusal.reason)
        link.deadline = time.monotonic() + _GRACE_SECONDS
        link.send(refusal)

    def wait_until_idle(self, timeout: float) -> bool:
        """Wait up to ``timeout`` seconds until no owner is connected, and return whether none is."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._owners, timeout)

    def wait(self) -> None:
        """Block until the server is closed."""
        self._stopped.wait()

    def close(self) -> None:
        """Drop all owners and stop listening."""
        with self._changed:
            self._stopped.set()
            for connection in self._owners:
                # The plain socket's method, as that of TLS would take the encryption from under a thread.
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self._listener.shutdown()
        self._listener.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
