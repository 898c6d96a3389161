"""Encrypted acting over the network: the provider's server, and the owner's policy."""

from __future__ import annotations

import functools
from typing import Any

from gym_encrypt.he import PolynomialPolicy
from gym_encrypt.he.backends import BackendName, backend_class, pick
from gym_encrypt.he.parameters import DEFAULT_BOUND
from gym_encrypt.he.policy import Floats
from gym_encrypt.protocol import messages
from gym_encrypt.remote.link import RECONNECT, TIMEOUT, Retry, SocketLink
from gym_encrypt.remote.security import Security
from gym_encrypt.remote.server import Peer, Server
from gym_encrypt.training.actor import Actor
from gym_encrypt.training.features import FeatureMap
from gym_encrypt.training.owner import Channel
from gym_encrypt.training.provider import check_task
from gym_encrypt.training.units import Units


class PolicyServer(Server):
    """Serves ``policy`` to any number of owners, each under its own key. Other arguments as for Server."""

    service = "act"

    def __init__(self, policy: PolynomialPolicy, backend: BackendName = "seal", **options: Any) -> None:
        backend_class(pick(backend))
        self._backend = backend
        self._units = Units.of(policy)
        self._policy = policy
        super().__init__(**options)

    async def _converse(self, peer: Peer) -> None:
        check_task(await peer.receive(messages.Task), self._policy)
        provider = await peer.take_key(self._units.to_message(self._policy.layers), self._backend)
        await peer.compute(provider.use, [self._units.convert(self._policy)])
        await peer.send(messages.Ready())
        while True:
            await peer.answer(provider, await peer.receive(messages.Observations))


class RemotePolicy(Actor):
    """The owner's handle on a served policy, with Stable-Baselines3's ``predict``.

    It makes its own key once it knows the policy's shape, and keeps it in memory only.

    Args:
        url: The provider.
        env: The unencrypted env, single or vector, for its spaces.
        features: The feature map, if private training made the policy.
        bound: The limit on each feature's magnitude, if there is no feature map.
        backend: The binding of SEAL.
        security: The token, and the authority to trust.
        timeout: Seconds to wait for any one message.
        reconnect: Seconds to go on trying after the connection is lost.
    """

    def __init__(
        self,
        url: str,
        env: Any,
        features: FeatureMap | None = None,
        *,
        bound: float = DEFAULT_BOUND,
        backend: BackendName | None = None,
        security: Security | None = None,
        timeout: float = TIMEOUT,
        reconnect: float = RECONNECT,
    ) -> None:
        super().__init__(env, features, bound)
        self._address = url, security, timeout
        self._channel, self._retry = Channel(self._task, self._bound, backend or "seal"), Retry(reconnect)
        self._link: SocketLink | None = None
        self._ask(None)
        self._most_rows = self._channel.most_rows

    def _ask(self, features: Floats | None) -> Any:
        try:
            if self._link is None:
                self._link = SocketLink(*self._address)
                self._channel.open(self._link, "act")
            scores = None if features is None else self._channel(features)
        except BaseException:
            # A reply may still be on its way, and must not pass for the answer to the next question.
            self.close()
            raise
        self._retry.succeeded()
        return scores

    def _score(self, features: Floats) -> Floats:
        scores: Floats = self._retry(functools.partial(self._ask, features))
        return scores

    def close(self) -> None:
        """Hang up. A later call connects again."""
        with self._lock:
            if self._link is not None:
                self._link.close()
                self._link = None
