"""MiniGrid beyond the empty rooms: the mission, what the agent carries, and what 0.1.0 stored."""

import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from minigrid.core import world_object as objects
from minigrid.core.constants import COLOR_NAMES
from toys import FIXTURES

import gym_encrypt as ge

KEY = ge.Key(bytes(range(32)))
FETCH = "MiniGrid-Fetch-5x5-N2-v0"
STORED = json.loads((FIXTURES / "specs-0.1.0.json").read_text())


def plaintext(env):
    observation, *_, info = env.step(env.unwrapped.actions.done)
    return ge.decrypt(env, observation, info.get("iv")).tobytes()


@pytest.mark.parametrize(
    ("cipher", "keep_shape"), [*itertools.product(["shuffle", "ecb", "cbc"], [False, True]), ("he", False)]
)
def test_one_room_looks_different_under_each_mission_and_load(cipher, keep_shape):
    key = ge.HEKey.generate() if cipher == "he" else KEY
    env = ge.make("MiniGrid-DoorKey-5x5-v0", cipher=cipher, key=key, keep_shape=keep_shape)
    env.reset(seed=0)
    room = env.unwrapped
    missions = [f"get a {colour} {thing}" for colour in COLOR_NAMES for thing in ("key", "ball")]
    loads = [None, objects.Key("red"), objects.Key("blue"), objects.Ball("red"), objects.Box("red")]
    seen = set()
    for room.mission, room.carrying in itertools.product(missions, loads):
        seen.add(plaintext(env))
    assert len(seen) == len(missions) * len(loads)


def test_missions_in_other_words_or_of_any_length_differ():
    env = ge.make("MiniGrid-DoorKey-5x5-v0", cipher="ecb", key=KEY, max_steps=10_000)
    env.reset(seed=0)
    missions = [f"visit shelf {number}" for number in range(600)]
    missions += [colour + " then go" * 50 for colour in COLOR_NAMES]
    missions += ["", "go, go", "go , go", "go  go", "Go go", "go go"]
    seen = set()
    for env.unwrapped.mission in missions:
        seen.add(plaintext(env))
    assert len(seen) == len(missions)


@pytest.mark.parametrize(
    "env_id", [FETCH, "MiniGrid-LockedRoom-v0", "BabyAI-MoveTwoAcrossS5N2-v0", "BabyAI-MiniBossLevel-v0"]
)
def test_the_stock_missions_take_a_byte_per_word_and_no_digest(env_id):
    env = ge.TaskImage(ge.make_raw(env_id))
    room = env.unwrapped
    for seed in range(15):
        footer = env.reset(seed=seed)[0][room.height :].ravel()
        assert np.count_nonzero(footer) == len(room.mission.split()) + room.mission.count(",")
        assert not footer[-4:].any()


def test_the_bytes_that_trained_agents_depend_on():
    env = ge.TaskImage(ge.make_raw(FETCH), words=5)
    env.reset(seed=0)
    env.unwrapped.mission = "get a green key"
    assert env.observation(None)[5:].tolist() == [[0, 0, 40, 115, 159], [184, 0, 0, 0, 0]]


@pytest.mark.parametrize("count", [1, 4])
def test_a_vector_env_shows_the_mission(count):
    envs = ge.make_vec(FETCH, count, cipher="cbc", key=KEY)
    before = ge.decrypt(envs, envs.reset(seed=0)[0])
    envs.set_attr("mission", "go to the goal")
    after = ge.decrypt(envs, envs.step([6] * count)[0])
    assert (before != after).any(axis=(1, 2)).all()
    assert after[0].size == 80


def play(env):
    steps = [env.reset(seed=0)] + [env.step(action) for action in (1, 2, 0)]
    return [ge.decrypt(env, step[0], step[-1].get("iv")).tobytes().hex() for step in steps]


@pytest.mark.parametrize("stored", STORED)
def test_a_spec_of_the_first_release_gives_the_same_observations(stored):
    assert play(gym.make(EnvSpec.from_json(stored["spec"]))) == stored["plaintexts"]


@pytest.mark.parametrize("stored", [stored for stored in STORED if "TileImage" in stored["spec"]])
def test_make_over_tile_image_gives_the_observations_of_the_first_release(stored):
    tiles = ge.TileImage(ge.make_raw(json.loads(stored["spec"])["id"]))
    assert play(ge.make(tiles, key=KEY, output="bytes", **stored["options"])) == stored["plaintexts"]
