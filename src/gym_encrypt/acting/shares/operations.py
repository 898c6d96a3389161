"""Activations on shares. Each party runs the same code on its own, and the two meet in ``Party.dot``."""

import functools
import math

import numpy as np

from gym_encrypt.acting.shares.comparison import Comparison, top_bits
from gym_encrypt.acting.shares.field import PRIME, Words, add_up, multiply, reduce, whole
from gym_encrypt.acting.shares.plan import GROUP
from gym_encrypt.acting.shares.secrecy import Party
from gym_encrypt.protocol import Turns
from gym_encrypt.transforms import Floats

QUARTER = PRIME // 4
SQUARE_BITS = 22

TANH_BITS = 26
_FINE_TANH_BITS = 21
# So far beyond tanh's range, the wave that stands for it turns round.
_TANH_MARGIN = 5

_LARGEST_GROUP = 6


def terms(*columns: Words) -> Words:
    """Stack a few terms of each inner product, with zeros up to a whole piece."""
    stacked = np.zeros((*columns[0].shape, GROUP), np.int64)
    for index, column in enumerate(columns):
        stacked[..., index] = column
    return stacked


def _prepare_rescaling(party: Party, z: Words, factor: float) -> tuple[Words, Words]:
    """A party's own part of ``z * factor``, and the vector whose inner product is the rest.

    With a quarter of the prime added, the value is positive and below half the prime. Two such shares, read
    as signed numbers, add up to it, or to one prime less if both are negative.
    """
    shift = 0 if party.is_owner else QUARTER
    shares = reduce(z + shift)
    negative = shares // (PRIME // 2 + 1)
    own = whole((shares - negative * PRIME - shift) * factor)
    return own, terms(negative if party.is_owner else negative * round(PRIME * factor))


def rescale(party: Party, z: Words, bits: int) -> Turns[Words]:
    """Bring values of up to a quarter of the prime down to ``bits`` bits. They are off by 2 at most."""
    own, vector = _prepare_rescaling(party, z, 2**bits / QUARTER)
    (rest,) = yield from party.dot(vector)
    return own + rest


def _times_sign(party: Party, signs: Words, y: Words, gain: Words | None = None) -> Turns[Words]:
    """Multiply ``y`` by the signs that a comparison has left, and by a private ``gain`` of the provider's."""
    if party.is_owner:
        vectors = signs * y[..., None], signs
    elif gain is None:
        vectors = signs, signs * y[..., None]
    else:
        vectors = signs * gain[..., None], signs * reduce(multiply(y, gain))[..., None]
    (product,) = yield from party.dot(np.concatenate(vectors, axis=-1))
    return product


def _compare(party: Party, z: Words, bits: int, *extra: Words) -> Turns[tuple[Words, list[Words]]]:
    """Narrow the signs of values of up to a quarter of the prime, whose top two bits are thus the same."""
    comparison = Comparison(party, bits, z.size, uses=2)
    return (yield from comparison.narrow(top_bits(party, z, comparison.bits + 1), *extra))


def relu(party: Party, z: Words, compare_bits: int, value_bits: int, slope: float) -> Turns[Words]:
    """Leaky ReLU, as a multiple of the value plus a multiple of its magnitude."""
    factor = 2 ** (value_bits - 1) / QUARTER
    factors = [factor * (1 + slope), factor * (1 - slope)] if slope else [factor]
    parts = [_prepare_rescaling(party, z, each) for each in factors]
    signs, rests = yield from _compare(party, z, compare_bits, *(vector for _, vector in parts))
    magnitude = yield from _times_sign(party, signs, parts[-1][0] + rests[-1])
    return magnitude + parts[0][0] + rests[0]


def clip(
    party: Party, z: Words, compare_bits: int, value_bits: int, edge: Words | None, gain: Words | None
) -> Turns[Words]:
    """Clip to plus or minus the provider's ``edge``, as |z + edge| - |z - edge|, and apply its ``gain``."""
    moved = np.stack([z, z] if edge is None else [z + edge, z - edge])
    own, vector = _prepare_rescaling(party, moved, 2 ** (value_bits - 1) / QUARTER)
    signs, (rest,) = yield from _compare(party, moved, compare_bits, vector)
    above, below = yield from _times_sign(party, signs, own + rest, gain)
    difference: Words = above - below
    return difference


def tanh_scale(reach: int) -> float:
    """The scale at which a tanh for values up to ``reach`` takes them."""
    return PRIME / (2 * (reach + _TANH_MARGIN))


@functools.cache
def _amplitudes(reach: int, fine: bool) -> Floats:
    """The roots of those of the odd harmonics, up to where the rest add up to about 1e-4, or 3e-6."""
    half_period = reach + _TANH_MARGIN
    harmonics = 1 + 2 * np.arange(2 * round(half_period * (0.66 if fine else 0.47)))
    amplitudes = 2 * np.pi / half_period / np.sinh(np.pi**2 * harmonics / (2 * half_period))
    return np.sqrt(amplitudes * (QUARTER / 2 if fine else 2**TANH_BITS))


def tanh_unit(fine: bool) -> float:
    """What 1 stands for in the result of :func:`tanh`. A fine one leaves more bits to the next weights."""
    return 2.0 ** -(_FINE_TANH_BITS if fine else TANH_BITS)


def tanh(party: Party, z: Words, reach: int, fine: bool) -> Turns[Words]:
    """tanh, right to about 2e-4. If it is ``fine``, that is 1e-5 for one more exchange.

    Continued as a wave whose period is the prime, tanh is a sum of sines (Zheng et al., ACSAC 2023). And
    sin(a + b) = sin a cos b + cos a sin b is an inner product of what each party knows.
    """
    amplitudes = _amplitudes(reach, fine)
    # Turning the other way from a quarter turn swaps the provider's sines and cosines.
    first = np.exp(z * (2j if party.is_owner else -2j) * (np.pi / PRIME))
    waves = np.empty((*z.shape, len(amplitudes)), complex)
    waves[...] = (first * first)[..., None]
    waves[..., 0] = first if party.is_owner else first * 1j
    np.cumprod(waves, axis=-1, out=waves)
    waves *= amplitudes
    (result,) = yield from party.dot(whole(waves.view(np.float64)))
    return (yield from rescale(party, result, _FINE_TANH_BITS + 1)) if fine else result


def _products(party: Party, x: Words, y: Words) -> Turns[Words]:
    """Multiply shared values, elementwise."""
    x, y = np.broadcast_arrays(reduce(x), reduce(y))
    (crossed,) = yield from party.dot(terms(x, y) if party.is_owner else terms(y, x))
    return reduce(crossed + multiply(x, y))


def square(party: Party, z: Words, value_bits: int) -> Turns[Words]:
    """The square. Its ``2 * SQUARE_BITS`` bits are one less than a quarter of the prime has."""
    y = yield from rescale(party, z, SQUARE_BITS)
    return (yield from rescale(party, (yield from _products(party, y, y)), value_bits + 1))


def maximum(party: Party, windows: Words, compare_bits: int, value_bits: int) -> Turns[Words]:
    """The largest of each row of values of ``value_bits`` bits, as (a + b + |a - b|) / 2 in pairs."""
    # The values rise to a quarter of their limit. Each round doubles them, and rescaling halves them again.
    lift = np.array(QUARTER >> value_bits + 2)
    while windows.shape[-1] > 1:
        half = math.ceil(windows.shape[-1] / 2)
        left = windows[..., :half]
        right = windows[..., -half:]
        gaps = reduce(left - right)
        signs, _ = yield from _compare(party, reduce(multiply(gaps, lift)), compare_bits)
        twice = reduce(left + right + (yield from _times_sign(party, signs, gaps)))
        windows = yield from rescale(party, multiply(twice, lift), value_bits + 1)
    return windows[..., 0]


def _winners(party: Party, scores: Words, bits: int) -> Turns[Words]:
    """Shares of 1 for the best of each row of scores, and of 0 for the rest."""
    size = scores.shape[-1]
    first, second, tally = _pairings(size)
    comparison = Comparison(party, bits, scores.size * (size - 1) // 2, uses=1)
    # Scores are rounded once and ties go to the first, so that exactly one beats all others.
    rounded = top_bits(party, scores, comparison.bits - 1)
    signs, _ = yield from comparison.narrow(2 * (rounded[..., first] - rounded[..., second]) + party.is_owner)
    loss_bits = max(2, (size - 1).bit_length())
    half_loss = round(PRIME / 2 ** (loss_bits + 1))
    (outcomes,) = yield from party.dot(signs if party.is_owner else signs * half_loss)
    losses = outcomes @ tally + party.is_owner * (size - 1) * half_loss
    # The two private numbers are equal just where the losses are 0.
    numbers = top_bits(party, reduce(losses), loss_bits) & 2**loss_bits - 1
    (winners,) = yield from party.dot((numbers[..., None] == np.arange(2**loss_bits)).astype(np.int64))
    return winners


@functools.cache
def _pairings(size: int) -> tuple[Words, Words, Words]:
    """Both members of each pair, and the matrix from their outcomes to each member's losses less wins."""
    first, second = np.triu_indices(size, 1)
    members = np.eye(size, dtype=np.int64)
    return first, second, members[second] - members[first]


def best_place(party: Party, scores: Words, places: Words, bits: int) -> Turns[Words]:
    """The one of the public ``places`` that has the best score in each row. Gaps are under half the prime."""
    if scores.shape[-1] <= _LARGEST_GROUP:
        return add_up((yield from _winners(party, scores, bits)) * places)
    # The winners of groups of four go on, with their places. The last group is filled up with copies.
    entrants = np.stack(np.broadcast_arrays(scores, places * party.is_owner))
    while entrants.shape[-1] > 1:
        count = entrants.shape[-1]
        size = count if count <= _LARGEST_GROUP else 4
        groups = entrants[..., np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)]
        winners = yield from _winners(party, groups[0], bits)
        entrants = reduce(add_up((yield from _products(party, winners, groups))))
    return entrants[1, ..., 0]
