"""Marginals. Its draws take no seed, so a statistical test fails by chance less than once in 10**8."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from gym_encrypt import transforms


def draws(features, share, count):
    """Outputs for observations of zeros. Reference i holds 100 j + i + 1 in its feature j."""
    reference = 100 * np.arange(features) + np.arange(1, 6)[:, None]
    marginals = transforms.Marginals(Box(0, 10_000, (features,), np.int32), reference, share)
    return marginals(np.zeros((count, features), np.int32))


@pytest.mark.parametrize(
    ("features", "share", "count"), [(8, 0.5, 4), (8, 0.3, 3), (8, 1e-9, 1), (8, 1, 8), (25, 0.28, 7)]
)
def test_the_share_is_rounded_up_to_whole_features(features, share, count):
    assert (np.count_nonzero(draws(features, share, 100), axis=1) == count).all()


def test_every_choice_of_features_is_equally_likely():
    counts = np.unique(draws(4, 0.5, 30_000) > 0, axis=0, return_counts=True)[1]
    np.testing.assert_allclose(counts / 30_000, np.full(6, 1 / 6), atol=0.015)


def test_each_feature_draws_from_its_own_values_and_apart_from_the_others():
    pairs, counts = np.unique(draws(2, 1, 30_000), axis=0, return_counts=True)
    assert pairs.tolist() == [[first, 100 + second] for first in range(1, 6) for second in range(1, 6)]
    np.testing.assert_allclose(counts / 30_000, 1 / 25, atol=0.008)


def test_the_other_features_cross_as_they_are():
    observation = np.float32([0.1, 0.2, 0.3, 0.4])
    marginals = transforms.Marginals(Box(-1, 1, (4,)), -np.eye(4), 0.25)
    assert np.count_nonzero(marginals(observation) == observation) == 3


@pytest.mark.parametrize("share", [0, 1.5, 50, np.nan, "0.5"])
def test_refuses_an_unfit_share(share):
    with pytest.raises(ValueError, match="above 0 and at most 1"):
        draws(4, share, 1)


def test_refuses_a_reference_of_one_observation():
    with pytest.raises(ValueError, match="all equal"):
        transforms.Marginals(Box(0, 1, (3,)), np.ones((9, 3)), 0.5)
