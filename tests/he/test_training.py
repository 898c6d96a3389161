import copy
import functools
import itertools
import mmap

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import SPACES, Choices, Reach, Signs

import gym_encrypt as ge
from gym_encrypt import he
from gym_encrypt.acting import pool
from gym_encrypt.training.evolution.returns import ReturnRounder

SMALL = functools.partial(he.Options, population=16, episodes=4, seed=0)


@pytest.mark.parametrize("continuous", [False, True])
def test_learns_and_the_result_can_be_served(backend, continuous, tmp_path):
    make = functools.partial(Signs, continuous)
    result = he.train(make, SMALL(), out=tmp_path, backend=backend, reset_seed=0)
    assert result.mean_return >= 9.4 > result.curve[0].mean_return
    policy, features = (
        he.PolynomialPolicy.load(tmp_path / "policy.bin"),
        he.FeatureMap.load(tmp_path / "features.bin"),
    )
    actions = he.LocalPolicy(policy, make(), features).predict([[2, -1], [-1, 2]])[0]
    np.testing.assert_allclose(actions.ravel(), [0.5, -0.5] if continuous else [2, 1], atol=0.2)
    with pytest.raises(ge.ProtocolError, match="feature map"):
        he.LocalPolicy(policy, make())
    assert len((tmp_path / "curve.csv").read_text().splitlines()) == len(result.curve) + 1
    picture = (tmp_path / "curve.svg").read_text()
    assert all(label in picture for label in ("generation", "mean return", "validation", "target"))


def test_learns_a_random_room():
    assert he.train("MiniGrid-Empty-Random-6x6-v0", SMALL(generations=15), reset_seed=0).mean_return > 0.9


def test_a_hidden_layer_trains():
    result = he.train(Signs, SMALL(hidden=(2,), generations=8), reset_seed=0)
    assert result.policy.layers == (2, 2, 2) and result.mean_return > 7


def reach(env, **options):
    """What training learns, in the units of the plain task."""
    result = he.train(env, SMALL(generations=12, validation_episodes=20), reset_seed=0, **options)
    states = np.linspace([-0.9, 0.5], [0.9, -0.5], 5)
    actor = he.LocalPolicy(result.policy, env, result.features)
    actions, _ = actor.predict(env.origins + env.units * states)
    return env.plain_return(result.mean_return), env.position(actions)


@functools.cache
def plain_reach():
    return reach(Reach(), encrypted=False)


UNIT = st.builds(lambda digits, power: digits * 10.0**power, st.floats(1, 10), st.integers(-12, 12))
SHIFT = st.sampled_from([0, 1, -300, 1e5])


@settings(max_examples=8)
@given(units=st.tuples(UNIT, UNIT, UNIT, UNIT), shifts=st.tuples(SHIFT, SHIFT, SHIFT, SHIFT))
def test_the_result_is_the_same_in_any_units(units, shifts):
    origins = np.multiply(units, shifts)
    env = Reach(units[:2], origins[:2], origins[2], origins[2] + units[2], units[3], origins[3])
    mean_return, positions = reach(env, encrypted=False)
    assert mean_return == pytest.approx(plain_reach()[0], abs=0.05) and mean_return > 9.5
    np.testing.assert_allclose(positions, plain_reach()[1], atol=0.01)


def test_odd_units_survive_encryption():
    env = Reach((1e-9, 1e7), (0, 1e12), low=100_000, high=100_001, reward_unit=1e-6)
    result = he.train(
        lambda: Reach(env.units, env.origins, env.low, env.high, 1e-6), SMALL(generations=20), reset_seed=0
    )
    assert env.plain_return(result.mean_return) > 9.5


def test_returns_keep_four_digits_of_what_differs():
    rounded = ReturnRounder()
    assert rounded(np.array([1.23456e-9, 7.65432e-9, -1e12 / 3])) == [1.235e-9, 7.654e-9, -3.333e11]
    assert rounded(1e6 + np.array([0.1234567, 0.3234567, 0.5234567])) == [
        1000000.1235,
        1000000.3235,
        1000000.5235,
    ]
    assert rounded(np.full(2, 1e6 + 0.7654321)) == [1000000.7654] * 2


class Walk(gym.Env):
    """Walk to ``goal`` and stay. All is paid at the end, and nothing says when that is."""

    observation_space = Box(-1e5, 1e5, (1,), np.float32)
    action_space = Discrete(2)

    def __init__(self, goal=100, length=150):
        self.goal, self.length = goal, length

    def reset(self, *, seed=None, options=None):
        self.steps = self.place = 0
        return np.zeros(1, np.int64), {}

    def step(self, action):
        self.steps += 1
        self.place += action - 0.5
        over = self.steps == self.length
        return np.float32([self.place]), -abs(2 * self.place - self.goal) * over, over, False, {}


def test_a_goal_far_beyond_random_play_is_reached():
    options = he.Options(episodes=2, target=-2, seed=0, validation_episodes=2)
    assert he.train(Walk, options, encrypted=False).reached_target


class Patience(gym.Env):
    """Waiting pays 1 after 30 steps. Giving up pays less, and at once."""

    observation_space = Box(0, 1, (1,), np.float32)
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        reward = 0.1 if action else float(self.steps == 30)
        return np.zeros(1, np.float32), reward, bool(reward), False, {}


def test_a_stalled_search_starts_anew_and_keeps_its_best():
    result = he.train(Signs, SMALL(population=8, episodes=2, generations=90, target=11), encrypted=False)
    means = np.array([point.mean_return for point in result.curve if point.kind == "explore"])
    assert means[30:39].min() > 8.5 and means[40:].min() < 7 and result.mean_return > 9.5


class Brake(Signs):
    """Signs with a third action, which is worth ``prize``."""

    prize = -5

    def __init__(self):
        self.action_space = Discrete(3, start=1)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.prize if action == 3 else reward, *rest


def test_a_jump_finds_an_action_that_the_search_had_ruled_out():
    env = Brake()

    def deal(point):
        if (point.generation, point.kind) == (30, "explore"):
            env.prize = 5

    options = SMALL(episodes=2, generations=30, validation_episodes=20, target=np.inf)
    result = he.train(env, options, encrypted=False, on_round=deal)
    assert max(point.mean_return for point in result.curve if point.kind == "validate") < 12
    assert result.mean_return > 20


def test_a_lucky_validation_does_not_end_the_run():
    bonus = [0]

    def deal(point):
        bonus[0] = 10 * ((point.generation, point.kind) == (10, "explore"))

    env = TransformReward(Signs(), lambda reward: reward + bonus[0])
    result = he.train(env, SMALL(generations=12, target=50), encrypted=False, on_round=deal)
    assert max(point.mean_return for point in result.curve) > 100 and result.generations == 12


def test_the_longest_episodes_are_played_to_their_end():
    result = he.train(Patience, SMALL(population=64, episodes=2, generations=6), encrypted=False)
    assert result.curve[0].best_return == result.mean_return == 1


@pytest.mark.parametrize(
    ("env", "steps", "cut"),
    [
        (Walk(length=12_000), 12_000, 0),
        (TimeLimit(Walk(length=-1), 11_000), 11_000, 0),
        (Walk(length=-1), 10_000, 10),
    ],
)
def test_only_an_endless_episode_is_cut(env, steps, cut):
    options = he.Options(population=4, episodes=2, generations=1, validation_episodes=1)
    result = he.train(lambda: copy.deepcopy(env), options, encrypted=False)
    assert (result.steps, result.cut_episodes) == (10 * steps, cut)


def test_far_features_keep_their_order_within_the_bound():
    features = he.FeatureMap.fit(Signs())
    values = features(np.outer([1, 20, 40, 1e3, 1e9, 1e300], [1, -1]))
    assert (np.diff(values[:, 0]) > 0).all() and (np.diff(values[:, 1]) < 0).all()
    assert abs(values).max() < features.bound


def test_one_glitch_does_not_flatten_a_feature():
    def glitch(observation):
        return observation * (1e9 if observation[1] > 2.99 else 1)

    env = TransformObservation(Signs(), glitch, Box(-np.inf, np.inf, (2,)))
    assert he.FeatureMap.fit(env).deviation.max() < 200


class Door(Signs):
    """The features stay at 300 until action 2, 1, 2, 1 and so on has been played for 24 steps."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    spec = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waited = 0
        return np.array([300.0, 300, 1]), {}

    def step(self, action):
        reward, over = 0.0, False
        if self.waited == 24:
            _, reward, over, _, _ = super().step(action)
        elif action == 2 - self.waited % 2:
            self.waited += 1
        else:
            over = True
        shown = self.state.astype(float) * 1e-7 * (self.waited == 24)
        return np.append(300 + shown, (-1) ** self.waited * (self.waited < 24)), reward, over, False, {}


def test_a_feature_that_random_play_never_moves_is_scaled_later(tmp_path):
    result = he.train(Door, SMALL(generations=30), encrypted=False, out=tmp_path)
    assert result.mean_return > 9
    assert 1e-8 < he.FeatureMap.load(tmp_path / "features.bin").deviation[0] < 1e-6


@pytest.mark.parametrize("wrap", [TransformReward, "plain wrapper"])
def test_a_threshold_does_not_hold_for_other_rewards(wrap):
    class Cents(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, 100 * reward, *rest

    env = TransformReward(Signs(), lambda reward: 100 * reward) if wrap is TransformReward else Cents(Signs())
    options = SMALL(generations=1, validation_episodes=2)
    assert he.train(env, options, encrypted=False).target is None
    assert he.train(gym.Wrapper(Signs()), options, encrypted=False).target == 9.5


@pytest.mark.parametrize("after", [0, 5000])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("wrapper", [TransformObservation, TransformReward])
def test_a_reading_that_is_not_finite_is_refused_and_nothing_is_saved(tmp_path, wrapper, value, after):
    calls = itertools.count()
    spaces = [Signs.observation_space] if wrapper is TransformObservation else []
    env = wrapper(Signs(), lambda reading: reading + (value if next(calls) >= after else 0), *spaces)
    with pytest.raises(ValueError, match="NaN or infinite"):
        he.train(env, he.Options(), out=tmp_path / "run", encrypted=False)
    assert not (tmp_path / "run").exists()


def test_a_search_that_runs_away_stops_with_its_best_policy():
    class Greedy(Patience):
        action_space = Box(-np.inf, np.inf, (1,), np.float64)

        def step(self, action):
            return np.zeros(1, np.float32), action[0], True, False, {}

    result = he.train(Greedy, SMALL(generations=2000, target=np.inf))
    assert result.ran_away and result.generations < 2000 and not result.reached_target
    assert result.mean_return > 1e12 and result.policy([0])[0] == pytest.approx(result.mean_return, rel=1e-3)


class Counted(Signs):
    made = 0
    closed = 0

    def __init__(self, megabytes=0):
        super().__init__()
        Counted.made += 1
        # Memory straight from the system, as the allocator may have some of its own to spare.
        self.ballast = np.frombuffer(mmap.mmap(-1, 1 + (megabytes << 20)), np.uint8)
        self.ballast[:] = 1

    def close(self):
        Counted.closed += 1


@pytest.fixture
def counted():
    Counted.made = Counted.closed = 0
    return Counted


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("envs", [1, 3, 6])
def test_the_number_of_envs_does_not_change_the_result(counted, envs, encrypted):
    options = SMALL(population=6, generations=1, validation_episodes=7)
    expected = he.train(Signs, options, encrypted=False, reset_seed=0)
    result = he.train(counted, options, envs=envs, encrypted=encrypted, reset_seed=0)
    assert result.curve == expected.curve and result.steps == 10 * (24 + 7 + 7)
    assert counted.made == counted.closed == envs


def test_an_instance_is_played_alone_and_left_open(counted):
    assert he.train(counted(), SMALL(), encrypted=False).mean_return > 9.4
    assert (counted.made, counted.closed) == (1, 0)
    with pytest.raises(ValueError, match="function"):
        he.train(counted(), envs=2)


def test_copies_stay_within_the_memory_budget(counted, monkeypatch):
    monkeypatch.setattr(pool, "MEMORY_BUDGET", 180 << 20)
    he.train(counted, SMALL(generations=1), env_kwargs={"megabytes": 40}, encrypted=False)
    assert counted.made == 4


def test_a_function_that_returns_one_env_twice_is_refused():
    plant = Signs()
    for make in (lambda: plant), (lambda: gym.Wrapper(plant)):
        with pytest.raises(ValueError, match="same env twice"):
            he.train(make)


@pytest.mark.parametrize("masks", [None, "info", "method"])
@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_kind_of_choice_is_learned_and_its_masks_are_obeyed(space, masks):
    env = Choices(space, masks)
    result = he.train(lambda: Choices(space, masks), SMALL(target=9, validation_episodes=40), reset_seed=0)
    assert result.mean_return > 8.5
    actor = he.LocalPolicy(result.policy, env, result.features)
    low = {"signs": np.float32([-1, -1]), "banned": 0}
    assert np.array_equal(actor.predict(low)[0], env.expert(low))
    only_last = np.concatenate([np.arange(count) == count - 1 for count in env.counts])
    batch = {"signs": np.float32([[-1, -1]] * 2), "banned": np.zeros(2, int)}
    actions, _ = actor.predict(batch, action_masks=[only_last, np.ones_like(only_last)])
    assert np.array_equal(actions, [env.expert({**low, "banned": 1}), env.expert(low)])


def test_unusable_masks_are_refused():
    actor = he.LocalPolicy(he.PolynomialPolicy([[[0, 0], [1, -1]]]), Signs())
    for masks, message in ([0, 0], "forbids every option"), ([1, 1, 1], "has 2 entries"):
        with pytest.raises(ValueError, match=message):
            actor.predict([1, 0], action_masks=masks)


def test_a_round_too_large_for_one_message_is_split():
    class Wide(Patience):
        observation_space, action_space = Box(-1, 1, (348,)), Box(-1, 1, (17,))

        def reset(self, *, seed=None, options=None):
            self.seen = np.random.default_rng(seed).uniform(-1, 1, 348).astype(np.float32)
            return self.seen, {}

        def step(self, action):
            return self.seen, action.sum(), True, False, {}

    options = he.Options(generations=1, seed=0, validation_episodes=2)
    encrypted, clear = (he.train(Wide, options, encrypted=mode, reset_seed=0) for mode in (True, False))
    assert encrypted.curve[0][3:] == pytest.approx(clear.curve[0][3:], abs=0.02)


def test_a_policy_refuses_other_actions():
    result = he.train(Reach(high=1e-9, low=0), SMALL(generations=1), encrypted=False)
    for other in Reach(), Reach(high=2e-9, low=0):
        with pytest.raises(ge.ProtocolError, match="action space"):
            he.LocalPolicy(result.policy, other, result.features)


@pytest.mark.parametrize("env_id", ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-Fetch-5x5-N2-v0"])
def test_a_room_that_the_features_cannot_show_is_refused(env_id):
    with pytest.raises(ValueError, match="features of your own"):
        he.train(env_id)
