"""KSame, judged by its outputs alone: a group is the references that give one output."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gym_encrypt import transforms

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=(1003, 3))
REFERENCES = {
    "normal": NORMAL,
    "duplicates": np.repeat(NORMAL[:120], [500] + [3] * 119, axis=0),
    "constant features": NORMAL * [0, 1, 0] + [7, 0, 0],
    "skewed": np.exp(8 * NORMAL),
    "a rare flag": np.column_stack([NORMAL[:, 0], np.arange(1003) < 2]),
    "ties": RANDOM.integers(4, size=(1000, 4)).astype(float),
    "one-hot": np.eye(120),
    "neighbouring floats": 1 + np.arange(200.0)[:, None] * 2**-52,
}


def ksame_of(reference, k):
    return transforms.KSame(Box(-np.inf, np.inf, reference.shape[1:], np.float64), reference, k)


def assert_groups_of_at_least(k, reference):
    ksame = ksame_of(reference, k)
    distinct = np.unique(reference, axis=0)
    means, groups, sizes = np.unique(ksame(distinct), axis=0, return_inverse=True, return_counts=True)
    assert sizes.min() >= k
    for group, mean in enumerate(means):
        np.testing.assert_allclose(mean, distinct[groups.ravel() == group].mean(axis=0), atol=1e-12)
    return sizes


@pytest.mark.parametrize("k", [2, 7, 50])
@pytest.mark.parametrize("name", REFERENCES)
def test_each_output_is_the_mean_of_at_least_k_distinct_references(name, k):
    sizes = assert_groups_of_at_least(k, REFERENCES[name])
    assert sizes.max() < 3 * k


@given(
    arrays(
        float,
        st.tuples(st.integers(2, 60), st.integers(1, 4)),
        elements=st.integers(-2, 3),
        fill=st.nothing(),
    ),
    st.integers(2, 9),
)
def test_no_group_is_smaller_than_k_among_many_ties(reference, k):
    assume(len(np.unique(reference, axis=0)) >= k)
    assert_groups_of_at_least(k, reference)


def test_any_observation_gets_the_mean_of_a_group_alone_and_in_a_batch():
    ksame = ksame_of(NORMAL, 10)
    others = np.random.default_rng(1).standard_cauchy((300, 3))
    others[0] = np.inf, -np.inf, 0
    outputs = ksame(others)
    np.testing.assert_array_equal(outputs, [ksame(other) for other in others])
    assert set(map(tuple, outputs)) <= set(map(tuple, ksame(NORMAL)))


def test_a_smaller_k_gives_a_nearer_mean():
    others = np.random.default_rng(1).normal(size=(500, 3))
    errors = [np.square(ksame_of(NORMAL, k)(others) - others).mean() for k in (5, 100, 1003)]
    assert errors[0] < 0.15 < errors[1] < 0.6 < errors[2]


def test_units_and_origins_do_not_change_the_groups():
    units = np.array([1e-9, 1, 1e9])
    origins = np.array([0, 1e4, 0])
    rescaled = NORMAL * units + origins
    restored = (ksame_of(rescaled, 10)(rescaled) - origins) / units
    np.testing.assert_allclose(restored, ksame_of(NORMAL, 10)(NORMAL), atol=1e-9)


@pytest.mark.parametrize("k", [1, 0, 2.5, True, "3"])
def test_refuses_an_unfit_k(k):
    with pytest.raises(ValueError, match="whole number of 2 or more"):
        ksame_of(NORMAL, k)


def test_copies_count_once():
    with pytest.raises(ValueError, match="k=3 distinct reference observations, but got 2"):
        ksame_of(np.array([[0.0], [-0.0], [1.0]] * 50), 3)


@pytest.mark.parametrize(
    ("space", "reference"),
    [
        (Box(0, 1, (16,), np.uint8), np.eye(16)),
        (Box(0, 2**62, (1,), np.int64), 2**60 + np.arange(16)[:, None]),
    ],
)
def test_refuses_whole_numbers_that_cannot_hold_the_means(space, reference):
    with pytest.raises(ValueError, match="DtypeObservation"):
        transforms.KSame(space, reference, 4)
