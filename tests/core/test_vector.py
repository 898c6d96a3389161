import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import noise

import gym_encrypt as ge

KEY = ge.Key(bytes(16))


def picture():
    return noise(shape=[20, 12, 3], length=2)


def batch(make=picture):
    return SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, ()) for name in ("Grayscale", "Crop", "WallPad", "PKCS7Pad", "Flatten", "ToFloat")),
        ("Downsample", (4,)),
        ("Downsample", (3,)),
        ("Discretize", (7,)),
        ("ToFloat", (True,)),
        ("DeterministicShuffle", (KEY,)),
        ("AESECB", (KEY, True)),
    ],
)
def test_equals_its_single_twin(name, arguments):
    ours = getattr(ge.vector, name)(batch(), *arguments)
    theirs = batch(lambda: getattr(ge, name)(picture(), *arguments))
    assert ours.observation_space == theirs.observation_space
    assert ours.single_observation_space == theirs.single_observation_space
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0], strict=True)
    for _ in range(2):
        got, expected = ours.step([0] * 3), theirs.step([0] * 3)
        np.testing.assert_array_equal(got[0], expected[0], strict=True)
    np.testing.assert_array_equal(
        np.stack(got[4]["final_obs"]), np.stack(expected[4]["final_obs"]), strict=True
    )


@pytest.mark.parametrize("name", ["AESCBC", "HomomorphicEncrypt"])
def test_randomised_ciphers_hide_info_and_final_observations(name):
    key = KEY if name == "AESCBC" else ge.HEKey.generate()
    inner = batch(lambda: gym.wrappers.RecordEpisodeStatistics(picture()))
    envs, plain = getattr(ge.vector, name)(inner, key, keep_info=["lives"]), batch()
    for each in envs, plain:
        each.reset(seed=0)
        each.step([0] * 3)
    (observations, *_, info), expected = envs.step([0] * 3), plain.step([0] * 3)
    np.testing.assert_array_equal(envs.decrypt(observations), expected[0])
    np.testing.assert_array_equal(
        envs.decrypt(np.stack(info["final_obs"])), np.stack(expected[4]["final_obs"])
    )
    assert {name.lstrip("_") for name in info} == {"lives", "final_obs", "final_info"}
    assert {name.lstrip("_") for name in info["final_info"]} == {"lives", "episode"}


def test_equal_observations_in_one_batch_get_their_own_ivs():
    envs = ge.vector.AESCBC(gym.make_vec("CartPole-v1", 64), KEY)
    assert len(np.unique(envs.observations(np.zeros((64, 4), np.float32)).reshape(-1, 16), axis=0)) == 128
    assert envs.spec.nondeterministic


def test_a_single_env_is_refused():
    with pytest.raises(TypeError, match="single env"):
        ge.vector.Crop(picture())


class DenseFinals(gym.vector.VectorEnv):
    """Like ALE's vector env: final_obs is a whole batch with no mask, and only ended rows mean anything."""

    def __init__(self, ended):
        self.ended = np.array(ended)
        self.num_envs = len(ended)
        self.single_observation_space = gym.spaces.Box(0, 255, (4, 4), np.uint8)
        self.finals = np.random.default_rng(0).integers(256, size=(self.num_envs, 4, 4), dtype=np.uint8)

    def step(self, actions):
        terminated = self.ended & (np.arange(len(self.ended)) == 0)
        truncated = self.ended & ~terminated
        return 0 * self.finals, np.zeros(self.num_envs), terminated, truncated, {"final_obs": self.finals}


@pytest.mark.parametrize("ended", [[True], [False, False], [True, False, False, True, False]])
@pytest.mark.parametrize("keep_shape", [False, True])
def test_dense_final_observations_stay_dense_and_are_marked(ended, keep_shape):
    inner = DenseFinals(ended)
    envs = ge.vector.ToFloat(ge.vector.AESCBC(ge.vector.WallPad(inner), KEY, keep_shape))
    observations, *_, info = envs.step(None)
    assert info["_final_obs"].tolist() == info["_final_info"].tolist() == ended
    assert info["final_obs"].shape == observations.shape
    assert not info["final_obs"][~inner.ended].any()
    plain = ge.decrypt(envs, info["final_obs"], info["final_info"].get("iv"))
    np.testing.assert_array_equal(plain[ended], inner.finals[ended])


def test_a_step_may_give_only_some_of_the_envs():
    inner = DenseFinals([True, False])
    inner.observation_space = gym.vector.utils.batch_space(inner.single_observation_space, 2)
    inner.num_envs = 8
    envs = ge.vector.AESECB(inner, KEY)
    observations, *_, info = envs.step(None)
    assert observations.shape == info["final_obs"].shape == envs.observation_space.shape == (2, 16)


@pytest.mark.parametrize(
    ("name", "arguments"), [("ToFloat", ()), ("AESECB", (KEY,)), ("AESCBC", (KEY, True))]
)
def test_a_subclass_sees_every_observation(name, arguments):
    base = getattr(ge.vector, name)

    class Blind(base):
        def observations(self, observations):
            return super().observations(np.zeros_like(observations))

    def is_blank(observation, info):
        if name != "ToFloat":
            observation = envs.decrypt(observation, info.get("iv"))
        return not observation.any()

    envs = Blind(batch(), *arguments)
    assert is_blank(*envs.reset(seed=0))
    envs.step([0] * 3)
    observations, *_, info = envs.step([0] * 3)
    assert is_blank(observations, info)
    assert is_blank(np.stack(info["final_obs"]), info["final_info"])


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_the_spec_does_not_rebuild_in_the_clear(mode, count):
    envs = ge.vector.ToFloat(ge.vector.AESECB(gym.make_vec("CartPole-v1", count, mode), KEY))
    assert envs.spec.id == "CartPole-v1"
    for spec in envs.spec, EnvSpec.from_json(envs.spec.to_json()):
        for rebuild in gym.make_vec, gym.make:
            with pytest.raises(ValueError, match="rebuild in the clear"):
                rebuild(spec)
