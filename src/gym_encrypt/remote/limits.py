"""What a provider allows each owner."""

from dataclasses import dataclass

from gym_encrypt.protocol import MAX_MESSAGE_BYTES


@dataclass(frozen=True)
class Limits:
    """Sizes are checked on a frame's header, before its body is stored.

    Attributes:
        message_bytes: The largest message but for the public key.
        key_bytes: The largest public key. Two hidden layers take 34 MiB.
        connections: How many owners may be connected.
        idle_seconds: How long an owner may take to send or accept a message.
        round_seconds: How long an owner may take over one round of training.
    """

    message_bytes: int = MAX_MESSAGE_BYTES
    key_bytes: int = 40 << 20
    connections: int = 32
    idle_seconds: float = 120.0
    round_seconds: float = 300.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ValueError(f"The limit {name} must be above 0, not {value!r}.")
