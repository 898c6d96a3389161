"""One authenticated connection between each two parties."""

import asyncio
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from gym_encrypt.fleet.errors import FleetError
from gym_encrypt.fleet.network import Network

# The greeting names the version of everything that follows it, the order of MPyC's operations included.
_VERSION = b"gym-encrypt fleet 2"
_GREETING = struct.Struct(f"<{len(_VERSION)}sB")
_RETRY_SECONDS = 0.05


class Link(NamedTuple):
    """A connection, with the two methods of a transport that MPyC calls."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def write(self, data: bytes) -> None:
        """Send ``data``. A lost peer is reported by the reading side, without asyncio's warning per write."""
        if not self.writer.is_closing():
            self.writer.write(data)

    def writelines(self, parts: Iterable[bytes]) -> None:
        """Send each of ``parts``."""
        self.write(b"".join(parts))


class Links:
    """The connections of one party. It dials those after it and is dialled by those before it."""

    def __init__(self, network: Network) -> None:
        self.peers: dict[int, Link] = {}
        self._network = network
        self._writers: list[asyncio.StreamWriter] = []
        self._complete = asyncio.Event()
        self._last_failure = ""

    async def open(self) -> None:
        """Wait until every other party has joined."""
        network = self._network
        server = await self._listen() if network.index else None
        dials = [asyncio.create_task(self._dial(peer)) for peer in network.peers if peer > network.index]
        try:
            await asyncio.wait_for(self._complete.wait(), network.timeout)
        except TimeoutError:
            absent = network.name(*(peer for peer in network.peers if peer not in self.peers))
            raise FleetError(
                f"No connection with {absent} after {network.timeout:g} s.{self._last_failure} Check that "
                "every party runs with the same list of parties and certificates, or raise the timeout."
            ) from None
        finally:
            for dial in dials:
                dial.cancel()
            if server:
                server.close()

    async def close(self) -> None:
        """Flush and close every connection."""
        for writer in self._writers:
            # On early releases of Python 3.11, a TLS transport that is closed twice cannot be aborted.
            if not writer.is_closing():
                writer.close()
        with suppress(TimeoutError):
            closing = (writer.wait_closed() for writer in self._writers)
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), 1.0)
        for writer in self._writers:
            writer.transport.abort()

    async def _listen(self) -> asyncio.Server:
        network = self._network
        port = network.parties[network.index].port
        context = network.tls and network.tls.server
        try:
            return await asyncio.start_server(self._accept, network.listen, port, ssl=context)
        except OSError as error:
            raise FleetError(
                f"Cannot listen on {network.listen}:{port} ({error}). Choose a free port, or pass one of "
                "this computer's addresses as listen=."
            ) from error

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._greet(Link(reader, writer), range(self._network.index))

    async def _dial(self, peer: int) -> None:
        party = self._network.parties[peer]
        tls = self._network.tls
        while peer not in self.peers:
            try:
                link = Link(*await asyncio.open_connection(party.host, party.port, ssl=tls and tls.client))
            except OSError as error:
                self._last_failure = f" The last attempt to reach party {peer} failed: {error}."
            else:
                await self._greet(link, range(peer, peer + 1))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _greet(self, link: Link, expected: range) -> None:
        """Keep the link if its other end is an expected party. A stranger is dropped and ends nothing."""
        self._writers.append(link.writer)
        try:
            peer = await self._identify(link, expected)
        except (FleetError, OSError, EOFError) as error:
            reason = error if isinstance(error, FleetError) else "the other end closed it"
            self._last_failure = f" A connection was dropped: {reason}."
            self._writers.remove(link.writer)
            link.writer.transport.abort()
            return
        self.peers[peer] = link
        if len(self.peers) == len(self._network.peers):
            self._complete.set()

    async def _identify(self, link: Link, expected: range) -> int:
        network = self._network
        greeting = _GREETING.pack(_VERSION, network.index)
        dialled = expected.start > network.index
        if dialled:
            link.write(greeting)
        version, peer = _GREETING.unpack(await link.reader.readexactly(_GREETING.size))
        if version != _VERSION:
            raise FleetError("it does not speak this version of the protocol")
        if peer not in expected or peer in self.peers:
            raise FleetError(f"it claimed to be party {peer}, which was not expected there")
        if network.tls and not network.tls.is_party(link.writer.get_extra_info("ssl_object"), peer):
            raise FleetError(f"it claimed to be party {peer} without that party's certificate")
        if not dialled:
            link.write(greeting)
        return int(peer)
