import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import SPACES, Choices, Reach, Signs, example

import gym_encrypt as ge
from gym_encrypt import he, remote

FAST = {"rounds": 2, "steps": 1500, "updates": 400, "episodes": 20, "seed": 0}
TINY = {"rounds": 1, "steps": 500, "updates": 300, "episodes": 10, "seed": 0}


def test_distils_a_callable():
    env = gym.make("CartPole-v1")
    policy = he.distill(lambda x: int(x @ [0.1, 0.5, 10, 2] > 0), env, (8, 8), **FAST)
    report = policy.report
    assert report.teacher_return == 500 and report.student_return >= 475
    assert report.score_range[0] < 0 < report.score_range[1] and 0.8 < report.equal_actions < 1
    x = np.random.default_rng(0).normal(policy.input_offset, policy.input_scale, (100, 4))
    assert (he.LocalPolicy(policy, env).predict(x)[0] == policy(x).argmax(axis=1)).all()
    key = ge.HEKey.generate(layers=policy.layers)
    scores = key.decrypt(he.EncryptedPolicy(policy, key.public())(key.encrypt_batch(x)))
    np.testing.assert_allclose(scores, policy(x), atol=0.01 * abs(policy(x)).max())


def test_distils_a_model_with_box_actions():
    teacher = PPO("MlpPolicy", Signs(True), n_steps=256, learning_rate=3e-3, gamma=0.1, seed=0).learn(4096)
    report = he.distill(teacher, Signs(True), (), **FAST).report
    assert report.student_return >= 0.95 * report.teacher_return > 7


@pytest.mark.parametrize("hidden", [(), (4,)])
@pytest.mark.parametrize(
    "env",
    [
        Reach((0.1, 5), (300, 101_325), 15, 30),
        Reach((1e-9, 1e9), (0, 0), 1e6, 1e6 + 1),
        Reach((1e9, 0), (0, 7e4), 0, 1e-6),
    ],
)
def test_a_plant_in_any_units_is_distilled_alike_and_served(env, hidden, tmp_path):
    plain = he.distill(Reach().expert, Reach(), hidden, **TINY)
    policy = he.distill(env.expert, env, hidden, **TINY)
    assert policy.report.student_return > 9.5
    if env.units.all():
        assert policy.report.student_return == pytest.approx(plain.report.student_return, abs=0.01)
    policy.save(tmp_path / "policy")
    x = env.origins + env.units * np.linspace([-0.9, 1], [0.9, -1], 5)
    with (
        remote.PolicyServer(he.PolynomialPolicy.load(tmp_path / "policy"), port=0) as server,
        remote.RemotePolicy(server.url, env) as actor,
    ):
        np.testing.assert_allclose(env.position(actor.predict(x)[0]), env.position(policy(x)), atol=1e-3)
        with pytest.raises(ge.RangeError, match=r"Feature 0 .* units"):
            actor.predict(env.origins + 1000 * env.units)
        with pytest.raises(ge.ProtocolError, match="action space"):
            remote.RemotePolicy(server.url, Reach())


@pytest.mark.parametrize("masks", [None, "info"])
@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_dict_observations_and_every_kind_of_choice(space, masks):
    env = Choices(space, masks)
    report = he.distill(env.expert, env, (), **TINY).report
    assert report.teacher_return == 10 and report.student_return > 9.5 and report.equal_actions > 0.9


def test_a_teacher_gets_the_masks_if_it_takes_them():
    env = Choices(SPACES[0], "method")
    report = he.distill(lambda _, action_masks: action_masks.argmax() - 1, env, (), **TINY).report
    assert report.equal_actions == 1


@pytest.mark.parametrize(
    ("env", "network"),
    [
        (gym.make("FrozenLake-v1"), "MlpPolicy"),
        (Choices(gym.spaces.MultiDiscrete([2, 3])), "MultiInputPolicy"),
    ],
)
def test_a_model_with_discrete_or_dict_observations(env, network):
    teacher = PPO(network, env, policy_kwargs={"net_arch": []}, seed=0)
    policy = he.distill(teacher, env, (), **{**TINY, "rounds": 2})
    assert policy.report.equal_actions > 0.9
    observation, _ = env.reset(seed=1)
    action, _ = he.LocalPolicy(policy, env).predict(observation)
    assert np.array_equal(action, teacher.predict(observation, deterministic=True)[0])


def test_a_teacher_under_vec_normalize_gets_normalised_input(tmp_path):
    def shifted():
        return TransformObservation(
            Signs(True), lambda x: x + np.float32([100, 0]), Box(-np.inf, np.inf, (2,))
        )

    envs = VecNormalize(DummyVecEnv([shifted]), training=False)
    teacher = PPO("MlpPolicy", envs, n_steps=64, policy_kwargs={"net_arch": []}).learn(1)
    envs.obs_rms.mean = np.array([100.0, 0])
    with torch.no_grad():
        teacher.policy.action_net.weight[:] = torch.tensor([[1 / 6, -1 / 6]])
        teacher.policy.action_net.bias[:] = 0
    report = he.distill(teacher, shifted(), (), **TINY).report
    assert report.teacher_return > 9.99 and report.student_return > 9.9
    teacher.save(tmp_path / "model")
    with pytest.raises(ValueError, match="VecNormalize"):
        he.distill(PPO.load(tmp_path / "model"), shifted())
    assert he.distill(PPO.load(tmp_path / "model"), envs, (), **TINY).report.teacher_return > 9.99


class Counter:
    """A recurrent teacher: it takes action 2 from the sixth step on."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        count = 0 if state is None or episode_start[0] else state + 1
        return np.array([1 + (count >= 5)]), count


def test_a_recurrent_teacher_gets_its_state():
    class Late(Signs):
        def step(self, action):
            reward = float((action == 2) == (self.steps >= 5))
            observation, _, *rest = super().step(action)
            return observation, reward, *rest

    report = he.distill(Counter(), Late(), (), **TINY).report
    assert report.teacher_return == 10 and report.equal_actions < 0.8


@pytest.mark.parametrize(
    ("teacher", "space", "message"),
    [
        (lambda x: x, Discrete(2), "not scores"),
        (lambda x: 0.5, Discrete(2), "not scores"),
        (lambda x: [np.nan], Box(-1, 1, (1,)), "finite"),
    ],
)
def test_a_teacher_that_gives_no_action_is_refused(teacher, space, message):
    with pytest.raises(ValueError, match=message):
        he.distill(teacher, Signs(isinstance(space, Box)), **TINY)


def test_a_reading_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match=r"Feature 1 .* NaN or infinite"):
        he.distill(lambda x: [0], Reach(origins=(0, np.inf)), **TINY)


def test_the_example(tmp_path, capsys):
    example("distill_lunar_lander")(
        f"--out {tmp_path} --teacher-steps 1 --rounds 1 --updates 200 --episodes 2".split()
    )
    output = capsys.readouterr().out
    assert json.loads(output[output.index("{") :])["equal_actions"] > 0.98
    assert he.PolynomialPolicy.load(tmp_path / "policy.bin").layers == (8, 64, 64, 4)
