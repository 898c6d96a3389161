"""Bookkeeping in ``info`` passes a cipher only as plain numbers."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Noise

import gym_encrypt as ge

KEY = ge.Key(bytes(32))
STATE = np.array([0.1, 0.2, 0.3])
EPISODE = {"r": 1.5, "l": 2, "t": 0.25}
CASES = [
    ({"episode": {**EPISODE, "state": STATE, "x": 0.7}}, {"episode": EPISODE}),
    ({"episode": {"r": STATE, "l": np.int64(2), "t": "at 0.7"}}, {"episode": {"l": 2}}),
    ({"episode": {"r": {"state": 0.7}, "l": np.array([2]), "t": 1j}}, {"episode": {"l": 2}}),
    ({"episode": STATE}, {}),
    ({"TimeLimit.truncated": True}, {"TimeLimit.truncated": True}),
    ({"TimeLimit.truncated": np.True_}, {"TimeLimit.truncated": True}),
    ({"TimeLimit.truncated": 0.7}, {}),
    ({"TimeLimit.truncated": STATE > 0.15}, {}),
]


class Chatty(Noise):
    def __init__(self, info):
        super().__init__(length=1)
        self.info = info

    def step(self, action):
        return *super().step(action)[:4], self.info


def first_env(info):
    """The first env's part of a vector env's info. Each value must come with its mask."""
    part = {}
    for name, value in info.items():
        if name.startswith("_"):
            assert name[1:] in info and value.dtype == bool
        else:
            assert info[f"_{name}"][0]
            part[name] = first_env(value) if isinstance(value, dict) else value[0]
    return part


@pytest.mark.parametrize(("info", "expected"), CASES)
def test_a_single_env(info, expected):
    env = ge.AESCBC(Chatty(info), KEY)
    env.reset()
    assert env.step(0)[4] == expected


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(("info", "expected"), CASES)
def test_a_vector_env(info, expected, mode, count):
    envs = ge.vector.AESCBC(SyncVectorEnv([lambda: Chatty(info)] * count, autoreset_mode=mode), KEY)
    envs.reset()
    passed = envs.step([0] * count)[4]
    assert first_env(passed.get("final_info", passed)) == expected


def test_the_owner_can_choose_to_pass_it_whole():
    env = ge.AESCBC(Chatty({"episode": {"success": True}}), KEY, keep_info="episode")
    env.reset()
    assert env.step(0)[4] == {"episode": {"success": True}}
