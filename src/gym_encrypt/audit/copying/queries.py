"""How an owner picks its next queries among states that its copy has reached, or makes new ones of them."""

import dataclasses
from collections.abc import Callable

import numpy as np

from gym_encrypt.audit.copying.arena import States
from gym_encrypt.audit.copying.imitation import Imitation
from gym_encrypt.audit.copying.measurements import Source
from gym_encrypt.transforms import Floats

Picker = Callable[[Imitation, States, int, np.random.Generator], States]
"""From a copy, and states of its own play in a random order, to so many queries."""

CANDIDATES_PER_QUERY = 4

# Gradient steps move each feature by at most this many deviations.
_RADIUS = 0.25
_PGD_STEPS = 8


def _practice(copy: Imitation, states: States, count: int, random: np.random.Generator) -> States:
    return states[:count]


def _unsure(copy: Imitation, states: States, count: int, random: np.random.Generator) -> States:
    # Among all states, the least sure would be a few runs of neighbours.
    candidates = states[: CANDIDATES_PER_QUERY * count]
    return candidates[np.argsort(-copy.doubts(candidates), kind="stable")[:count]]


def _moved(copy: Imitation, states: States, moves: Floats) -> States:
    """``states``, with each feature moved by a share of the radius."""
    return dataclasses.replace(states, rows=states.rows + moves * _RADIUS * copy.deviation)


def _jacobian(copy: Imitation, states: States, count: int, random: np.random.Generator) -> States:
    starts = states[:count]
    return _moved(copy, starts, np.sign(copy.score_gradient(starts)))


def _ascent(copy: Imitation, starts: States, moves: Floats) -> Floats:
    """The signs of the way that leads the copy from its actions in ``starts``, after ``moves``."""
    rows = _moved(copy, starts, moves).rows
    return np.sign(copy.loss_gradient(rows, copy.own_targets(starts), starts.masks))


def _fgsm(copy: Imitation, states: States, count: int, random: np.random.Generator) -> States:
    starts = states[:count]
    # At the state itself, the loss of a Box action has no gradient.
    nudges = random.uniform(-0.01, 0.01, starts.rows.shape)
    return _moved(copy, starts, _ascent(copy, starts, nudges))


def _pgd(copy: Imitation, states: States, count: int, random: np.random.Generator) -> States:
    starts = states[:count]
    moves = random.uniform(-1, 1, starts.rows.shape)
    for _ in range(_PGD_STEPS):
        moves = (moves + 2 / _PGD_STEPS * _ascent(copy, starts, moves)).clip(-1, 1)
    return _moved(copy, starts, moves)


PICKERS: dict[Source, Picker] = {
    "practice": _practice,
    "unsure": _unsure,
    "jacobian": _jacobian,
    "fgsm": _fgsm,
    "pgd": _pgd,
}
