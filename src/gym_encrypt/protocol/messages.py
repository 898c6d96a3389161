"""What a message is, its translation to and from bytes, and the four that every dialogue has."""

import functools
import sys
from typing import Annotated, TypeVar

import msgspec

from gym_encrypt import container
from gym_encrypt.errors import FormatError, ProtocolError

VERSION = 2
MAX_MESSAGE_BYTES = 16 << 20

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]

_MAX_REASON = 500


class Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Subclass this for a new message. ``bytes`` fields travel as blobs, and the others as JSON."""


class Welcome(Message, frozen=True):
    """The provider's first word: what it serves, and the name with which an owner takes part."""

    service: str
    entry: str


class Waiting(Message, frozen=True):
    """The provider has nothing to say yet, and is still there."""


class Finished(Message, frozen=True):
    """The provider's last word, if all went well."""


class Refusal(Message, frozen=True):
    """Why the sender is closing the connection. ``retry`` says whether connecting again can help."""

    reason: str
    retry: bool = False


M = TypeVar("M", bound=Message)


@functools.cache
def _blob_names(kind: type[Message]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(kind) if field.type is bytes]


@functools.cache
def _by_name(kinds: tuple[type[Message], ...]) -> dict[str, type[Message]]:
    allowed: list[type[Message]] = [*kinds, Refusal]
    return {kind.__name__: kind for kind in allowed}


def encode(message: Message) -> bytes:
    """A message as it is sent."""
    fields = msgspec.structs.asdict(message)
    blobs = [fields.pop(name) for name in _blob_names(type(message))]
    return container.pack(type(message).__name__, VERSION, fields, blobs)


def decode(data: bytes, *kinds: type[M]) -> M:
    """Read a message that must be of one of ``kinds``, and check each field. A refusal is raised."""
    name, fields, blobs = container.unpack(data, VERSION, "The message", oldest=VERSION)
    kind = _by_name(kinds).get(name)
    if kind is None:
        wanted = " or ".join(kind.__name__ for kind in kinds if kind is not Waiting)
        raise ProtocolError(f"Got {name[:40]!r} out of order: {wanted} was due.")
    try:
        fields.update(zip(_blob_names(kind), blobs, strict=True))
        message = msgspec.convert(fields, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise FormatError(
            f"A {name} message has a field that is missing, of the wrong type, too large or not finite: "
            f"{printable(str(error))}"
        ) from None
    if isinstance(message, Refusal):
        failure = ConnectionError if message.retry else ProtocolError
        raise failure(f"The other side says: {printable(message.reason)}")
    assert isinstance(message, kinds)
    return message


def printable(text: str) -> str:
    """The other side's text, made short and unable to drive a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:_MAX_REASON])
