"""The messages of an encrypted replay. Each request has one answer, and sending it twice changes nothing."""

from typing import Annotated

import msgspec

from gym_encrypt.lattice.tiling import MAX_BLOCKS, MAX_COLUMNS, MAX_LANES
from gym_encrypt.protocol import Count, Message

SERVICE = "replay"


class Open(Message, frozen=True):
    """Make the replay that ``ticket`` names, or go on with it. The answer is ``Stored``.

    Attributes:
        features: How many features a row has.
        lanes: How many actions share a ciphertext.
        capacity: How many chunks to keep.
        record_bytes: The length of each chunk's record.
        ticket: A secret of the owner's, so that no other owner can reach this replay.
    """

    features: Annotated[int, msgspec.Meta(ge=1, le=MAX_COLUMNS)]
    lanes: Annotated[int, msgspec.Meta(ge=1, le=MAX_LANES)]
    capacity: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    record_bytes: Annotated[int, msgspec.Meta(ge=1, le=4096)]
    ticket: bytes


class Add(Message, frozen=True):
    """Store a chunk: a block of features under CKKS, and a record under AES. The answer is ``Stored``."""

    number: Count
    block: bytes
    record: bytes


class Stored(Message, frozen=True):
    """How many chunks the replay has had in all."""

    chunks: Count


class Multiply(Message, frozen=True):
    """Multiply the features of ``chunks``, or their transpose, by ``factor``. The answer is ``Product``."""

    chunks: Annotated[list[Count], msgspec.Meta(min_length=1, max_length=MAX_BLOCKS)]
    transposed: bool
    with_records: bool
    factor: bytes


class Product(Message, frozen=True):
    """The product as ciphertext, and the chunks' records if they were asked for."""

    product: bytes
    records: bytes
