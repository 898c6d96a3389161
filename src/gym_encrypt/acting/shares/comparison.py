"""The sign of a shared value, from inner products of what each party makes of its own share.

Each party keeps the top bits of its share, and the provider negates its own. The value's sign is then that of
the difference of two private numbers. One inner product compares all their digits, and gives a shared sum in
which each digit outweighs all below it. That sum has the same sign in far fewer bits, so the step repeats
until one digit is left.
"""

import functools
import itertools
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
    scaled: Words = np.floor(shares * (factor if party.is_owner else -factor)).astype(np.int64)
    return scaled


@functools.lru_cache(maxsize=4096)
def _cheapest(bits: int, count: int, uses: int) -> tuple[float, tuple[tuple[int, int], ...]]:
    """The cost in terms, and each step's digits as (width, number). The last has ``uses`` products."""
    options: list[tuple[float, tuple[tuple[int, int], ...]]] = []
    if bits <= _WIDEST_DIGIT:
        options.append((uses * 2.0**bits, ((bits, 1),)))
    for width in range(2, min(bits, _WIDEST_DIGIT + 1)):
        digits = math.ceil(bits / width)
        cost, rest = _cheapest(digits, count, uses)
        options.append((cost + digits * 2**width + _TERMS_PER_EXCHANGE / count, ((width, digits), *rest)))
    return min(options)


class _Digits:
    """One step: it turns a party's number into a vector with ``2**width`` terms for each digit.

    Attributes:
        bits: How many bits it reads below the sign bit.
    """

    def __init__(self, is_owner: bool, width: int, digits: int, scale: float) -> None:
        self.bits = width * digits
        values = np.arange(2**width)
        if is_owner:
            table = np.tile(np.eye(2**width, dtype=np.int64), (digits, 1))
        else:
            weights = whole(scale * 2.0 ** np.arange(digits))
            table = np.kron(weights[:, None], np.sign(values - values[:, None]))
        # If one party's sign bit is set, the difference wraps round and its sign turns.
        self._table = np.concatenate([table, -table])
        self._shifts = width * np.arange(digits)[:, None]
        self._first_rows = 2**width * np.arange(digits)[:, None]
        self._largest_digit = 2**width - 1

    def vectors(self, numbers: Words) -> Words:
        """A vector for each number."""
        # NumPy is quickest along a long last axis, so the digits come first until the table is read.
        flat = numbers.ravel()
        rows = (flat >> self._shifts & self._largest_digit) + self._first_rows
        rows += (flat >> self.bits & 1) * (len(self._table) // 2)
        vectors: Words = self._table.take(rows.T, axis=0)
        return vectors.reshape(*numbers.shape, -1)


@functools.lru_cache(maxsize=256)
def _steps(is_owner: bool, bits: int, count: int, uses: int) -> list[_Digits]:
    steps: list[_Digits] = []
    for width, digits in reversed(_cheapest(bits, count, uses)[1]):
        # Each sum lands on the top bits that the next step reads.
        scale = PRIME / 2 ** (steps[0].bits + 1) if steps else 1
        steps.insert(0, _Digits(is_owner, width, digits, scale))
    return steps


class Comparison:
    """The steps that find the signs of ``count`` values from ``bits`` or more bits of each.

    Args:
        party: Whose shares they are.
        bits: The least number of bits below the sign bit.
        count: How many values are compared at once. Few are compared in fewer steps, of more terms.
        uses: In how many inner products the caller uses the last vector.

    Attributes:
        bits: How many top bits to pass to :meth:`narrow`.
    """

    def __init__(self, party: Party, bits: int, count: int, uses: int) -> None:
        self._party = party
        self._steps = _steps(party.is_owner, bits, min(count, _TERMS_PER_EXCHANGE), uses)
        self.bits = self._steps[0].bits + 1

    def narrow(self, numbers: Words, *extra: Words) -> Turns[tuple[Words, list[Words]]]:
        """Vectors of -1, 0 and 1 whose inner products are the signs of the differences of ``numbers``.

        ``extra`` are other vectors, whose products travel with the first step and are returned too.
        """
        results: list[Words] = []
        for step, following in itertools.pairwise(self._steps):
            sums, *others = yield from self._party.dot(step.vectors(numbers), *extra)
            numbers = top_bits(self._party, sums, following.bits + 1)
            results += others
            extra = ()
        return self._steps[-1].vectors(numbers), results
