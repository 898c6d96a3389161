import contextlib
import struct
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from remote.wire import recording
from stable_baselines3 import DQN
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from toys import noise

import gym_encrypt as ge
from gym_encrypt import remote
from gym_encrypt.protocol import values

KEY = ge.Key(bytes(range(32)))
ROOM = "MiniGrid-Empty-Random-6x6-v0"


@contextlib.contextmanager
def offered(env, **options):
    with (
        ThreadPoolExecutor() as pool,
        remote.EnvServer(port=0) as server,
        recording(server.url) as (url, up, down),
    ):
        owner = pool.submit(remote.offer_env, url, env, **options)
        with server.accept(30) as accepted:
            yield accepted, owner, up, down


def test_dqn_learns_a_remote_ecb_room(run, tmp_path):
    KEY.save(tmp_path / "room.key")
    with remote.EnvServer(port=0) as server:
        owner = run(f"connect {server.url} {ROOM} --cipher ecb --key room.key --output bits --seed 0")
        env = Monitor(server.accept(60))
        check_env(env)
        settings = {
            "gamma": 0.9,
            "batch_size": 64,
            "target_update_interval": 100,
            "exploration_fraction": 0.5,
        }
        agent = DQN("MlpPolicy", env, 1e-3, 20_000, seed=0, **settings).learn(15_000)
        result = evaluate_policy(agent, env, 100)[0]
        print(f"Greedy return: {result:.3f}")
        assert result >= 0.9
        env.close()
        assert owner.result()["steps"] > 15_000


def test_only_what_reset_and_step_return_crosses():
    seeds = []

    class Watch(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    local = ge.AESCBC(Watch(noise()), KEY, keep_shape=True, keep_info=["lives"])
    with offered(local) as (env, owner, up, down):
        assert (env.observation_space, env.action_space) == (local.observation_space, local.action_space)
        assert env.spec is None and env.unwrapped is env and not env.has_wrapper_attr("last")
        with pytest.raises(NotImplementedError):
            env.render()
        with pytest.raises(gym.error.ResetNeeded):
            env.step(0)
        with pytest.raises(ValueError, match="options"):
            env.reset(options={"low": 0})
        plain = []
        for _ in range(3):
            env.reset(seed=123456789)
            observation, reward, terminated, _, info = env.step(1)
            plain.append(local.unwrapped.last.tobytes())
            assert local.decrypt(observation, info["iv"]).tobytes() == plain[-1]
            assert (reward, terminated, set(info)) == (1, False, {"iv", "lives"})
        with pytest.raises(ValueError, match="not in Discrete"):
            env.step(2)
    assert owner.result(30) == 3 and len({*seeds, 123456789}) == 4
    hidden = [*plain, KEY.secret_bytes(), b"123456789"]
    hidden += [form for seed in seeds for form in (str(seed).encode(), struct.pack("<q", seed))]
    assert not any(part in b"".join(up + down) for part in hidden)


def test_an_env_without_a_cipher_needs_consent():
    with remote.EnvServer(port=0) as server, pytest.raises(ValueError, match="allow_plaintext"):
        remote.offer_env(server.url, ge.make(ROOM, cipher="none"))
    with offered(gym.make("Pendulum-v1"), allow_plaintext=True) as (env, *_):
        env.reset()
        assert env.step([0.5])[0] in env.observation_space


def test_an_error_in_the_env_tells_the_provider_no_state():
    class Failing(gym.Wrapper):
        def step(self, action):
            raise RuntimeError("position 3, 4")

    with offered(ge.AESECB(Failing(noise()), KEY)) as (env, owner, up, _):
        env.reset()
        with pytest.raises(ge.ProtocolError, match="env failed"):
            env.step(0)
        with pytest.raises(ConnectionError, match="closed"):
            env.reset()
    assert "position" in str(owner.exception(30)) and b"position" not in b"".join(up)


def test_a_killed_owner_is_an_error(run, tmp_path):
    KEY.save(tmp_path / "room.key")
    with remote.EnvServer(port=0) as server:
        owner = run(f"connect {server.url} {ROOM} --cipher cbc --key room.key")
        env = server.accept(60)
        owner.stop()
        with pytest.raises(ConnectionError, match="left"):
            env.reset()


SPACES = [
    spaces.Box(-1, 2, (2, 3)),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 5]),
    spaces.MultiBinary(4),
]


@pytest.mark.parametrize("space", SPACES)
def test_spaces_cross_whole(space):
    assert values.space_from_bytes(values.space_to_bytes(space)) == space


@given(data=st.data(), space=st.sampled_from(SPACES))
def test_a_mutated_space_is_read_or_refused(data, space):
    mutant = bytearray(values.space_to_bytes(space))
    mutant[data.draw(st.integers(12, len(mutant) - 1))] = data.draw(st.sampled_from(b'019-e.["{\xff'))
    with contextlib.suppress(ge.FormatError):
        assert np.prod(values.space_from_bytes(bytes(mutant)).shape) <= 6
