"""Envs as owners have them: in a module, from a function, or as one object."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from minigrid.core.world_object import Key
from minigrid.envs import EmptyEnv
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3.common.monitor import Monitor
from toys import Noise

import gym_encrypt as ge

KEY = ge.Key(bytes(32))
ROOM = "MiniGrid-Empty-5x5-v0"
MODULE = """
import gymnasium as gym
from toys import Noise

def make(length=5):
    return Noise(length=length)

def Both():
    return Noise(length=1)

def Pendulum():
    return Noise(length=3)

def nothing():
    return None

class Tank(Noise):
    pass

number = 3
gym.register("Both", Noise, kwargs={"length": 2})
gym.register("Tank-v0", Tank, max_episode_steps=4)
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "owned.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("owned", None)
    gym.registry.pop("Both", None)
    gym.registry.pop("Tank-v0", None)


def test_a_factory_gets_the_keywords(module):
    assert ge.make_raw("owned:make", length=9).length == 9
    assert ge.make(env_id=Noise, cipher="cbc", key=KEY, length=8).unwrapped.length == 8
    assert ge.make_vec("owned:make", 4, cipher="cbc", key=KEY, length=7).get_attr("length") == (7,) * 4


@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_a_registered_id_wins_over_an_attribute(module):
    assert ge.make_raw("owned:Both").unwrapped.length == 2
    assert ge.make_raw("owned:Tank").spec.max_episode_steps == 4


def test_an_attribute_wins_over_the_unversioned_name_of_another_packages_env(module):
    assert ge.make_raw("owned:Pendulum").length == 3


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("absent_module:make", ModuleNotFoundError, "'absent_module'.*Install"),
        ("owned:absent", ValueError, "neither a registered id nor an attribute"),
        ("owned:number", ValueError, "int, which cannot be called"),
        ("owned:nothing", ValueError, "NoneType, which is no gymnasium.Env"),
        ("./owned.py:make", ValueError, "module's name"),
        ("Absent/Plant-v0", gym.error.NamespaceNotFound, "MODULE:Absent/Plant-v0"),
        (3, TypeError, "int, which is not a single env"),
    ],
)
def test_what_names_no_env_is_refused(module, source, error, message):
    with pytest.raises(error, match=message):
        ge.make_raw(source)


def test_an_instance_is_used_as_it_is_and_takes_no_keywords():
    plant = Noise()
    assert ge.make(plant, cipher="cbc", key=KEY).unwrapped is plant
    assert ge.make_vec(plant, cipher="cbc", key=KEY).envs[0].unwrapped is plant
    with pytest.raises(ValueError, match="keywords length"):
        ge.make(plant, cipher="none", length=3)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_env_refuses_to_share_an_env(mode):
    plant = Noise()
    with pytest.raises(ValueError, match="instance"):
        ge.make_vec(plant, 2, cipher="none", vectorization_mode=mode)
    with pytest.raises(ValueError, match="same env twice"):
        ge.make_vec(lambda: gym.Wrapper(plant), 2, cipher="none", vectorization_mode=mode)


class Negated(gym.Wrapper):
    """It changes observations, but neither their space nor by being an ObservationWrapper."""

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return -observation, info


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: ImgObsWrapper(ge.make_raw(ROOM)),
        lambda: ge.Crop(ge.TileImage(ge.make_raw(ROOM))),
        lambda: Negated(gym.make("LunarLander-v3")),
        lambda: gym.wrappers.FrameStackObservation(gym.make("LunarLander-v3"), 2),
    ],
)
def test_an_observation_that_the_owner_changed_is_encrypted_whole(make_env):
    expected = make_env().reset(seed=0)[0]
    env = ge.make(make_env(), cipher="cbc", key=KEY)
    np.testing.assert_array_equal(ge.recover(env, env.reset(seed=0)[0]), expected)
    envs = ge.make_vec(make_env, 4, cipher="cbc", key=KEY)
    np.testing.assert_array_equal(ge.recover(envs, envs.reset(seed=0)[0])[0], expected)


@pytest.mark.parametrize("env_id", [ROOM, "LunarLander-v3"])
def test_wrappers_of_rewards_keep_the_published_preprocessing(env_id):
    wrapped = gym.wrappers.TransformReward(Monitor(ge.make_raw(env_id)), lambda reward: 42)
    env = ge.make(wrapped, cipher="ecb", key=KEY)
    reference = ge.make(env_id, cipher="ecb", key=KEY)
    np.testing.assert_array_equal(env.reset(seed=0)[0], reference.reset(seed=0)[0])
    assert env.step(0)[1] == 42


def test_the_owners_actions_stay():
    turns = gym.wrappers.TransformAction(ge.make_raw(ROOM), int, gym.spaces.Discrete(2))
    assert ge.make(turns, cipher="none").action_space.n == 2


def test_a_room_with_things_in_it_is_not_taken_for_an_empty_one():
    class Furnished(EmptyEnv):
        def _gen_grid(self, width, height):
            super()._gen_grid(width, height)
            self.put_obj(Key(), 2, 1)

    assert ge.make(Furnished, cipher="none").action_space.n == 7
