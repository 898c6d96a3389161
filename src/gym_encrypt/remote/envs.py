"""The published setting over the network: an owner offers an encrypted env, and the provider steps it."""

from gym_encrypt.offering import Offer, Offers, RemoteEnv
from gym_encrypt.remote.client import TIMEOUT, connect
from gym_encrypt.remote.limits import Limits
from gym_encrypt.remote.security import Security
from gym_encrypt.remote.server import DEFAULT_HOST, DEFAULT_PORT, Server
from gym_encrypt.wrappers.base import Env


class EnvServer(Server):
    """Takes the envs that owners offer.

    Args:
        host: The address to bind. Any but loopback needs a certificate and a token.
        port: The port, or 0 for a free one; see ``url``.
        security: The token and certificate.
        limits: What each owner is allowed.
    """

    def __init__(
        self,
        *,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        security: Security | None = None,
        limits: Limits | None = None,
    ) -> None:
        self._offers = Offers()
        super().__init__(self._offers, host, port, security, limits)

    def accept(self, timeout: float | None = 600) -> RemoteEnv:
        """Wait up to ``timeout`` seconds for the next owner's env."""
        return self._offers.accept(timeout)


def offer_env(
    url: str,
    env: Env,
    *,
    allow_plaintext: bool = False,
    seed: int | None = None,
    security: Security | None = None,
    timeout: float = TIMEOUT,
) -> int:
    """Let a provider step ``env`` until it has finished; return the number of steps.

    The provider gets what ``reset`` and ``step`` return, rewards included, and nothing else.

    Args:
        url: The provider's ``EnvServer``.
        env: An env wrapped in a cipher.
        allow_plaintext: Offer an env that has no cipher.
        seed: Makes the reset seeds repeatable. A provider that guesses it can rebuild every state.
        security: The token, and the authority to trust.
        timeout: Seconds to wait for any one message.
    """
    offer = Offer(env, allow_plaintext, seed)
    with connect(url, security, timeout) as link:
        return offer.make(link)
