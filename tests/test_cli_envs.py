"""``show`` and ``bench`` on envs as owners have them."""

import sys
from pathlib import Path

import cv2
import gymnasium as gym
import pytest

from gym_encrypt import MissingExtraError
from gym_encrypt.lattice import LatticeKey

MODULE = """
import os

import gymnasium as gym
import numpy as np


class Plant(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}
    action_space = gym.spaces.Discrete(2)

    def __init__(self, features, pressure=101325.0, renderer="works", render_mode=None):
        limit = np.finfo(np.float32).max
        self.observation_space = gym.spaces.Box(-limit, limit, (features,), np.float32)
        self.pressure = pressure
        self.renderer = renderer
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.full(self.observation_space.shape, self.pressure, np.float32), {}

    def step(self, action):
        self.steps += 1
        reading = np.full(self.observation_space.shape, self.pressure + self.steps, np.float32)
        return reading, 0.0, self.steps == 9, False, {}

    def render(self):
        if self.renderer == "aborts":
            os._exit(134)
        if self.renderer == "raises":
            raise RuntimeError("no display")
        if self.renderer == "is_empty" or (self.renderer == "stops" and self.steps):
            return None
        return np.zeros((8, 8, 3), np.uint8)


def make(features):
    return Plant(features)


class Interlocked(Plant):
    # One of its 50 actions is allowed at each step, and any other raises.
    action_space = gym.spaces.Discrete(50)

    def __init__(self, way):
        super().__init__(2)
        self.way = way
        if way == "method":
            self.action_masks = self.allowed

    def allowed(self):
        return np.arange(50) == self.steps

    def info(self):
        return {"action_mask": self.allowed()} if self.way == "info" else {}

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info()

    def step(self, action):
        if not self.allowed()[action]:
            raise RuntimeError("forbidden")
        return *super().step(action)[:4], self.info()


gym.register("Plant-v0", Plant)
"""
# Observation, PKCS7Pad and the four ciphers.
STAGES = 6


@pytest.fixture(autouse=True)
def plant(tmp_path, monkeypatch):
    (tmp_path / "boiler.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("boiler", None)
    gym.registry.pop("Plant-v0", None)


def columns():
    return cv2.imread(str(Path("stages.png"))).shape[1] // 130


def test_show_draws_the_frame_of_an_env_in_the_current_folder(cli):
    cli("show boiler:Plant-v0 --env-kwarg features=3000")
    assert columns() == 1 + STAGES


@pytest.mark.filterwarnings("ignore:.*render")
@pytest.mark.parametrize("renderer", ["aborts", "raises", "is_empty", "stops"])
def test_show_does_without_a_frame(cli, renderer):
    cli(f"show boiler:Plant-v0 --env-kwarg features=2 --env-kwarg renderer={renderer}")
    assert columns() == STAGES


def test_show_takes_a_factory_that_has_no_render_mode(cli):
    cli("show boiler:make --env-kwarg features=2")
    assert columns() == STAGES


def test_show_needs_no_extra(cli, monkeypatch):
    def draw(*arguments):
        raise MissingExtraError("SEAL is not installed.")

    monkeypatch.setattr(LatticeKey, "draw", draw)
    cli("show boiler:make --env-kwarg features=2")
    assert columns() == STAGES - 1


@pytest.mark.parametrize("env", ["boiler:Plant-v0", "boiler:make"])
def test_bench_times_many_large_features(cli, env):
    rows = cli(f"bench {env} --env-kwarg features=3000 --repeats 1 --json")["rows"]
    assert rows[-1]["work"] == "Step, he"
    assert set(rows[-1]["rivals"]) == {"stock parts", "the bare env"}


@pytest.mark.parametrize("command", ["show", "bench --repeats 1"])
@pytest.mark.parametrize("way", ["info", "method"])
def test_action_masks_are_obeyed(cli, command, way):
    cli(f"{command} boiler:Interlocked --env-kwarg way={way}")


def test_bench_names_a_feature_that_no_key_carries(cli):
    line = "bench boiler:Plant-v0 --env-kwarg features=2 --env-kwarg pressure=1e12 --repeats 1"
    assert "no CKKS key carries" in cli(line, status=2)


@pytest.mark.parametrize("command", ["show", "bench"])
@pytest.mark.parametrize("env", ["boiler:Plant-v0", "boiler:make"])
def test_a_keyword_that_the_env_lacks_is_named(cli, command, env):
    assert "colour" in cli(f"{command} {env} --env-kwarg features=2 --env-kwarg colour=red", status=2)
