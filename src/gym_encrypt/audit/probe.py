"""Can a provider with a few labelled samples read the state off new episodes?"""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.preprocessing import StandardScaler

from gym_encrypt.audit.findings import Channel, Measure
from gym_encrypt.audit.rollout import Rollout
from gym_encrypt.audit.statistics import groups_of_like_length, share, swap_test
from gym_encrypt.transforms import Array

EARLY_STEPS = 8

_MOST_CLASSES = 256
_REGIONS = 8
_LIMIT = 1e30


def unit_matrix(rows: Sequence[Array] | Array) -> Array:
    """Vectors of any lengths and units as finite rows of one length, with each column from 0 to 1."""
    dtype = np.result_type(np.float32, *{row.dtype for row in rows})
    matrix = np.zeros((len(rows), max(map(len, rows))), dtype)
    for line, row in zip(matrix, rows, strict=True):
        line[: len(row)] = row
    np.clip(np.nan_to_num(matrix, copy=False), -_LIMIT, _LIMIT, out=matrix)
    # The trees work in single precision, and take a column that varies by under 1e-7 for a constant.
    matrix -= matrix.min(axis=0)
    spans = matrix.max(axis=0)
    matrix /= np.where(spans > 0, spans, 1)
    return matrix


def _label(rollout: Rollout) -> tuple[Array, str]:
    """A class for each state, and what the classes mean."""
    states = unit_matrix(rollout.states)
    if rollout.is_room:
        return np.unique(states[:, :2], axis=0, return_inverse=True)[1].ravel(), "the position"
    kinds, labels = np.unique(rollout.state_digests, return_inverse=True)
    if len(kinds) <= _MOST_CLASSES:
        return labels, "the state"
    with warnings.catch_warnings():
        # The kept numbers of a large state may differ less than the states do.
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        scaled = StandardScaler(copy=False).fit_transform(states)
        labels = KMeans(_REGIONS, n_init=1, random_state=0).fit_predict(scaled)
    return labels, f"which of {_REGIONS} regions the state is in"


class Probe:
    """Trains on ``labelled`` samples of the even episodes, and is tested on the odd ones.

    Attributes:
        labels: The class of each step's state.
        target: What the classes mean.
        episodes: The indices of each episode's steps.
        test_episodes: Those of the episodes on which the probe is tested.
        step_numbers: Each step's number within its episode.
    """

    def __init__(self, rollout: Rollout, labelled: int, seed: int | None) -> None:
        self.labels, self.target = _label(rollout)
        self._episode_numbers = np.array(rollout.episodes)
        starts = np.flatnonzero(np.diff(self._episode_numbers)) + 1
        self.episodes = np.split(np.arange(len(self.labels)), starts)
        self.test_episodes = self.episodes[1::2]
        self.step_numbers = np.concatenate([np.arange(len(episode)) for episode in self.episodes])
        self._test = np.concatenate(self.test_episodes)

        pool = np.concatenate(self.episodes[::2])
        count = min(labelled, len(pool))
        random = np.random.default_rng(seed)
        self._train = random.choice(pool, count, replace=False)
        weights = 1 / (1 + self.step_numbers[pool])
        self._early_train = random.choice(pool, count, replace=False, p=weights / weights.sum())

    def guess(self, features: Array, favour_early_steps: bool = False) -> Array:
        """A label for each step, from its row of ``features``."""
        train = self._early_train if favour_early_steps else self._train
        with warnings.catch_warnings():
            # Few samples of many classes are the point.
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = ExtraTreesClassifier(random_state=0).fit(features[train], self.labels[train])
        guesses = np.full_like(self.labels, -1)
        guesses[self._test] = model.predict(features[self._test])
        return guesses

    def accuracy(self, guesses: Array) -> float:
        """The share of right guesses in the test episodes."""
        return float(np.mean((guesses == self.labels)[self._test]))

    def majority_accuracy(self) -> float:
        """The accuracy of always giving the commonest of the labelled samples."""
        return self.accuracy(np.full_like(self.labels, np.bincount(self.labels[self._train]).argmax()))

    def _chance(self, guesses: Array, steps: Array) -> float:
        """The accuracy at ``steps`` of a guess that was made at the same step of any episode."""
        numbers = self.step_numbers[steps]
        guessed = np.zeros((numbers.max() + 1, self.labels.max() + 1))
        np.add.at(guessed, (numbers, guesses[steps]), 1)
        return float(np.mean(guessed[numbers, self.labels[steps]] / np.bincount(numbers)[numbers]))

    def p_value(self, guesses: Array, first: int | None = None) -> float:
        """The chance of guesses as good in the ``first`` steps of each episode, if they tell nothing."""
        return swap_test(guesses, self.labels, groups_of_like_length(self.test_episodes), first)

    def measure(
        self,
        name: str,
        channel: Channel,
        guesses: Array,
        p_value: float,
        source: str,
        control: float | None = None,
    ) -> Measure:
        """The measure for ``guesses``, which were made from what ``source`` names."""
        if np.ptp(self.labels) == 0:
            reason = "The state never changed, so there was nothing to guess. Pass more steps, or state=."
            return Measure.not_examined(name, channel, reason)
        hits = (guesses == self.labels)[self._test]
        value, interval = share(hits, self._episode_numbers[self._test])
        early = self._test[self.step_numbers[self._test] < EARLY_STEPS]
        early_chance = self._chance(guesses, early)
        early_accuracy = np.mean(guesses[early] == self.labels[early])
        detail = (
            f"Guesses {self.target} from {source}. Chance is {self._chance(guesses, self._test):.1%}. In an "
            f"episode's first {EARLY_STEPS} steps: {early_accuracy:.1%} against {early_chance:.1%}."
        )
        return Measure(name, value, interval, control, p_value, detail, channel)
