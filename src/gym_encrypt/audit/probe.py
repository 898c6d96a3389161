"""Can a provider with a few labelled samples read the state off new episodes?"""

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


def _label(rollout: Rollout, steps: Array) -> tuple[Array, str]:
    """A class for the state at each of ``steps``, and what the classes mean."""
    states = unit_matrix([rollout.states[step] for step in steps])
    if rollout.is_room:
        return np.unique(states[:, :2], axis=0, return_inverse=True)[1].ravel(), "the position"
    kinds, labels = np.unique(np.array(rollout.state_digests)[steps], return_inverse=True)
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

    Args:
        rollout: The play.
        labelled: How many true states it is told.
        seed: Fixes which ones.
        first: Use only so many steps of each episode.

    Attributes:
        episodes: The indices of each episode's steps, as far as they are used.
        test_episodes: Those of the episodes on which the probe is tested.
        labels: The class of the state at each step that is used.
        step_numbers: Each step's number within its episode.
    """

    def __init__(self, rollout: Rollout, labelled: int, seed: int | None, first: int | None = None) -> None:
        self._episode_numbers = np.array(rollout.episodes)
        starts = np.flatnonzero(np.diff(self._episode_numbers)) + 1
        whole_episodes = np.split(np.arange(len(rollout.episodes)), starts)
        self.step_numbers = np.concatenate([np.arange(len(episode)) for episode in whole_episodes])
        self.episodes = [episode[:first] for episode in whole_episodes]
        self.test_episodes = self.episodes[1::2]
        self._test = np.concatenate(self.test_episodes)
        self._train = np.random.default_rng(seed).permutation(np.concatenate(self.episodes[::2]))[:labelled]

        used = np.concatenate(self.episodes)
        self.labels = np.zeros(len(rollout.episodes), int)
        self.labels[used], self._target = _label(rollout, used)
        if first is not None:
            self._target += f" in an episode's first {first} steps"

    def guess(self, features: Array) -> Array:
        """A label for each test step, from its row of ``features``. The other steps get -1."""
        model = ExtraTreesClassifier(random_state=0)
        with warnings.catch_warnings():
            # Few samples of many classes are the point.
            warnings.filterwarnings("ignore", "The number of unique classes")
            model.fit(features[self._train], self.labels[self._train])
        guesses = np.full_like(self.labels, -1)
        guesses[self._test] = model.predict(features[self._test])
        return guesses

    def accuracy(self, guesses: Array) -> float:
        """The share of right guesses in the test episodes."""
        return float(np.mean((guesses == self.labels)[self._test]))

    def majority_accuracy(self) -> float:
        """The accuracy of always giving the commonest of the labelled samples."""
        return self.accuracy(np.full_like(self.labels, np.bincount(self.labels[self._train]).argmax()))

    def p_value(self, guesses: Array) -> float:
        """The chance of guesses as good, if they tell nothing."""
        return swap_test(guesses, self.labels, groups_of_like_length(self.test_episodes))

    def measure(
        self, name: str, channel: Channel, guesses: Array, source: str, control: float | None = None
    ) -> Measure:
        """The measure for ``guesses``, which were made from what ``source`` names."""
        if np.ptp(self.labels) == 0:
            reason = "The state never changed, so there was nothing to guess. Pass more steps, or state=."
            return Measure.not_examined(name, channel, reason)
        hits = (guesses == self.labels)[self._test]
        value, interval = share(hits, self._episode_numbers[self._test])
        detail = f"From {source}, guesses {self._target}. Chance is {self._chance(guesses):.1%}."
        return Measure(name, value, interval, control, self.p_value(guesses), detail, channel)

    def _chance(self, guesses: Array) -> float:
        """The accuracy of a guess that was made at the same step of any test episode."""
        numbers = self.step_numbers[self._test]
        guessed = np.zeros((numbers.max() + 1, self.labels.max() + 1))
        np.add.at(guessed, (numbers, guesses[self._test]), 1)
        return float(np.mean(guessed[numbers, self.labels[self._test]] / np.bincount(numbers)[numbers]))
