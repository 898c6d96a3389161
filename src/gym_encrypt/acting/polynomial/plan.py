"""Where each neuron lies in the slots, and which rotations sum its products.

The slots form a cycle of rows. Each row has ``lanes`` slots, one per observation, so rotating by whole
rows moves every observation alike. With few lanes there are more rows than neurons, and a layer uses the
spare rows to do its products side by side, in fewer rotations.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
NOTHING = -1
# The most features of one observation in a linear policy's ciphertext; see hazmat.keep_sums.
MAX_SUMMED = 512


def power_of_two(size: int) -> int:
    """The least power of two that is ``size`` or more."""
    return 1 << (size - 1).bit_length()


def _doublings(first: int, limit: int) -> tuple[int, ...]:
    return tuple(first << shift for shift in range((limit // first).bit_length() - 1))


@dataclass(frozen=True)
class Layer:
    """One product of a matrix and a vector: Halevi and Shoup's diagonals, then folds as in Gazelle.

    Diagonal d multiplies the input rotated by ``d * step`` rows. The diagonals' sum is then added to its
    own rotation by each of ``folds``.

    Attributes:
        source: The input neuron in each row, or ``NOTHING``.
        target: The output neuron to which each row's products go, or ``NOTHING``.
        result: The output neuron whose whole sum each row ends with, or ``NOTHING``.
        stride: The rows from one output neuron to the next.
        babies: How many rotations of the input are kept and shared between diagonals.
    """

    source: Rows
    target: Rows
    result: Rows
    stride: int
    diagonals: int
    step: int
    folds: tuple[int, ...]
    babies: int

    @property
    def rotations(self) -> set[int]:
        """The rotations that it needs, in rows."""
        steps = set(self.folds)
        if self.babies > 1:
            steps.add(self.step)
        if self.diagonals > self.babies:
            steps.add(self.step * self.babies)
        return steps


def _babies(diagonals: int) -> int:
    return power_of_two(math.isqrt(diagonals))


def _cyclic(rows: int, inputs: int, outputs: int, repeat: int, stride: int, first: bool = False) -> Layer:
    """Folds go round the whole cycle, so every row ends with a whole sum and none with a part."""
    place = np.arange(rows)
    used = place % stride == 0
    source = np.where(used, place // (stride * repeat) % inputs, NOTHING)
    result = np.where(used, place // stride % outputs, NOTHING)
    diagonals = min(inputs, max(1, outputs // repeat))
    step = stride * repeat
    # A rotation's noise would drown features, whose scale is low. Products have a far higher one.
    babies = 1 if first else _babies(diagonals)
    folds = _doublings(diagonals * step, inputs * step)
    return Layer(source, result, result, stride, diagonals, step, folds, babies)


def _spread(rows: int, inputs: int, outputs: int) -> Layer:
    """Each output gets a run of rows. Parts of sums stay in them, which the next layer multiplies by 0."""
    place = np.arange(rows)
    stride = rows // outputs
    run = min(inputs, stride)
    target = np.where(place % stride < run, place // stride, NOTHING)
    result = np.where(place % stride == 0, place // stride, NOTHING)
    diagonals = inputs // run
    return Layer(
        place % inputs, target, result, stride, diagonals, run, _doublings(1, run), _babies(diagonals)
    )


def _products(rows: int, inputs: int, outputs: int) -> tuple[tuple[Layer, ...], ...]:
    """A linear policy: each feature's copies meet the weights of as many scores, and nothing rotates."""
    source, copy = np.divmod(np.arange(rows), rows // inputs)
    return tuple(
        (Layer(source, first + copy, np.where(source == 0, first + copy, NOTHING), 1, 1, 0, (), 1),)
        for first in range(0, outputs, rows // inputs)
    )


def widths(layers: tuple[int, ...], slots: int) -> list[int]:
    """The rows that each layer takes. A deep policy has one more score, always 0, that shows overflow."""
    if len(layers) == 2:
        return [min(power_of_two(layers[0]), MAX_SUMMED)]
    sizes = [power_of_two(size) for size in (*layers[:-1], layers[-1] + 1)]
    sizes[0] = min(sizes[0], slots)
    if len(layers) == 4:
        sizes[2] = max(sizes[2:])
    return sizes


def max_lanes(layers: tuple[int, ...], slots: int) -> int:
    """How many observations share a ciphertext."""
    return slots // max(widths(layers, slots))


@functools.lru_cache(maxsize=64)
def plan(layers: tuple[int, ...], slots: int, lanes: int) -> tuple[tuple[Layer, ...], ...]:
    """For each ciphertext of the reply to ``lanes`` observations, the layers that lead to it."""
    rows = slots // lanes
    sizes = widths(layers, slots)
    if len(layers) == 2:
        return _products(rows, sizes[0], layers[1])
    steps = [_cyclic(rows, sizes[0], sizes[1], rows // sizes[0], 1, first=True)]
    if len(layers) == 4:
        steps.append(_spread(rows, sizes[1], sizes[2]))
    return ((*steps, _cyclic(rows, sizes[-2], sizes[-1], 1, steps[-1].stride)),)


def rotations(layers: tuple[int, ...], slots: int) -> list[int]:
    """Every rotation, in slots, that a policy of this shape needs for batches of any size."""
    if len(layers) == 2:
        return []
    steps: set[int] = set()
    for lanes in _doublings(1, 2 * max_lanes(layers, slots)):
        steps |= {lanes * step for layer in plan(layers, slots, lanes)[0] for step in layer.rotations}
    return sorted(steps)
