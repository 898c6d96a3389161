"""What PrivateNoise, KSame and Marginals share: spaces, vector twins, and a reference that stays secret."""

import gc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import FIXTURES, noise

import gym_encrypt as ge
from gym_encrypt.audit import audit

STRENGTHS = {"KSame": 3, "Marginals": 0.5}
every_disguise = pytest.mark.parametrize("name", ["PrivateNoise", *STRENGTHS])
with_a_reference = pytest.mark.parametrize("name", STRENGTHS)
# Each value starts with these digits, so that a search finds any of them in a text.
DIGITS = "7.31"
SECRET = 7.311 + np.random.default_rng(0).uniform(0, 0.008, (40, 2))


def unbounded():
    return noise(shape=[2], dtype="float64", low=-np.inf, high=np.inf)


def arguments_for(name, space):
    if name == "PrivateNoise":
        return (50,)
    space.seed(0)
    return [space.sample() for _ in range(60)], STRENGTHS[name]


@every_disguise
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "space",
    [
        Box(0, 255, (9, 7, 3), np.uint8),
        Box(-128, 127, (3,), np.int8),
        Box(0, 2**40, (2,), np.uint64),
        Box(0, 1, (12,), np.bool_),
        Box(-6e4, 6e4, (3,), np.float16),
        Box(-1, 1, (), np.float32),
        Box(0, 1e-30, (2,), np.float32),
        Box(1e9, 1e9 + 1, (2,), np.float64),
    ],
    ids=str,
)
def test_keeps_the_space_in_any_dtype_and_unit(name, space):
    env = getattr(ge, name)(noise(space=space), *arguments_for(name, space))
    assert env.observation_space == space
    observations = [env.reset(seed=seed)[0] for seed in range(30)]
    assert all(observation in space and observation.dtype == space.dtype for observation in observations)
    assert len(np.unique(observations, axis=0)) > 3


@every_disguise
@pytest.mark.parametrize("space", [Discrete(5), Dict(speed=Box(0, 1, (2,)), gear=Discrete(3))], ids=str)
def test_other_spaces_need_flatten(name, space):
    with pytest.raises(ValueError, match=f"{type(space).__name__}. Wrap the single env in Flatten"):
        getattr(ge, name)(noise(space=space), *arguments_for(name, space))
    flat = gym.wrappers.DtypeObservation(ge.Flatten(noise(space=space)), np.float32)
    env = getattr(ge, name)(flat, *arguments_for(name, flat.observation_space))
    assert env.reset(seed=0)[0] in env.observation_space


@every_disguise
def test_the_vector_twin_seals_info_and_final_observations(name):
    def make():
        return noise(shape=[30], dtype="float32", low=0, high=1, length=1)

    arguments = arguments_for(name, make().observation_space)
    inner = SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    plain = SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    envs = getattr(ge.vector, name)(inner, *arguments, keep_info="lives")
    assert set(envs.reset(seed=0)[1]) == {"lives", "_lives"}
    plain.reset(seed=0)
    observations, *_, info = envs.step([0] * 3)
    states, *_, plain_info = plain.step([0] * 3)
    assert observations in envs.observation_space
    assert set(info["final_info"]) == {"lives", "_lives"}
    assert "state" not in info

    single = getattr(ge, name)(make(), *arguments)
    for shown, state in zip(
        [*observations, *info["final_obs"]], [*states, *plain_info["final_obs"]], strict=True
    ):
        assert np.count_nonzero(shown != state) >= 15
        if name == "KSame":
            np.testing.assert_array_equal(shown, single.observation(state))


@every_disguise
def test_the_audit_finds_the_state_in_the_observations_only(name):
    inner = noise(shape=[2], dtype="float32", low=0, high=1, length=20)
    env = getattr(ge, name)(inner, *arguments_for(name, inner.observation_space))
    report = audit(env, steps=1000, seed=0, channels=["observations", "info", "spec"])
    assert list(report.leaks_by_channel) == ["observations"]
    assert "State probe" in report.leaks


@with_a_reference
def test_the_reference_is_in_no_spec_repr_or_bound(name):
    env = getattr(ge, name)(unbounded(), SECRET, STRENGTHS[name])
    texts = [env.spec.to_json(), *map(repr, (env, env.spec, env.transform, env.transform.reference_set))]
    assert DIGITS not in "".join(texts)
    assert np.isinf([env.observation_space.low, env.observation_space.high]).all()


def test_the_fingerprint_confirms_no_guess():
    assert ge.ReferenceSet(SECRET).fingerprint != ge.ReferenceSet(SECRET).fingerprint


@with_a_reference
@pytest.mark.parametrize(
    ("space", "reference", "message"),
    [
        (Box(0, 9, (3,)), SECRET, r"shape \(40, 2\)"),
        (Box(0, 9, (2,)), SECRET[0], r"shape \(2,\)"),
        (Box(0, 9, (2,)), [SECRET[0], SECRET[1, :1]], "differ in shape"),
        (Box(0, 9, (2,)), [{"speed": SECRET[0]}], "must be numbers"),
        (Box(0, 9, (2,)), [], "must be numbers"),
        (Box(0, 9, (2,)), str(SECRET), "names no file"),
        (Box(0, 9, (2,)), [*SECRET, [np.nan, 0]], "NaN or infinity"),
        (Box(0, 1, (2,)), SECRET, "mostly outside"),
        (Box(0, 9, (2,), np.uint8), SECRET, "whole numbers"),
    ],
)
def test_an_unfit_reference_is_refused_and_not_shown(name, space, reference, message):
    with pytest.raises(ValueError, match=message) as refusal:
        getattr(ge, name)(noise(space=space), reference, STRENGTHS[name])
    assert DIGITS not in str(refusal.value)


@with_a_reference
def test_a_reference_in_the_wrong_place_is_not_shown(name):
    with pytest.raises(ValueError, match="not a value of type ndarray") as refusal:
        getattr(ge, name)(unbounded(), STRENGTHS[name], SECRET)
    assert DIGITS not in str(refusal.value)


@with_a_reference
def test_an_observation_with_nan_is_refused(name):
    with pytest.raises(ValueError, match="got NaN"):
        getattr(ge, name)(unbounded(), SECRET, STRENGTHS[name]).observation(np.array([0, np.nan]))


def test_a_later_change_of_the_array_reaches_only_later_wrappers():
    reference = SECRET.copy()
    earlier = ge.Marginals(unbounded(), reference, share=1)
    reference *= -1
    later = ge.Marginals(unbounded(), reference, share=1)
    assert (earlier.reset()[0] > 7).all()
    assert (later.reset()[0] < -7).all()


def test_a_spec_rebuilds_only_where_the_reference_is_held(tmp_path):
    path = tmp_path / "plant.reference"
    env = ge.KSame(unbounded(), SECRET.copy(), k=3)
    env.transform.reference_set.save(path)
    text = env.spec.to_json()
    expected = env.reset(seed=0)[0]
    del env
    gc.collect()
    with pytest.raises(ge.WrongKeyError, match=r"ReferenceSet\.load"):
        gym.make(EnvSpec.from_json(text))
    from_path = ge.KSame(unbounded(), path, k=3)
    assert from_path.spec.to_json() == text
    np.testing.assert_array_equal(gym.make(EnvSpec.from_json(text)).reset(seed=0)[0], expected)


def test_a_stored_reference_opens():
    stored = ge.ReferenceSet.load(FIXTURES / "reference-v1.bin")
    np.testing.assert_array_equal(
        stored.secret_observations(), np.float32([[0, 1], [2, 3], [4, 5]]), strict=True
    )
    assert stored.fingerprint == "470478d8d07f0d64ea3f5dee978a39d3"
