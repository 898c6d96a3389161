"""Who the parties are and where they listen."""

import math
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gym_encrypt.fleet.tls import PinnedTLS
from gym_encrypt.loopback import is_loopback

TARGET = 0
MIN_PARTIES = 3
# MPyC's shared randomness takes one key for each majority, and their number grows exponentially.
MAX_PARTIES = 7


@dataclass(frozen=True, kw_only=True)
class Party:
    """One machine's public address and identity.

    Attributes:
        port: The TCP port on which it listens.
        host: The name or address at which the others reach it.
        certificate: The path of its PEM certificate. Only the holder of that certificate's key is taken
            for this party.
    """

    port: int
    host: str = "127.0.0.1"
    certificate: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.port, int) or not 0 < self.port < 65536:
            raise ValueError(f"A party's port must be a whole number from 1 to 65535, not {self.port!r}.")


class Network:
    """One party's view of the fleet.

    Args:
        parties: All parties, in the same order on every machine. The first is the target.
        index: This party's place among them.
        key: The path of the PEM private key for this party's certificate. With it every link is mutual
            TLS 1.3. Without it every address must be loopback.
        listen: The address to bind, if not this party's own ``host`` (behind NAT, say).
        timeout: Seconds to wait for the others to join, and later for any message.

    Example:
        >>> Network([Party(port=7000), Party(port=7001), Party(port=7002)], index=1).listen
        '127.0.0.1'
    """

    def __init__(
        self,
        parties: Sequence[Party],
        index: int,
        *,
        key: str | os.PathLike[str] | None = None,
        listen: str | None = None,
        timeout: float = 60.0,
    ) -> None:
        if not MIN_PARTIES <= len(parties) <= MAX_PARTIES:
            raise ValueError(
                f"A fleet needs {MIN_PARTIES} to {MAX_PARTIES} parties, but got {len(parties)}. With fewer a "
                "share gives away its secret, and more are too slow."
            )
        if len({(party.host, party.port) for party in parties}) < len(parties):
            raise ValueError("Two parties have the same host and port. Give each its own.")
        if not isinstance(index, int) or not 0 <= index < len(parties):
            raise ValueError(f"index must be from 0 to {len(parties) - 1}, not {index!r}.")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive, finite number of seconds, not {timeout!r}.")
        self.parties = tuple(parties)
        self.index = index
        self.listen = parties[index].host if listen is None else listen
        self.timeout = timeout
        self.tls = self._secure(key)

    @property
    def peers(self) -> list[int]:
        """The indices of the other parties."""
        return [index for index in range(len(self.parties)) if index != self.index]

    def name(self, *indices: int) -> str:
        """Name parties in a message."""
        return " and ".join(f"party {i} ({self.parties[i].host}:{self.parties[i].port})" for i in indices)

    def _secure(self, key: str | os.PathLike[str] | None) -> PinnedTLS | None:
        certificates = [party.certificate for party in self.parties if party.certificate is not None]
        if key is not None and len(certificates) == len(self.parties):
            return PinnedTLS(certificates, self.index, key)
        advice = "Give every Party its certificate, and pass this party's private key as key=."
        if key is not None or certificates:
            raise ValueError(f"Mutual TLS is only partly set up. {advice}")
        for host in (self.listen, *(party.host for party in self.parties)):
            if not is_loopback(host):
                raise ValueError(
                    f"{host!r} is not a loopback address such as 127.0.0.1, and without mutual TLS anyone on "
                    f"the way could read the shares or pose as a party. {advice}"
                )
        return None


def local_parties(count: int = MIN_PARTIES) -> list[Party]:
    """Return parties on loopback ports that are free now, for a trial on one computer."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((Party.host, 0))) for _ in range(count)]
        return [Party(port=held.getsockname()[1]) for held in sockets]
