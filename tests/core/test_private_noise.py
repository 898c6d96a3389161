"""PrivateNoise. Its noise takes no seed, so a statistical test fails by chance less than once in 10**8."""

import multiprocessing
import sys

import gymnasium as gym
import numpy as np
import opendp.mod
import pytest
from gymnasium.spaces import Box
from scipy import stats

import gym_encrypt as ge
from gym_encrypt import transforms

SQUARE = Box(-1, 1, (2,), np.float32)


def test_each_feature_gets_independent_laplace_noise_of_its_own_scale():
    low = np.array([0, -1e-6, 1e6])
    high = np.array([1, 1e-6, 1e6 + 500])
    middle = (low + high) / 2
    scale = 3 * (high - low) / 120
    noise = transforms.PrivateNoise(Box(low, high, dtype=np.float64), epsilon=120)
    np.testing.assert_allclose(noise.scale, scale)
    errors = (noise(np.tile(middle, (10_000, 1))) - middle) / scale
    # The standard error of each mean, and of each correlation, is 0.01.
    np.testing.assert_allclose(abs(errors).mean(axis=0), 1, atol=0.07)
    np.testing.assert_allclose(np.corrcoef(errors.T), np.eye(3), atol=0.07)
    assert stats.kstest(errors.ravel(), "laplace").pvalue > 1e-9


def test_opposite_corners_are_told_apart_by_a_factor_of_e_to_the_epsilon():
    noise = transforms.PrivateNoise(SQUARE, epsilon=1)
    # Values beyond the bounds must tell no more than the corners do.
    from_above = noise(np.full((15_000, 2), np.inf, np.float32))
    from_below = noise(np.full((15_000, 2), -50, np.float32))
    chances = [(outputs == 1).all(axis=1).mean() for outputs in (from_above, from_below)]
    assert np.log(chances[0] / chances[1]) == pytest.approx(1, abs=0.2)


@pytest.mark.filterwarnings("error")
def test_nan_counts_as_the_middle_and_infinity_as_a_bound():
    noise = transforms.PrivateNoise(Box(-np.inf, np.inf, (3,)), epsilon=1e6, low=2, high=4)
    np.testing.assert_allclose(noise(np.float32([np.nan, np.inf, -np.inf])), [3, 4, 2], atol=1e-3)
    assert len(np.unique(noise(np.full((50, 3), np.nan, np.float32)))) > 1


def test_the_low_bits_of_a_float_do_not_cross():
    noise = transforms.PrivateNoise(Box(0, 1, (100,), np.float64), epsilon=1e4)
    levels = noise(np.random.default_rng(0).random(100)) * 2**24
    np.testing.assert_array_equal(levels, np.rint(levels))


def test_a_fixed_feature_stays_and_takes_no_part_of_epsilon():
    noise = transforms.PrivateNoise(SQUARE, epsilon=4, low=[-1, 0.5], high=[1, 0.5])
    np.testing.assert_allclose(noise.scale, [0.5, 0])
    assert noise(np.zeros(2))[1] == 0.5


def cart_pole():
    return ge.PrivateNoise(gym.make("CartPole-v1"), epsilon=200, low=-3, high=3)


def test_a_repeated_seed_repeats_the_state_and_not_the_noise():
    env = cart_pole()
    observations = {env.reset(seed=0)[0].tobytes() for _ in range(20)}
    assert len(observations) == 20
    bare = gym.make("CartPole-v1")
    bare.reset(seed=0)
    assert env.np_random.bit_generator.state == bare.np_random.bit_generator.state


def marginals():
    reference = np.random.default_rng(0).uniform(-0.2, 0.2, (10_000, 4))
    return ge.Marginals(gym.make("CartPole-v1"), reference, share=1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="There is no fork.")
@pytest.mark.parametrize("make", [cart_pole, marginals])
def test_each_fork_draws_afresh(make):
    env = make()
    # Any generator or buffer now exists, and the forks inherit it.
    env.reset(seed=0)
    envs = gym.vector.AsyncVectorEnv([lambda: env] * 3, context="fork")
    observations = [*envs.reset(seed=[0, 0, 0])[0], env.reset(seed=0)[0]]
    envs.close()
    assert len(np.unique(observations, axis=0)) == 4


def test_equal_observations_in_one_batch_get_their_own_noise():
    envs = ge.vector.PrivateNoise(gym.make_vec("CartPole-v1", 8), epsilon=200, low=-3, high=3)
    assert len(np.unique(envs.observations(np.zeros((8, 4), np.float32)), axis=0)) == 8


@pytest.mark.parametrize(
    ("space", "arguments", "message"),
    [
        *((SQUARE, (epsilon,), "finite number above 0") for epsilon in (0, -1, np.inf, np.nan, True, "1")),
        (SQUARE, (1e-320,), "Pass a larger one"),
        (SQUARE, (1, 1, -1), "Swap them"),
        (SQUARE, (1, 0, 0), "Pass a wider"),
        (SQUARE, (1, [0, 0, 0]), "one low or one per feature"),
        (SQUARE, (1, np.nan), "Pass low= and high="),
        (Box(-np.inf, np.inf, (2,)), (1,), r"features \[0, 1\] lack"),
        (Box(0, np.inf, (2,), np.int32), (1,), r"features \[0, 1\] lack"),
        (Box(0, 255, (2,), np.uint8), (1, -1), "its dtype can hold"),
    ],
)
def test_refuses(space, arguments, message):
    with pytest.raises(ValueError, match=message):
        transforms.PrivateNoise(space, *arguments)


def test_names_its_extra_if_opendp_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "opendp.mod", None)
    with pytest.raises(ge.MissingExtraError, match=r"\[noise\]"):
        transforms.PrivateNoise(SQUARE, epsilon=0.123)


def test_leaves_the_switches_of_opendp_as_they_were():
    before = set(opendp.mod.GLOBAL_FEATURES)
    transforms.PrivateNoise(SQUARE, epsilon=0.456)(np.zeros(2))
    assert before == opendp.mod.GLOBAL_FEATURES
    assert "contrib" not in before
