"""The statistics behind the verdicts. The steps of an episode are alike, so the episode is the unit."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from gym_encrypt.audit.findings import Measure
from gym_encrypt.transforms import Array

_RESAMPLES = 400
# All 720 orders of a group are tried.
_GROUP_SIZE = 6


def share(hits: Array, episodes: Array) -> tuple[float, tuple[float, float]]:
    """The mean of ``hits``, and its 95% interval from resampling whole episodes."""
    groups = np.unique(episodes, return_inverse=True)[1]
    totals = np.bincount(groups, hits)
    sizes = np.bincount(groups)
    picks = np.random.default_rng(0).integers(len(sizes), size=(_RESAMPLES, len(sizes)))
    low, high = np.percentile(totals[picks].sum(axis=1) / sizes[picks].sum(axis=1), [2.5, 97.5])
    # With no variation to resample, the rule of three bounds what may have been missed.
    margin = min(3 / len(hits), 1)
    if high == 0:
        high = margin
    elif low == 1:
        low = 1 - margin
    return float(np.mean(hits)), (float(low), float(high))


def groups_in_order(episodes: Sequence[Array]) -> list[list[Array]]:
    """Episodes in small groups, whatever their lengths."""
    return [list(episodes[start : start + _GROUP_SIZE]) for start in range(0, len(episodes), _GROUP_SIZE)]


def groups_of_like_length(episodes: Sequence[Array]) -> list[list[Array]]:
    """Episodes in small groups, in which the shortest is over half as long as the longest."""
    groups: list[list[Array]] = []
    for episode in sorted(episodes, key=len, reverse=True):
        if not groups or len(groups[-1]) == _GROUP_SIZE or 2 * len(episode) <= len(groups[-1][0]):
            groups.append([])
        groups[-1].append(episode)
    return groups


def swap_test(guesses: Array, truth: Array, groups: list[list[Array]]) -> float:
    """The chance of as many right guesses, if an episode's guesses fit any other episode as well.

    It is an exact permutation test that swaps whole episodes. So it holds however alike the steps of an
    episode are, and what the step's number alone tells does not count.

    Args:
        guesses: The guessed label of each step.
        truth: The true label of each step.
        groups: The episodes that are swapped with each other, each as the indices of its steps.
    """
    observed = 0
    chances = np.ones(1)
    for group in groups:
        length = min(map(len, group))
        steps = np.array([episode[:length] for episode in group])
        # Row i and column j count the guesses for episode i that are right for episode j.
        hits = (guesses[steps][:, None] == truth[steps]).sum(axis=2)
        orders = np.array(list(itertools.permutations(range(len(group)))))
        totals = hits[np.arange(len(group)), orders].sum(axis=1)
        totals -= totals.min()
        # The first order is the true one.
        observed += totals[0]
        chances = np.trim_zeros(np.convolve(chances, np.bincount(totals) / len(totals)), "b")
    return min(1.0, float(chances[observed:].sum()))


def holm(measures: Sequence[Measure]) -> list[Measure]:
    """The measures, with their p-values corrected for how many there are."""
    order = np.argsort([measure.p_value for measure in measures])
    scaled = [measures[index].p_value * (len(measures) - rank) for rank, index in enumerate(order)]
    corrected = dict(zip(order, np.minimum(np.maximum.accumulate(scaled), 1), strict=True))
    return [dataclasses.replace(each, p_value=float(corrected[index])) for index, each in enumerate(measures)]
