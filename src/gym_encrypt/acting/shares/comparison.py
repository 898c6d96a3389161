"""The sign of a shared value, from inner products of what each party makes of its own share.

Each party keeps the top bits of its share, and the provider negates its own. The value's sign is then that of
the difference of two private numbers. One inner product compares all their digits, and gives a shared sum in
which each digit outweighs all below it. That sum has the same sign in far fewer bits, so the step repeats
until one digit is left.
"""

import functools
import math

import numpy as np

from gym_encrypt.acting.shares.field import PRIME, Words, whole
from gym_encrypt.acting.shares.secrecy import Party
from gym_encrypt.protocol import Turns

_WIDEST_DIGIT = 6
# One more exchange is worth about as many terms, in time and in waiting.
_TERMS_PER_EXCHANGE = 4000


def top_bits(party: Party, shares: Words, bits: int) -> Words:
    """Two private numbers whose difference, modulo ``2**bits``, is the value's share of the prime.

    It is exact if the value is a whole multiple of ``PRIME / 2**bits``, and is else rounded at random.
    """
    factor = 2.0**bits / PRIME
    return np.floor(shares * (factor if party.is_owner else -factor)).astype(np.int64)


@functools.cache
def _cheapest(bits: int, count: int, uses: int) -> tuple[float, tuple[tuple[int, int], ...]]:
    """The cost in terms, and the (width, number) of the digits in each step. The last has ``uses`` products."""
    options: list[tuple[float, tuple[tuple[int, int], ...]]] = []
    if bits <= _WIDEST_DIGIT:
        options.append((uses * 2.0**bits, ((bits, 1),)))
    for width in range(2, min(bits, _WIDEST_DIGIT + 1)):
        digits = math.ceil(bits / width)
        cost, rest = _cheapest(digits, count, uses)
        options.append((cost + digits * 2**width + _TERMS_PER_EXCHANGE / count, ((width, digits), *rest)))
    return min(options)


@functools.cache
def _table(is_owner: bool, width: int, digits: int, next_bits: int | None) -> Words:
    """A party's vector for each value of its sign bit and of each digit."""
    values = np.arange(2**width)
    if is_owner:
        table = np.tile(np.eye(2**width, dtype=np.int64), (digits, 1))
    else:
        scale = 1 if next_bits is None else PRIME / 2 ** (next_bits + 1)
        weights = whole(scale * 2.0 ** np.arange(digits))
        table = np.kron(weights[:, None], np.sign(values - values[:, None]))
    # If one party's sign bit is set, the difference wraps round and its sign turns.
    return np.concatenate([table, -table])


class Comparison:
    """The steps that find the signs of ``count`` values from ``bits`` or more bits of each.

    Args:
        party: Whose shares they are.
        bits: The least number of bits below the sign bit.
        count: How many values are compared at once. Few are compared in fewer steps, of more terms.
        uses: In how many inner products the caller uses the last vector.
    """

    def __init__(self, party: Party, bits: int, count: int, uses: int) -> None:
        self._party = party
        self._steps = _cheapest(bits, min(count, _TERMS_PER_EXCHANGE), uses)[1]
        self._bits = [width * digits for width, digits in self._steps]
        self.bits = self._bits[0] + 1
        """How many top bits to pass to :meth:`narrow`."""

    def _vectors(self, numbers: Words, step: int) -> Words:
        width, digits = self._steps[step]
        next_bits = self._bits[step + 1] if digits > 1 else None
        places = np.arange(digits)
        signs = (numbers[..., None] >> self._bits[step] & 1) * digits
        rows = (signs + places << width) + (numbers[..., None] >> places * width & 2**width - 1)
        table = _table(self._party.is_owner, width, digits, next_bits)
        vectors: Words = table.take(rows, axis=0)
        return vectors.reshape(*numbers.shape, -1)

    def narrow(self, numbers: Words, *extra: Words) -> Turns[tuple[Words, list[Words]]]:
        """Vectors of -1, 0 and 1 whose inner products are the signs of the differences of ``numbers``.

        ``extra`` are other vectors, whose products travel with the first step and are returned too.
        """
        results: list[Words] = []
        for step, next_bits in enumerate(self._bits[1:]):
            sums, *others = yield from self._party.dot(self._vectors(numbers, step), *extra)
            numbers = top_bits(self._party, sums, next_bits + 1)
            results += others
            extra = ()
        return self._vectors(numbers, len(self._steps) - 1), results
