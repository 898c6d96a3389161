"""Private training over the network: the provider's server, and the owner's part in it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from gym_encrypt.container import StrPath
from gym_encrypt.errors import ProtocolError
from gym_encrypt.extras import require
from gym_encrypt.he import PolynomialPolicy
from gym_encrypt.he.backends import BackendName, backend_class, pick
from gym_encrypt.he.policy import Floats
from gym_encrypt.pipelines import EnvSource
from gym_encrypt.protocol import messages
from gym_encrypt.protocol.messages import Returns, Round
from gym_encrypt.remote.link import RECONNECT, TIMEOUT, Retry, SocketLink
from gym_encrypt.remote.security import Security
from gym_encrypt.remote.server import HEARTBEAT_SECONDS, Peer, Server
from gym_encrypt.training.checkpoint import Point
from gym_encrypt.training.features import FeatureMap, as_features
from gym_encrypt.training.folder import Folder
from gym_encrypt.training.options import Options
from gym_encrypt.training.owner import Owner
from gym_encrypt.training.pool import EnvPool
from gym_encrypt.training.provider import Provider
from gym_encrypt.training.trainer import Trainer

_FAREWELL_SECONDS = 5.0


class _Job(NamedTuple):
    asked: Round
    policies: list[PolynomialPolicy]
    returns: asyncio.Future[Floats | None]


class TrainingServer(Server):
    """Trains one policy with whichever owners are connected when each round starts.

    Args:
        out: A folder for the policy, the learning curve and a checkpoint, from which a restart goes on.
        options: The settings of the training. The policy's inputs and outputs are the first owner's.
        owners: How many owners to wait for before the first round.
        on_round: Called, in the server's thread, with each point of the learning curve.
        **server: As for ``Server``.
    """

    service = "train"

    def __init__(
        self,
        out: StrPath,
        options: Options | None = None,
        owners: int = 1,
        on_round: Callable[[Point], None] | None = None,
        backend: BackendName = "seal",
        **server: Any,
    ) -> None:
        require("cmaes", "he")
        backend_class(pick(backend))
        self._backend = backend
        self._folder, self._options = Folder(out), options or Options()
        self._quorum, self._on_round = owners, on_round
        self._members: set[asyncio.Queue[_Job | None]] = set()
        self._changed = asyncio.Event()
        self._over = False
        with self._folder.claim() as claim:
            self._trainer = self._folder.resume(self._options)
            super().__init__(**server)
            self._claim = claim.pop_all()
        if not 1 <= owners <= self.limits.connections:
            self.close()
            raise ValueError(f"owners must be from 1 to {self.limits.connections}, the limit of connections.")
        self._outcome: Future[tuple[PolynomialPolicy, Point]] = asyncio.run_coroutine_threadsafe(
            self._coordinate(), self._loop
        )

    @property
    def trainer(self) -> Trainer:
        """The training, once an owner has joined or a checkpoint is resumed."""
        assert self._trainer is not None
        return self._trainer

    def result(self, timeout: float | None = None) -> tuple[PolynomialPolicy, Point]:
        """Wait for the end of training; return the policy, and its returns on fresh seeds."""
        return self._outcome.result(timeout)

    def close(self) -> None:
        """Drop all owners, stop listening, and leave the folder to other runs."""
        super().close()
        self._claim.close()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _coordinate(self) -> tuple[PolynomialPolicy, Point]:
        point = None
        while point is None or point.kind != "final":
            await self._until(self._can_start)
            trainer = self._trainer
            assert trainer is not None
            asked, policies = trainer.next_round(len(self._members))
            jobs = {member: _Job(asked, policies, self._loop.create_future()) for member in self._members}
            for member, job in jobs.items():
                member.put_nowait(job)
            tables = await asyncio.gather(*(job.returns for job in jobs.values()))
            if finished := [table for table in tables if table is not None]:
                self._trainer, point = trainer, trainer.report(finished)
                self._folder.record(trainer)
                if self._on_round:
                    self._on_round(point)
        self._over = True
        for member in self._members:
            member.put_nowait(None)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await asyncio.gather(*(connection.wait_closed() for connection in self._admitted))
        assert trainer is not None
        return trainer.policy, point

    def _can_start(self) -> bool:
        return len(self._members) >= (1 if self._trainer and self._trainer.state.curve else self._quorum)

    async def _converse(self, peer: Peer) -> None:
        task = await peer.receive(messages.Task)
        trainer = self._trainer or Trainer(task, self._options)
        trainer.admit(task)
        provider = await peer.take_key(trainer.units.to_message(trainer.layers), self._backend)
        await peer.send(messages.Ready())
        if self._over:
            return
        # Until a round is done, the task is not fixed: an owner that came with the wrong env and left
        # must not shut the others out.
        if self._trainer is None:
            self._trainer = trainer
        self._trainer.admit(task)
        inbox: asyncio.Queue[_Job | None] = asyncio.Queue()
        self._members.add(inbox)
        self._changed.set()
        job = None
        try:
            while job := await self._next_job(peer, inbox):
                job.returns.set_result(await self._play(peer, provider, job))
        finally:
            self._members.remove(inbox)
            for left in job, None if inbox.empty() else inbox.get_nowait():
                if left and not left.returns.done():
                    left.returns.set_result(None)
            if not self._members and not self._trainer.state.curve:
                self._trainer = None

    async def _next_job(self, peer: Peer, inbox: asyncio.Queue[_Job | None]) -> _Job | None:
        """Wait for a round, showing that the provider is alive, and noticing if the owner is not."""
        interruption: asyncio.Task[Any] = asyncio.ensure_future(peer.listen())
        arrival = asyncio.ensure_future(inbox.get())
        try:
            while True:
                await asyncio.wait(
                    [interruption, arrival], timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if interruption.done():
                    interruption.result()
                if arrival.done():
                    return arrival.result()
                await peer.send(messages.Ready())
        except BaseException:
            if arrival.done():
                inbox.put_nowait(arrival.result())
            raise
        finally:
            arrival.cancel()
            interruption.cancel()

    async def _play(self, peer: Peer, provider: Provider, job: _Job) -> Floats:
        try:
            async with asyncio.timeout(self.limits.round_seconds) as limit:
                await peer.compute(provider.use, job.policies, job.asked.episodes)
                await peer.send(job.asked)
                while True:
                    got = await peer.receive(messages.Observations, Returns)
                    if isinstance(got, Returns):
                        return self.trainer.read_returns(got, job.asked)
                    assert isinstance(got, messages.Observations)
                    await peer.answer(provider, got)
        except TimeoutError:
            if not limit.expired():
                raise
            raise ProtocolError(
                f"The round took over {self.limits.round_seconds:g} seconds, the provider's limit."
            ) from None


def join_training(
    url: str,
    env: EnvSource,
    features: FeatureMap | StrPath | None = None,
    *,
    envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int | None = None,
    backend: BackendName | None = None,
    security: Security | None = None,
    timeout: float = TIMEOUT,
    reconnect: float = RECONNECT,
    on_round: Callable[[Round, Returns], None] | None = None,
) -> Owner:
    """Take part in a provider's training until it ends, under a key that never leaves this process.

    Args:
        url: The provider.
        env: An env's id, or a function that makes the env.
        features: The feature map. By default it is fitted to the env.
        seed: Makes the reset seeds repeatable. A provider that guesses it can replay the episodes.
        backend: The binding of SEAL.
        security: The token, and the authority to trust.
        timeout: Seconds to wait for any one message.
        reconnect: Seconds to go on trying after the connection is lost.
        on_round: Called with each round and the returns reported for it.

    Returns:
        The owner, whose ``features`` are needed to use the policy, and whose ``mean_return`` measures it.
    """
    retry = Retry(reconnect)

    def attempt() -> None:
        with SocketLink(url, security, timeout) as link:
            owner.join(link)
            retry.succeeded()
            owner.train(link, on_round)

    with EnvPool(env, as_features, envs, env_kwargs) as pool:
        owner = Owner(pool, features, seed, backend or "seal", env_kwargs)
        retry(attempt)
    return owner
