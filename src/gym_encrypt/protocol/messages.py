"""Every message, and its translation to and from bytes."""

from __future__ import annotations

import functools
import sys
import types
import typing
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from gym_encrypt import container
from gym_encrypt.errors import FormatError, ProtocolError

VERSION = 2
MAX_MESSAGE_BYTES = 16 << 20

RoundKind = Literal["explore", "validate", "confirm", "final"]


@dataclass(frozen=True)
class Message:
    """``bytes`` fields travel as blobs, and the others in the JSON header."""


@dataclass(frozen=True)
class Welcome(Message):
    """The provider's first word: what it serves."""

    service: Literal["act", "train", "env"]


@dataclass(frozen=True)
class Task(Message):
    """What an owner needs of a policy.

    Attributes:
        features: How many features an observation has.
        scores: How many scores an action takes.
        feature_map: The kind of map that the owner applies, if any.
        target: In training, the mean return that counts as solved.
        env: In training, a digest of the env's id and of its wrappers' names.
        actions: The action space.
    """

    features: int
    scores: int
    feature_map: str | None
    target: float | None = None
    env: str = ""
    actions: bytes = b""


@dataclass(frozen=True)
class Shape(Message):
    """The layers for which the owner must make its key, and the units in which the policy runs."""

    layers: list[int]
    input_offset: bytes = b""
    input_scale: bytes = b""
    score_offset: bytes = b""


@dataclass(frozen=True)
class PublicKey(Message):
    """``HEPublicKey.to_bytes()``, sent once per connection."""

    key: bytes


@dataclass(frozen=True)
class Ready(Message):
    """The provider accepts the key, or is still there while the owner waits for a round."""


@dataclass(frozen=True)
class Observations(Message):
    """Encrypted features. In training, ``first`` is the number of their first row in the round."""

    ciphertext: bytes
    first: int = 0


@dataclass(frozen=True)
class Scores(Message):
    """Encrypted scores."""

    ciphertext: bytes


@dataclass(frozen=True)
class Round(Message):
    """Play ``episodes`` episodes with each policy. Row i of the round is for policy i // episodes."""

    generation: int
    kind: RoundKind
    policies: int
    episodes: int
    target: float | None = None


@dataclass(frozen=True)
class Returns(Message):
    """A round's rounded returns, in the order of the rows."""

    generation: int
    values: list[float]


@dataclass(frozen=True)
class Finished(Message):
    """Training is over."""


@dataclass(frozen=True)
class Spaces(Message):
    """An offered env's spaces."""

    observation: bytes
    action: bytes


@dataclass(frozen=True)
class Reset(Message):
    """Start an episode. It has no seed and no options."""


@dataclass(frozen=True)
class Act(Message):
    """The bytes of an action, in its space's dtype."""

    action: bytes


@dataclass(frozen=True)
class Outcome(Message):
    """What ``reset`` or ``step`` returned. ``info`` points into ``arrays``."""

    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    observation: bytes
    arrays: bytes


@dataclass(frozen=True)
class Refusal(Message):
    """Why the sender is closing the connection. ``retry`` says whether connecting again can help."""

    reason: str
    retry: bool = False


class Link(Protocol):
    """One end of a conversation."""

    def send(self, data: bytes) -> None: ...
    def receive(self) -> bytes: ...


M = TypeVar("M", bound=Message)
_KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}
_MAX_REASON = 500


@functools.cache
def _schema(name: str) -> tuple[dict[str, Any], list[str]]:
    """The types of a message's JSON fields, and the names of its blobs."""
    hints = typing.get_type_hints(_KINDS[name])
    blobs = [field for field, hint in hints.items() if hint is bytes]
    return {field: hint for field, hint in hints.items() if hint is not bytes}, blobs


def _matches(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return value in arguments
    if origin is types.UnionType:
        return any(_matches(value, argument) for argument in arguments)
    if origin is list:
        return type(value) is list and all(_matches(item, arguments[0]) for item in value)
    if hint is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    if hint is int:
        return type(value) is int and 0 <= value < 2**31
    return type(value) is (origin or hint)


def encode(message: Message) -> bytes:
    """A message as it is sent."""
    fields, blobs = _schema(type(message).__name__)
    values = vars(message)
    return container.pack(
        type(message).__name__, VERSION, {name: values[name] for name in fields}, [values[b] for b in blobs]
    )


def decode(data: bytes) -> Message:
    """Read a message, checking the type of every field."""
    name, values, parts = container.unpack(data, VERSION, "The message", oldest=VERSION)
    if name not in _KINDS:
        raise FormatError(f"There is no message of kind {name[:40]!r}.")
    fields, blobs = _schema(name)
    if values.keys() != fields.keys() or len(parts) != len(blobs):
        raise FormatError(f"A {name} message has the fields {[*fields, *blobs]}, and this one does not.")
    for field, hint in fields.items():
        if not _matches(values[field], hint):
            raise FormatError(
                f"The {field} of a {name} message is of the wrong type, too large or not finite."
            )
    return _KINDS[name](**values, **dict(zip(blobs, parts, strict=True)))


def expect(data: bytes, *kinds: type[M]) -> M:
    """Read a message that must be of one of ``kinds``. A refusal is raised."""
    message = decode(data)
    if isinstance(message, kinds):
        return message
    if isinstance(message, Refusal):
        # The text is the other side's, and must not drive a terminal.
        reason = "".join(letter if letter.isprintable() else " " for letter in message.reason[:_MAX_REASON])
        raise (ConnectionError if message.retry else ProtocolError)(f"The other side says: {reason}")
    wanted = " or ".join(kind.__name__ for kind in kinds) or "nothing"
    raise ProtocolError(f"Got {type(message).__name__} out of order: {wanted} was due.")
