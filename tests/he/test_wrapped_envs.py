"""A policy takes the owner's key, and an env that is already encrypted."""

import contextlib
import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from remote.wire import recording
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from toys import Reach

import gym_encrypt as ge
from gym_encrypt import he, remote

BALANCE = he.PolynomialPolicy([[[0, 0, 0, 0], [0.1, 0.5, 10, 2]]])
KEY = ge.HEKey.generate(layers=(4, 2))


@pytest.fixture(params=["local", "remote"])
def actor_for(request):
    with contextlib.ExitStack() as stack:

        def make(policy, env, *features, **options):
            if request.param == "local":
                return he.LocalPolicy(policy, env, *features, **options)
            url = stack.enter_context(remote.PolicyServer(policy, port=0)).url
            return stack.enter_context(remote.RemotePolicy(url, env, *features, **options))

        yield make


@pytest.mark.parametrize("key", [KEY, ge.HEKey.generate()], ids=["for the layers", "for storage"])
def test_an_encrypted_env_is_played(actor_for, key):
    env = Monitor(ge.make("CartPole-v1", cipher="he", key=key, max_episode_steps=100))
    assert evaluate_policy(actor_for(BALANCE, env), env, 1)[0] == 100
    envs = ge.make_vec("CartPole-v1", 5, cipher="he", key=key)
    observations, _ = envs.reset(seed=0)
    actions, _ = actor_for(BALANCE, envs, key=key).predict(observations)
    assert actions.tolist() == BALANCE(ge.decrypt(envs, observations)).argmax(axis=1).tolist()


def test_the_envs_ciphertext_and_the_owners_key_are_what_is_sent(tmp_path):
    KEY.save(tmp_path / "key")
    env = ge.make("CartPole-v1", cipher="he", key=KEY)
    observation, _ = env.reset(seed=0)
    with remote.PolicyServer(BALANCE, port=0) as server, recording(server.url) as (url, up, _):
        with remote.RemotePolicy(url, env) as actor:
            assert actor.predict(observation, action_masks=[0, 1])[0] == 1
            with pytest.raises(ge.FormatError):
                actor.predict(np.float32([1, 2, 3, 4]))
        assert len(up) == 3 and observation.tobytes() in up[2]
        with remote.RemotePolicy(url, gym.make("CartPole-v1"), key=tmp_path / "key") as actor:
            assert actor.predict([0, 0, 1, 0])[0] == 1
        assert KEY.public().to_bytes() in up[4]


def test_a_key_that_does_not_fit_is_refused(actor_for):
    with pytest.raises(ValueError, match=r"layers=\(4, 2\)"):
        actor_for(BALANCE, gym.make("CartPole-v1"), key=ge.HEKey.generate())
    with pytest.raises(ge.WrongKeyError):
        actor_for(BALANCE, ge.make("CartPole-v1", cipher="he", key=ge.HEKey.generate()), key=KEY)


def test_an_encrypted_env_is_scaled_for_the_policy_or_refused(actor_for):
    def attempt(unit):
        env = ge.HomomorphicEncrypt(Reach((unit, 1), (300, 0)), ge.HEKey.generate(layers=(2, 1)))
        policy = he.PolynomialPolicy([[[1 / unit, 0]]], [[-300 / unit]], [unit, 1], None, [300, 0])
        action, _ = actor_for(policy, env).predict(env.reset()[0])
        return action[0] - env.unwrapped.state[0]

    assert abs(attempt(1)) < 1e-3
    with pytest.raises(ge.RangeError, match="without HomomorphicEncrypt"):
        attempt(1e-6)


def test_a_local_policy_is_copied_and_pickled():
    actor = he.LocalPolicy(BALANCE, gym.make("CartPole-v1"))
    for each in copy.deepcopy(actor), pickle.loads(pickle.dumps(actor)), actor:
        assert each.predict([[0, 0, 1, 0], [0, 0, -1, 0]])[0].tolist() == [1, 0]
