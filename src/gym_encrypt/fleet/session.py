"""Runs one secure computation to its end, or to a clear error."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from gym_encrypt.fleet import runtime
from gym_encrypt.fleet.errors import FleetError
from gym_encrypt.fleet.links import Link, Links
from gym_encrypt.fleet.network import Network

T = TypeVar("T")

_TICK_SECONDS = 0.1
# MPyC keeps its runtime in module globals.
_ONE_AT_A_TIME = threading.Lock()


class Session:
    """A connected MPyC runtime, ``mpc``."""

    def __init__(self, network: Network, mpc: Any, interrupted: threading.Event) -> None:
        self.mpc = mpc
        self._network = network
        self._interrupted = interrupted
        self._links = Links(network)
        self._exchangers: dict[int, Any] = {}
        self._closed: set[int] = set()
        self._failure: asyncio.Future[Exception] = asyncio.Future()
        self._pumps: list[asyncio.Task[None]] = []
        self._idle_ticks = 0

    async def announce(self, message: bytes) -> dict[int, bytes]:
        """Send every peer a public ``message``, once in a session, and return theirs."""
        return await self._exchange(runtime.TERMS_LABEL, message)

    async def _exchange(self, label: int, message: bytes) -> dict[int, bytes]:
        for exchanger in self._exchangers.values():
            exchanger.send(label, message)
        replies = await self.mpc.gather([exchanger.receive(label) for exchanger in self._exchangers.values()])
        return dict(zip(self._exchangers, replies, strict=True))

    async def _supervise(self, computation: Callable[[Session], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._on_exception)
        work = asyncio.create_task(self._work(computation))
        endings: list[asyncio.Future[Any]] = [work, self._failure]
        try:
            while not (work.done() or self._failure.done() or self._interrupted.is_set()):
                await asyncio.wait(endings, timeout=_TICK_SECONDS, return_when="FIRST_COMPLETED")
                self._check_progress()
            if work.done():
                return work.result()
            if self._failure.done():
                raise self._failure.result()
            raise FleetError("Interrupted.")
        finally:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await self._links.close()

    async def _work(self, computation: Callable[[Session], Awaitable[T]]) -> T:
        await self._links.open()
        connected = runtime.expect_peers(self.mpc)
        for peer, link in self._links.peers.items():
            self._exchangers[peer] = runtime.make_exchanger(self.mpc, peer, link)
            self._pumps.append(asyncio.create_task(self._pump(peer, link)))
        await connected
        result = await computation(self)
        # No party may leave while another still needs it.
        await self._exchange(runtime.DONE_LABEL, b"")
        return result

    async def _pump(self, peer: int, link: Link) -> None:
        """Hand what ``peer`` sends to MPyC."""
        exchanger = self._exchangers[peer]
        with suppress(OSError, EOFError):
            if peer < self.mpc.pid and not await runtime.accept_number(exchanger, peer, link):
                return self._fail(f"{self._network.name(peer)} claimed another party's number.")
            while data := await link.reader.read(1 << 20):
                self._idle_ticks = 0
                exchanger.data_received(data)
        self._closed.add(peer)

    def _check_progress(self) -> None:
        """Fail if this party waits on a peer that is gone, or has heard nothing for too long."""
        if not self._exchangers:
            return
        # Ticks rather than the clock, so that this party's own long steps are not blamed on its peers.
        self._idle_ticks += 1
        awaited = [peer for peer in self._network.peers if runtime.is_awaited(self._exchangers[peer])]
        if self._closed.intersection(awaited):
            self._fail(
                f"lost the connection to {self._network.name(*sorted(self._closed))}. A party stopped or the "
                "network failed; see the others' errors, then start all parties again."
            )
        elif self._idle_ticks * _TICK_SECONDS > self._network.timeout:
            self._fail(
                f"no message from {self._network.name(*awaited)} for {self._network.timeout:g} s. Check that "
                "every party is running, or raise the timeout."
            )

    def _on_exception(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, Exception) and not isinstance(error, OSError):
            self._fail(f"MPyC raised {type(error).__name__}. Check that all run the same version.", error)

    def _fail(self, reason: str, cause: BaseException | None = None) -> None:
        if not self._failure.done():
            failure = FleetError(f"The secure fit ended early: {reason}")
            failure.__cause__ = cause
            self._failure.set_result(failure)


def run_session(network: Network, computation: Callable[[Session], Awaitable[T]]) -> T:
    """Connect to the other parties, run ``computation`` in step with them, and return its result."""
    if not _ONE_AT_A_TIME.acquire(blocking=False):
        raise FleetError("This process is already in a secure fit. Run each party in its own process.")
    count = len(network.parties)
    interrupted = threading.Event()

    async def take_part(mpc: Any) -> T:
        return await Session(network, mpc, interrupted)._supervise(computation)

    try:
        # A thread of its own keeps MPyC off the caller's event loop, which may be running, as in a notebook.
        with ThreadPoolExecutor(1) as executor:
            try:
                return executor.submit(runtime.run_with_mpyc, network.index, count, take_part).result()
            finally:
                interrupted.set()
    finally:
        _ONE_AT_A_TIME.release()
