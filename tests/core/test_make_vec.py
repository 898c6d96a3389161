"""A vector env of ``make_vec`` is the same thing at any number of envs."""

import copy

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from toys import Noise

import gym_encrypt as ge

KEY = ge.Key(bytes(32))
KINDS = {"sync": SyncVectorEnv, "async": AsyncVectorEnv}


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("mode", KINDS)
def test_it_offers_all_that_gymnasiums_does(mode, count):
    envs = ge.make_vec("CartPole-v1", count, cipher="cbc", key=KEY, vectorization_mode=mode)
    assert isinstance(envs, KINDS[mode])
    assert envs.autoreset_mode is AutoresetMode.NEXT_STEP
    assert envs.get_attr("observation_space") == (envs.single_observation_space,) * count
    assert envs.get_attr("fingerprint") == (KEY.fingerprint,) * count
    assert envs.spec is None

    envs.reset(seed=0)
    envs.set_attr("force_mag", [100.0 * index for index in range(count)])
    velocities = ge.recover(envs, envs.step([1] * count)[0])[:, 1]
    np.testing.assert_allclose(velocities, 1.95 * np.arange(count), atol=0.1)
    envs.close()


@pytest.mark.parametrize("count", [1, 4])
def test_its_single_envs_give_ciphertext_too(count):
    envs = ge.make_vec("CartPole-v1", count, cipher="cbc", key=KEY)
    for observation, _ in envs.call("reset"):
        assert observation in envs.single_observation_space
    assert envs.env_fns[0]().unwrapped is not envs.envs[0].unwrapped


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("mode", KINDS)
def test_every_row_decrypts_after_masked_resets(mode, count):
    envs = ge.make_vec(
        Noise,
        count,
        cipher="cbc",
        key=KEY,
        keep_shape=True,
        vectorization_mode=mode,
        vector_kwargs={"autoreset_mode": AutoresetMode.DISABLED},
    )
    envs.reset(seed=0)
    envs.step([0] * count)
    for index in range(2):
        observations, info = envs.reset(options={"reset_mask": np.arange(count) == index})
        np.testing.assert_array_equal(ge.recover(envs, observations, info["iv"]), envs.get_attr("last"))
        assert info["_iv"].all()
    envs.close()


@pytest.mark.parametrize("mode", KINDS)
def test_a_final_observation_decrypts_with_the_iv_in_final_info(mode):
    envs = ge.make_vec(
        Noise,
        2,
        cipher="cbc",
        key=KEY,
        keep_shape=True,
        vectorization_mode=mode,
        vector_kwargs={"autoreset_mode": AutoresetMode.SAME_STEP},
    )
    envs.reset(seed=0)
    envs.set_attr("length", [5, 1])
    info = envs.step([0, 0])[4]
    reference = Noise()
    reference.reset(seed=1)
    final = ge.recover(envs, info["final_obs"][1], info["final_info"]["iv"][1])
    np.testing.assert_array_equal(final, reference.step(0)[0])
    assert info["final_info"]["_iv"].tolist() == [False, True]
    envs.close()


def test_four_envs_are_encrypted_in_one_call(monkeypatch):
    envs = ge.make_vec("CartPole-v1", 4, cipher="ecb", key=KEY)
    expected = np.stack([env.reset(seed=seed)[0] for seed, env in enumerate(envs.envs)])
    monkeypatch.setattr(ge.AESECB, "observation", None)
    np.testing.assert_array_equal(envs.reset(seed=0)[0], expected)


def test_a_copy_steps_its_own_envs():
    envs = ge.make_vec(Noise, 4, cipher="ecb", key=KEY)
    envs.reset(seed=0)
    twin = copy.deepcopy(envs)
    twin.step([0] * 4)
    assert envs.get_attr("steps") == (0,) * 4
    assert twin.get_attr("steps") == (1,) * 4


def test_each_env_is_closed_once():
    closed = []

    class Closing(Noise):
        def close(self):
            closed.append(self)

    ge.make_vec(Closing, 4, cipher="ecb", key=KEY).close()
    assert len(closed) == len(set(closed)) == 4
