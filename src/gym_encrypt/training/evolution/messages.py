"""What training by evolution adds to the messages of acting."""

from typing import Literal

from gym_encrypt.protocol import Count, Finite, Message

SERVICE = "train"

RoundKind = Literal["explore", "validate", "jump", "trial", "confirm", "final"]


class Round(Message, frozen=True):
    """Play ``episodes`` episodes with each policy. Row i of the round is for policy i // episodes."""

    generation: Count
    kind: RoundKind
    policies: Count
    episodes: Count
    target: Finite | None = None


class Returns(Message, frozen=True):
    """A round's rounded returns, in the order of the rows."""

    generation: Count
    values: list[Finite]
