"""What all of the provider's servers share: the socket, admission, limits and refusals."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import hmac
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, ClassVar, Literal, Self, TypeVar

from websockets.asyncio import server
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.protocol import State

from gym_encrypt.errors import FormatError
from gym_encrypt.he.backends import BackendName
from gym_encrypt.protocol import messages
from gym_encrypt.protocol.messages import M, Message, Refusal
from gym_encrypt.remote.limits import Limits
from gym_encrypt.remote.security import TOKEN_VARIABLE, TRANSPORT_LOG, Security, is_loopback
from gym_encrypt.training.provider import Provider

T = TypeVar("T")

DEFAULT_PORT = 8765
HEARTBEAT_SECONDS = 2.0

log = logging.getLogger("gym_encrypt.remote")

_GRACE_SECONDS = 2.0
# One ciphertext of a linear policy takes less time than handing it to a thread is worth.
_INLINE_BYTES = 100_000


class Peer:
    """One connected owner. Every wait for it has a limit."""

    def __init__(self, connection: server.ServerConnection, limits: Limits, pool: ThreadPoolExecutor) -> None:
        self.connection, self._limits, self._pool = connection, limits, pool

    async def send(self, message: Message) -> None:
        """Send a message."""
        async with asyncio.timeout(self._limits.idle_seconds):
            await self.connection.send(messages.encode(message))

    async def receive(self, *kinds: type[M]) -> M:
        """Receive a message of one of ``kinds``."""
        async with asyncio.timeout(self._limits.idle_seconds):
            return await self.listen(*kinds)

    async def listen(self, *kinds: type[M]) -> M:
        """Like :meth:`receive`, for a caller that limits the wait itself."""
        data = await self.connection.recv()
        if isinstance(data, str):
            raise FormatError("Messages are binary, but this one is text.")
        return messages.expect(data, *kinds)

    async def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run slow work in a thread, so that other owners are served meanwhile."""
        return await asyncio.get_running_loop().run_in_executor(self._pool, function, *arguments)

    async def take_key(self, shape: messages.Shape, backend: BackendName) -> Provider:
        """Ask for a public key for ``shape``, and load it."""
        self.connection.protocol.max_message_size = self._limits.key_bytes
        await self.send(shape)
        offered = await self.receive(messages.PublicKey)
        self.connection.protocol.max_message_size = self._limits.message_bytes
        return await self.compute(Provider, offered, tuple(shape.layers), backend)

    async def answer(self, provider: Provider, asked: messages.Observations) -> None:
        """Send the scores."""
        small = len(asked.ciphertext) < _INLINE_BYTES
        await self.send(provider.answer(asked) if small else await self.compute(provider.answer, asked))


class Server:
    """Listens from its construction until :meth:`close`, in a thread of its own.

    Args:
        host: The address to bind. Any but loopback needs a certificate and a token.
        port: The port, or 0 for a free one; see ``url``.
        security: The token and certificate.
        limits: What each owner is allowed.
    """

    service: ClassVar[Literal["act", "train", "env"]]

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        security: Security | None = None,
        limits: Limits | None = None,
    ) -> None:
        security, self.limits = security or Security(), limits or Limits()
        self._authorization, self._tls = security.authorization(), security.server_context()
        if not is_loopback(host) and not (self._tls and self._authorization):
            raise ValueError(
                f"Serving on {host!r} needs TLS and a token. Pass a certificate with its private key, and a "
                f"token in a file or in {TOKEN_VARIABLE}; or serve on 127.0.0.1."
            )
        if not 0 <= port <= 65535:
            raise ValueError(f"There is no port {port}. Pass 1 to 65535, or 0 for a free one.")
        self._admitted: set[server.ServerConnection] = set()
        self._pool = ThreadPoolExecutor(self.limits.connections)
        self._stopped = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="gym-encrypt", daemon=True)
        self._thread.start()
        try:
            self._server = self.run(self._listen(host, port))
        except BaseException:
            self._stop_loop()
            raise
        port = next(iter(self._server.sockets)).getsockname()[1]
        self.url = f"{'wss' if self._tls else 'ws'}://{f'[{host}]' if ':' in host else host}:{port}"

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine in the server's thread, and wait for it."""
        if self._stopped.is_set():
            coroutine.close()
            raise ConnectionError("The server is closed.")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self, host: str, port: int) -> server.Server:
        return await server.serve(
            self._handle,
            host,
            port,
            ssl=self._tls,
            # A browser always sends an origin, so no web page can reach a provider on loopback.
            origins=[None],
            compression=None,
            process_request=self._admit,
            ping_interval=None,
            close_timeout=_GRACE_SECONDS,
            max_size=self.limits.message_bytes,
            max_queue=1,
            logger=TRANSPORT_LOG,
        )

    def _admit(self, connection: server.ServerConnection, request: Request) -> Response | None:
        if self._authorization:
            offered = "".join(request.headers.get_all("Authorization"))
            # Hashed first, so that the time does not tell the token's length either.
            digests = [
                hashlib.sha256(ascii(text).encode()).digest() for text in (offered, self._authorization)
            ]
            if not hmac.compare_digest(*digests):
                log.warning("Refused %s: wrong token.", connection.remote_address)
                return connection.respond(HTTPStatus.UNAUTHORIZED, "The token is missing or wrong.\n")
        self._admitted = {other for other in self._admitted if other.state is not State.CLOSED}
        if len(self._admitted) >= self.limits.connections:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "There are too many connections.\n")
        self._admitted.add(connection)
        return None

    async def _handle(self, connection: server.ServerConnection) -> None:
        peer = Peer(connection, self.limits, self._pool)
        try:
            await peer.send(messages.Welcome(self.service))
            await self._converse(peer)
            last: Message = messages.Finished()
        except (ConnectionClosed, ConnectionError):
            return
        except TimeoutError:
            last = Refusal(f"Nothing moved for {self.limits.idle_seconds:g} seconds.", retry=True)
        except ValueError as error:
            last = Refusal(str(error))
        except Exception:
            log.exception("Failed while serving %s.", connection.remote_address)
            last = Refusal("The provider failed; its log has the cause.")
        if isinstance(last, Refusal):
            log.warning("Dropped %s: %r", connection.remote_address, last.reason)
        with contextlib.suppress(ConnectionClosed, TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                await connection.send(messages.encode(last))
                await connection.close()
        connection.transport.abort()

    async def _converse(self, peer: Peer) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        """Block until the server is closed."""
        self._stopped.wait()

    def close(self) -> None:
        """Drop all owners and stop listening."""
        if not self._stopped.is_set():
            self.run(self._shut_down())
            self._stop_loop()

    async def _shut_down(self) -> None:
        self._server.server.close()
        for connection in self._admitted:
            connection.transport.abort()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _stop_loop(self) -> None:
        self._stopped.set()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
