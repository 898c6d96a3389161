"""Private training over the network: the provider's server, and the owner's part in it."""

from collections.abc import Callable, Mapping
from typing import Any

from gym_encrypt.acting.features import FeatureMap, as_features
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.acting.pool import EnvPool
from gym_encrypt.container import StrPath
from gym_encrypt.lattice import BackendName
from gym_encrypt.pipelines import EnvSource
from gym_encrypt.protocol import Retry
from gym_encrypt.remote.client import RECONNECT, TIMEOUT, connect
from gym_encrypt.remote.limits import Limits
from gym_encrypt.remote.security import Security
from gym_encrypt.remote.server import DEFAULT_HOST, DEFAULT_PORT, Server
from gym_encrypt.training.curve import Point
from gym_encrypt.training.evolution.messages import Returns, Round
from gym_encrypt.training.evolution.options import Options
from gym_encrypt.training.evolution.owner import Owner
from gym_encrypt.training.evolution.provider import Training

_FAREWELL_SECONDS = 5.0


class TrainingServer(Server):
    """Trains one policy with whichever owners are connected when each round starts.

    Args:
        out: A folder for the policy, the learning curve and a checkpoint, from which a restart goes on.
        options: The settings of the training. The policy's inputs and outputs are the first owner's.
        owners: How many owners to wait for before the first round.
        on_round: Called, in one of the server's threads, with each round's point.
        host: The address to bind. Any but loopback needs a certificate and a token.
        port: The port, or 0 for a free one; see ``url``.
        security: The token and certificate.
        limits: What each owner is allowed.
        backend: The binding of SEAL. Pyfhel's is older, and checks untrusted input less.
    """

    def __init__(
        self,
        out: StrPath,
        options: Options | None = None,
        owners: int = 1,
        on_round: Callable[[Point], None] | None = None,
        *,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        security: Security | None = None,
        limits: Limits | None = None,
        backend: BackendName | None = None,
    ) -> None:
        limits = limits or Limits()
        if not 1 <= owners <= limits.connections:
            raise ValueError(f"owners must be from 1 to {limits.connections}, the limit of connections.")
        self.training = Training(
            options or Options(), out, backend or "seal", on_round, owners, limits.round_seconds
        )
        try:
            super().__init__(self.training, host, port, security, limits)
        except BaseException:
            self.training.close()
            raise

    def result(self, timeout: float | None = None) -> tuple[PolynomialPolicy, Point]:
        """Wait up to ``timeout`` seconds for the end; return the policy, and its returns on fresh seeds."""
        final = self.training.outcome.result(timeout)
        self.wait_until_idle(_FAREWELL_SECONDS)
        return self.training.trainer.policy, final

    def close(self) -> None:
        """Drop all owners, stop listening, and leave the folder to other runs."""
        super().close()
        self.training.close()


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
        env: An env's id, a function that makes the env, or the one env that there is.
        features: A feature map to use as it is, or a file in which to keep one. By default it is fitted.
        envs: The most copies of the env to play side by side. By default, as many as fit in 2 GiB.
        env_kwargs: Keywords for the env.
        seed: Makes the reset seeds repeatable. A provider that guesses it can replay the episodes.
        backend: The binding of SEAL. Pyfhel's is older, and checks untrusted input less.
        security: The token, and the authority to trust.
        timeout: Seconds to wait for any one message.
        reconnect: Seconds to go on trying after the connection is lost.
        on_round: Called with each round and the returns reported for it.

    Returns:
        The owner, whose ``features`` are needed to use the policy, and whose ``mean_return`` measures it.
    """
    retry = Retry(reconnect)

    def attempt() -> None:
        with connect(url, security, timeout) as link:
            client = owner.join(link, backend or "seal")
            retry.succeeded()
            owner.train(link, client, on_round)

    with EnvPool(env, as_features, envs, env_kwargs) as pool:
        owner = Owner(pool, features, seed, env_kwargs)
        retry(attempt)
    return owner
