import functools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Signs, random_policy

import gym_encrypt as ge
from gym_encrypt import he

SHAPES = [(8, 4), (8, 16, 4), (8, 64, 64, 4)]


@functools.lru_cache(maxsize=4)
def key_for(layers, backend="seal"):
    return ge.HEKey.generate(layers=layers, backend=backend)


def scores(policy, x, backend="seal"):
    key = key_for(policy.layers, backend)
    return key.decrypt(he.EncryptedPolicy(policy, key.public())(key.encrypt_batch(x)))


def inputs(count, size=8):
    return np.random.default_rng(count).uniform(-1.5, 1.5, (count, size))


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=0.01 * abs(expected).max() + 1e-12)


@pytest.mark.parametrize("layers", [*SHAPES, (1, 1), (600, 3), (5000, 4, 2), (3, 2, 17), (20, 33, 3, 9)])
def test_scores_are_those_in_the_clear(backend, layers):
    policy = random_policy(layers)
    for count in (1, 3) if layers[0] > 100 else (1, 3, 70, 300 if len(layers) == 2 else 16):
        x = inputs(count, layers[0])
        assert_close(scores(policy, x, backend), policy(x))


@settings(max_examples=12)
@given(layers=st.lists(st.integers(1, 20), min_size=2, max_size=4).map(tuple), count=st.integers(1, 40))
def test_any_small_shape(layers, count):
    policy, x = random_policy(layers), inputs(count, layers[0])
    assert_close(scores(policy, x), policy(x))


def test_acts_on_what_the_wrapper_emits(backend):
    policy, key = random_policy((4, 2)), key_for((4, 2), backend)
    env = ge.make("CartPole-v1", cipher="he", key=key)
    got = key.decrypt(he.EncryptedPolicy(policy, key.public())(env.reset(seed=0)[0]))
    assert got.shape == (2,)
    np.testing.assert_allclose(got, policy(gym.make("CartPole-v1").reset(seed=0)[0]), atol=5e-3)


def test_acts_on_a_vector_env():
    policy, key = random_policy((4, 2)), key_for((4, 2))
    observations, _ = ge.make_vec("CartPole-v1", 3, cipher="he", key=key).reset(seed=0)
    got = key.decrypt(he.EncryptedPolicy(policy, key.public())(observations))
    assert_close(got, policy(key.decrypt(observations)))
    assert got.shape == (3, 2)


@pytest.mark.parametrize("layers", SHAPES[:2])
def test_each_policy_of_a_population_gets_its_own_rows(backend, layers):
    key, policies, x = key_for(layers, backend), [random_policy(layers, n) for n in range(150)], inputs(300)
    got = key.decrypt(he.EncryptedPolicy(policies, key.public(), repeat=2)(key.encrypt_batch(x)))
    assert_close(got, np.array([policies[row // 2](x[row]) for row in range(300)]))


@pytest.mark.parametrize("layers", SHAPES)
@pytest.mark.parametrize("kept", [0, 0.05, 0.5])
def test_zero_and_pruned_weights(backend, layers, kept):
    dense, random = random_policy(layers), np.random.default_rng(0)
    weights = [matrix * (random.random(matrix.shape) < kept) for matrix in dense.weights]
    for policy in he.PolynomialPolicy(weights, dense.biases), he.PolynomialPolicy(weights):
        assert_close(scores(policy, inputs(2), backend), policy(inputs(2)))


@pytest.mark.parametrize("layers", SHAPES)
@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_scores_of_any_size_are_rescaled(layers, factor):
    base = random_policy(layers)
    policy = he.PolynomialPolicy(
        [*base.weights[:-1], base.weights[-1] * factor], [*base.biases[:-1], base.biases[-1] * factor], 1
    )
    assert_close(scores(policy, inputs(2)) / factor, base(inputs(2)))


def test_a_masked_action_does_not_drown_the_others():
    base = random_policy((8, 4))
    policy = he.PolynomialPolicy(base.weights, [[0, 0, 0, -1e12]])
    np.testing.assert_allclose(scores(policy, inputs(4)), policy(inputs(4)), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("layers", SHAPES)
@pytest.mark.parametrize("gain", [1e7, 1e200])
def test_weights_that_would_amplify_noise_are_refused(layers, gain):
    with pytest.raises(ge.RangeError, match="weights"):
        he.EncryptedPolicy(random_policy(layers, gain=gain), key_for(layers).public())


def test_public_key_noise_is_judged_apart(pyfhel):
    policy, x = random_policy((8, 4), input_scale=0.05), inputs(2) / 20
    assert_close(scores(policy, x), policy(x))
    with pytest.raises(ge.RangeError, match="seal backend"):
        scores(policy, x, pyfhel)


@pytest.mark.parametrize("size", [1, 8, 700])
def test_a_linear_policy_cannot_overflow_within_the_bound(size):
    policy, x = (
        he.PolynomialPolicy([np.ones((2, size))], [[5, -1e3]]),
        np.full((256, size), 1024.0)[: 2048 // size],
    )
    assert_close(scores(policy, x), policy(x))


@pytest.mark.parametrize("layers", SHAPES[1:])
def test_overflow_in_one_lane_is_never_silent(backend, layers):
    policy, outcomes = random_policy(layers, input_scale=0.05 if len(layers) == 3 else 1), set()
    for size in 1, 10, 30, 100, 1000:
        x = inputs(3)
        x[1] = size
        try:
            assert_close(scores(policy, x, backend), policy(x))
            outcomes.add("right")
        except ge.RangeError:
            outcomes.add("refused")
    assert outcomes == {"right", "refused"}


def raw_reply(policy, x):
    key = key_for(policy.layers)
    _, exponents, parts = key.public().open(he.EncryptedPolicy(policy, key.public())(key.encrypt(x)))
    return key.engine.decrypt(key.engine.load(parts[0])), 2.0**exponents


def test_a_linear_reply_holds_no_partial_products():
    policy, x = random_policy((8, 4)), inputs(1)[0]
    slots, factors = raw_reply(policy, x)
    rows = slots.reshape(8, -1)[:, :8:2] * factors
    assert_close(rows.sum(axis=0), policy(x))
    # Single rows are noise as wide as the modulus, a thousand times any product.
    assert np.median(abs(rows)) > 1000 * abs(policy.weights[0] * x).max()


@pytest.mark.parametrize("layers", SHAPES[1:])
def test_a_deep_reply_holds_scores_and_zeros_only(layers):
    policy, x = random_policy(layers), inputs(1)[0]
    slots, factors = raw_reply(policy, x)
    assert abs(slots[:, None] - [0, *(policy(x) / factors)]).min(axis=1).max() < 1e-3


def test_misuse():
    key = key_for((8, 4))
    with pytest.raises(TypeError, match=r"he_key\.public\(\)"):
        he.EncryptedPolicy(random_policy((8, 4)), key)
    with pytest.raises(ValueError, match=r"layers=\(8, 3\)"):
        he.EncryptedPolicy(random_policy((8, 3)), key.public())
    with pytest.raises(ValueError, match="even"):
        he.EncryptedPolicy([random_policy((8, 4))] * 2, key.public(), repeat=3)
    with pytest.raises(ValueError, match="8 features"):
        ge.make("CartPole-v1", cipher="he", key=key)
    agent = he.EncryptedPolicy(random_policy((8, 4)), key.public())
    with pytest.raises(ge.WrongKeyError):
        agent(ge.HEKey.generate(layers=(8, 4)).encrypt(inputs(1)))
    with pytest.raises(ge.FormatError, match="holds scores"):
        agent(agent(key.encrypt(inputs(1))))
    for weights in [np.ones((2, 3)), np.ones((2, 3))], [[[np.nan]]], np.ones((2, 3)):
        with pytest.raises(ValueError, match=r"chain|NaN|matrices"):
            he.PolynomialPolicy(weights)


def test_actions_are_the_best_score_or_clipped():
    policy = he.PolynomialPolicy([[[0, 0], [1, -1]]])
    assert he.LocalPolicy(policy, Signs()).predict([[1, 0], [0, 1]])[0].tolist() == [2, 1]
    actor = he.LocalPolicy(he.PolynomialPolicy([[[1, -1]]]), Signs(continuous=True))
    np.testing.assert_allclose(actor.predict([[3, 0], [0.3, 0]])[0], [[1], [0.3]], atol=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_10000_steps():
    key, x = key_for((8, 4)), inputs(1)[0]
    agent = he.EncryptedPolicy(random_policy((8, 4)), key.public())

    def resident_after(steps):
        for _ in range(steps):
            key.decrypt(agent(key.encrypt(x)))
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before = resident_after(200)
    assert resident_after(10_000) - before < 2 << 20
