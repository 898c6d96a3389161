import itertools

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from minigrid.core import world_object as objects
from minigrid.core.constants import COLOR_NAMES
from minigrid.wrappers import ImgObsWrapper, RGBImgObsWrapper
from toys import TAXI, noise

import gym_encrypt as ge

KEY = ge.Key(bytes(32))
ROOMS = {5: (34, (4, 4), 16), 6: (62, (4, 4), 32), 8: (142, (6, 8), 48), 16: (782, (14, 16), 208)}


def name(size):
    return f"MiniGrid-Empty-{size}x{size}-v0"


def every_observation(env):
    """Take each action from each state that is not on the goal."""
    room, inside = env.unwrapped, range(1, env.unwrapped.width - 1)
    env.reset()
    for x, y, direction, action in itertools.product(inside, inside, range(4), range(3)):
        if room.grid.get(x, y) is None:
            room.agent_pos, room.agent_dir = (x, y), direction
            yield env.step(action)[0].tobytes()


@pytest.mark.parametrize("size", ROOMS)
@pytest.mark.parametrize("cipher", ["none", "shuffle", "ecb"])
def test_the_published_counts_and_sizes(size, cipher):
    states, walled, padded = ROOMS[size]
    for padding, length in ("wall", np.prod(walled)), ("pkcs7", padded):
        env = ge.make(name(size), cipher=cipher, key=KEY, padding=padding)
        assert env.observation_space.shape == (length,) and env.action_space.n == 3
        assert len(set(every_observation(env))) == states
    assert ge.make(name(size), cipher=cipher, key=KEY, keep_shape=True).observation_space.shape == walled


@pytest.mark.parametrize("size", ROOMS)
def test_lookup_gives_the_bytes_of_the_literal_chain(size):
    frames = ImgObsWrapper(RGBImgObsWrapper(ge.make_raw(name(size), highlight=False)))
    literal = ge.AESECB(ge.WallPad(ge.Crop(ge.DirectionEncode(ge.Grayscale(ge.Downsample(frames))))), KEY)
    fast = ge.make(name(size), cipher="ecb", key=KEY, output="bytes")
    assert list(every_observation(fast)) == list(every_observation(literal))


def test_distinct_tiles_stay_distinct():
    env = ge.make("MiniGrid-DoorKey-8x8-v0", cipher="none", output="bytes")
    env.reset(seed=0)
    room, tiles = env.unwrapped, [None, objects.Goal(), objects.Lava()]
    for colour in COLOR_NAMES:
        tiles += [
            kind(colour) for kind in (objects.Wall, objects.Floor, objects.Key, objects.Ball, objects.Box)
        ]
        tiles += [objects.Door(colour, *state) for state in ((True, False), (False, False), (False, True))]
    seen, room.agent_pos = set(), (1, 1)
    for tile in tiles:
        room.grid.set(6, 1, tile)
        seen.add(env.step(room.actions.done)[0][8 + 6])
    for direction in range(4):
        room.agent_dir = direction
        seen.add(env.step(room.actions.done)[0][8 + 1])
    assert len(seen) == len(tiles) + 4 and env.action_space.n == 7


def test_a_door_that_opens_in_place_is_seen():
    env = ge.TileImage(ge.make_raw(name(5)))
    env.reset()
    env.unwrapped.grid.set(2, 1, objects.Door("red"))
    actions = env.unwrapped.actions
    assert env.step(actions.done)[0][1, 2] != env.step(actions.toggle)[0][1, 2]


def test_skipping_the_partial_view_leaves_the_inner_env_as_it_was():
    env, reference = ge.make(name(8), cipher="none"), ge.make_raw(name(8))
    for each in env, reference:
        each.reset()
        each.step(1)
    assert data_equivalence(env.unwrapped.gen_obs(), reference.unwrapped.gen_obs())


def test_random_starts():
    env = ge.make(name(8), cipher="none", random_start=True)
    assert len({env.reset(seed=seed)[0].tobytes() for seed in range(30)}) > 20


def test_lunar_lander_is_binned_and_padded():
    x = ge.make_raw("LunarLander-v3").reset(seed=0)[0].astype(float)
    env = ge.make("LunarLander-v3", cipher="ecb", key=KEY)
    low, high = np.array([-1.5, 0, -5, -5, -6, -5]), np.array([1.5, 1.5, 5, 5, 6, 5])
    expected = [*np.floor((x[:6] - low) / (high - low) * 256), 0, 0, *[8] * 8]
    assert ge.decrypt(env, env.reset(seed=0)[0]).tolist() == expected


@pytest.mark.parametrize("cipher", ["shuffle", "ecb", "cbc"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", TAXI, "LunarLander-v3", name(5)])
def test_other_observations_lose_nothing(env_id, cipher):
    env = ge.make(env_id, cipher=cipher, key=KEY, preprocess=False)
    np.testing.assert_equal(ge.recover(env, env.reset(seed=1)[0]), ge.make_raw(env_id).reset(seed=1)[0])


def test_none_and_he_take_the_features_themselves():
    x = ge.make_raw("LunarLander-v3").reset(seed=0)[0]
    np.testing.assert_array_equal(
        ge.make("LunarLander-v3", cipher="none", preprocess=False).reset(seed=0)[0], x
    )
    key = ge.HEKey.generate()
    env = ge.make("LunarLander-v3", cipher="he", key=key)
    np.testing.assert_allclose(key.decrypt(env.reset(seed=0)[0]), x, atol=1e-6)


def test_a_picture_keeps_its_shape():
    env = ge.make(noise(shape=[210, 160, 3]).spec, cipher="cbc", key=KEY, keep_shape=True)
    observation, info = env.reset()
    assert observation.shape == (210, 160, 3)
    np.testing.assert_array_equal(ge.recover(env, observation, info["iv"]), env.unwrapped.last)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, TypeError),
        ({"cipher": "aes"}, ValueError),
        ({"cipher": "he", "key": KEY}, TypeError),
        ({"cipher": "none", "output": "text"}, ValueError),
        ({"cipher": "none", "random_start": True}, ValueError),
    ],
)
def test_wrong_options(options, error):
    for make in ge.make, ge.make_vec:
        with pytest.raises(error):
            make("CartPole-v1", **options)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("keep_shape", [False, True])
@pytest.mark.parametrize("cipher", ["shuffle", "ecb", "cbc"])
def test_make_vec_matches_single_envs_in_every_autoreset_mode(cipher, keep_shape, mode):
    options = {"cipher": cipher, "key": KEY, "keep_shape": keep_shape, "random_start": True, "max_steps": 7}
    batched = ge.make_vec(name(5), 5, vector_kwargs={"autoreset_mode": mode}, **options)
    singles = SyncVectorEnv([lambda: ge.make(name(5), **options)] * 5, autoreset_mode=mode)
    assert batched.observation_space == singles.observation_space

    def story(envs):
        envs.reset(seed=0)
        for actions in np.random.default_rng(0).integers(3, size=(30, 5)):
            observations, _, terminated, truncated, info = envs.step(actions)
            yield sorted(info), ge.decrypt(envs, observations, info.get("iv")).tolist()
            for index in np.flatnonzero(info.get("_final_obs", [])):
                iv = info["final_info"].get("iv", [None] * 5)[index]
                yield ge.decrypt(envs, info["final_obs"][index], iv).tolist()
            if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
                observations, info = envs.reset(options={"reset_mask": terminated | truncated})
                ended = terminated | truncated
                yield ge.decrypt(envs, observations, info.get("iv"))[ended].tolist()

    assert list(story(batched)) == list(story(singles))


@pytest.mark.parametrize("cipher", ["ecb", "he"])
def test_make_vec_in_spawned_workers_uses_one_key(cipher):
    key = ge.HEKey.generate() if cipher == "he" else KEY
    envs = ge.make_vec(
        name(5), 4, cipher=cipher, key=key, vectorization_mode="async", vector_kwargs={"context": "spawn"}
    )
    single = ge.make(name(5), cipher=cipher, key=key)
    for row in envs.reset()[0]:
        np.testing.assert_array_equal(ge.decrypt(single, row), ge.decrypt(single, single.reset()[0]))
    envs.close()
