"""Subclasses and threads."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toys import Noise

import gym_encrypt as ge

KEY = ge.Key(bytes(32))
THREADS = 4


@pytest.fixture
def in_threads():
    """Run a function of the thread's number in each thread, switching between them as often as possible."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(THREADS) as pool:
        yield lambda work: list(pool.map(work, range(THREADS)))
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("keep_shape", [False, True])
@pytest.mark.parametrize("cipher", [ge.DeterministicShuffle, ge.AESECB, ge.AESCBC])
def test_a_subclass_decides_what_is_encrypted(cipher, keep_shape):
    class Blind(cipher):
        def observation(self, observation):
            return super().observation(np.zeros_like(observation))

    env = Blind(Noise(), KEY, keep_shape)
    for observation, *_, info in env.reset(), env.step(0):
        assert observation in env.observation_space
        assert not env.decrypt(observation, info.get("iv")).any()


def test_a_subclass_of_tile_image_gets_the_present_view():
    class Compass(ge.TileImage):
        def observation(self, observation):
            return np.full_like(super().observation(observation), observation["direction"])

    env = Compass(ge.make_raw("MiniGrid-Empty-5x5-v0"))
    env.reset()
    assert [env.step(1)[0][0, 0] for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("size", [16, 1 << 18])
@pytest.mark.parametrize("cipher", [ge.DeterministicShuffle, ge.AESECB, ge.AESCBC])
def test_threads_encrypt_through_one_wrapper(cipher, size, in_threads):
    env = cipher(Noise(shape=[size]), KEY)

    def work(number):
        plain = np.full(size, number, np.uint8)
        return all(np.array_equal(env.decrypt(env.observation(plain)), plain) for _ in range(60))

    assert all(in_threads(work))


def test_threads_share_a_homomorphic_wrapper(backend, in_threads):
    env = ge.HomomorphicEncrypt(Noise(), ge.HEKey.generate(backend=backend))

    def work(number):
        plain = np.full((4, 4), number, np.uint8)
        return all(np.array_equal(env.decrypt(env.observation(plain)), plain) for _ in range(20))

    assert all(in_threads(work))


def test_each_thread_gets_the_iv_of_its_own_step(in_threads):
    everyone = threading.Barrier(THREADS, timeout=60)

    class Echo(Noise):
        def step(self, action):
            return np.full((4, 4), action, np.uint8), 0.0, False, False, {}

    class Waiting(ge.AESCBC):
        def observation(self, observation):
            ciphertext = super().observation(observation)
            everyone.wait()
            return ciphertext

    env = Waiting(Echo(), KEY, keep_shape=True)
    for number, (observation, *_, info) in enumerate(in_threads(env.step)):
        assert (env.decrypt(observation, info["iv"]) == number).all()


def test_threads_step_one_room(in_threads):
    everyone = threading.Barrier(THREADS, timeout=60)
    env = ge.TileImage(ge.make_raw("MiniGrid-Empty-5x5-v0", disable_env_checker=True))
    start = env.reset()[0]
    room = env.unwrapped
    step = room.step

    def step_together(action):
        everyone.wait()
        return step(action)

    room.step = step_together
    for observation, *_ in in_threads(lambda number: env.step(room.actions.done)):
        np.testing.assert_array_equal(observation, start)
    assert "gen_obs" not in vars(room)
