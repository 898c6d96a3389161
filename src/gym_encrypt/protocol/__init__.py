"""Messages as bytes, and dialogues that run in one process or over a network. No sockets."""

from gym_encrypt.protocol.dialogue import (
    HEARTBEAT_SECONDS,
    Deadline,
    Link,
    LocalLink,
    Retry,
    Service,
    Turns,
    drive,
    receive,
)
from gym_encrypt.protocol.messages import (
    MAX_MESSAGE_BYTES,
    Count,
    Finished,
    Finite,
    Message,
    Refusal,
    Waiting,
    Welcome,
)
from gym_encrypt.protocol.values import space_from_bytes, space_to_bytes

__all__ = [
    "HEARTBEAT_SECONDS",
    "MAX_MESSAGE_BYTES",
    "Count",
    "Deadline",
    "Finished",
    "Finite",
    "Link",
    "LocalLink",
    "Message",
    "Refusal",
    "Retry",
    "Service",
    "Turns",
    "Waiting",
    "Welcome",
    "drive",
    "receive",
    "space_from_bytes",
    "space_to_bytes",
]
