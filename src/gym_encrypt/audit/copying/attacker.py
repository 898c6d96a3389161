"""The curious owner. It may play its env freely, and every answer of the policy counts as a query."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gym_encrypt.audit.copying.arena import Arena, Player, States
from gym_encrypt.audit.copying.imitation import Imitation, imitate
from gym_encrypt.audit.copying.interpolation import Interpolation, count_coefficients
from gym_encrypt.audit.copying.measurements import Answer, Source
from gym_encrypt.audit.copying.queries import CANDIDATES_PER_QUERY, PICKERS
from gym_encrypt.audit.copying.served import ServedPolicy
from gym_encrypt.transforms import Floats

# Solving takes memory for the square of this.
_MOST_COEFFICIENTS = 5000


class Attempt(NamedTuple):
    """A copy, how it was made, and its returns in episodes that began after it was fitted."""

    answer: Answer
    source: Source
    queries: int
    copy: Player
    returns: Floats


def _new_first(states: States, asked: States) -> States:
    """``states`` in their order, but with those last that repeat an earlier one or a query."""
    known = {row.tobytes() for row in asked.rows}
    repeats = []
    for row in states.rows:
        repeats.append(row.tobytes() in known)
        known.add(row.tobytes())
    return states[np.argsort(repeats, kind="stable")]


class Attacker:
    """Makes copies of ``policy``, and plays ``episodes`` new episodes with each."""

    def __init__(self, policy: ServedPolicy, arena: Arena, episodes: int) -> None:
        self._policy = policy
        self._arena = arena
        self._episodes = episodes
        self._wandered = arena.play(arena.random_player, arena.new_seeds(episodes)).states

    def imitations(self, answer: Answer, source: Source, budgets: Sequence[int]) -> Iterator[Attempt]:
        """A copy for each of the growing ``budgets``. Each is fitted to all the answers so far."""
        arena = self._arena
        served = arena.log(self._policy, budgets[-1]) if source == "play" else None
        asked = self._wandered[:0]
        reached = self._wandered
        copy = None
        for budget in budgets:
            if served is not None:
                asked = served[:budget]
            else:
                asked = States.join([asked, self._pick(source, copy, reached, asked, budget)])
            if answer == "scores":
                answers = self._policy.scores(asked.rows)
            else:
                answers = arena.actions(self._policy, asked)
            copy = imitate(arena.space, asked, answer, answers, arena.random)
            returns, reached, _ = arena.play(copy, arena.new_seeds(self._episodes))
            yield Attempt(answer, source, len(asked), copy, returns)

    def _pick(
        self, source: Source, copy: Imitation | None, reached: States, asked: States, budget: int
    ) -> States:
        """The queries that fill ``budget``. Before there is a copy, they are states of random play."""
        arena = self._arena
        count = budget - len(asked)
        wanted = count * CANDIDATES_PER_QUERY if source == "unsure" else count
        while len(reached) < wanted:
            more = arena.play(copy or arena.random_player, arena.new_seeds(self._episodes))
            reached = States.join([reached, more.states])
        shuffled = reached[arena.random.permutation(len(reached))]
        # A poor copy may go round in a few states, and then random play has more to offer.
        candidates = _new_first(States.join([shuffled, self._wandered]), asked)
        picked = PICKERS[source](copy, candidates, count, arena.random) if copy else candidates[:count]
        return dataclasses.replace(picked, rows=self._policy.within_bounds(picked.rows))

    def solution(self, most_queries: int) -> Attempt | None:
        """The copy by algebra, if the owner gets the scores of a polynomial that is small enough."""
        arena = self._arena
        degree = self._policy.degree
        if degree is None:
            return None
        queries = count_coefficients(arena.task.features, degree)
        if queries > min(most_queries, _MOST_COEFFICIENTS):
            return None
        copy = Interpolation(self._policy, degree, self._wandered.rows, arena.random)
        returns = arena.play(copy, arena.new_seeds(self._episodes)).returns
        return Attempt("scores", "algebra", queries, copy, returns)
