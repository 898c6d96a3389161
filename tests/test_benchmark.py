"""That the benchmark compares like with like. No test here depends on a time."""

import runpy
import sys

import gymnasium as gym
import numpy as np
import pytest
from toys import ROOT

import gym_encrypt as ge
from gym_encrypt import benchmark, transforms
from gym_encrypt.benchmark import timing
from gym_encrypt.benchmark.disguises import full_search
from gym_encrypt.benchmark.pipelines import id_cases
from gym_encrypt.benchmark.rivals import stock_wrappers
from gym_encrypt.benchmark.stock import Constant, stock_room
from gym_encrypt.benchmark.sweep import sweep_cases
from gym_encrypt.transforms.base import byte_space

ROOM = "MiniGrid-Empty-8x8-v0"


@pytest.mark.parametrize("cipher", ["none", "ecb", "cbc"])
def test_the_stock_pipeline_gives_our_observations(cipher):
    key = ge.Key.generate()
    ours, stock = ge.make(ROOM, cipher=cipher, key=key), stock_room(ROOM, cipher, key)
    pairs = [(ours.reset()[0], stock.reset()[0])] + [(ours.step(a)[0], stock.step(a)[0]) for a in (2, 1, 2)]
    for pair in pairs:
        np.testing.assert_array_equal(*(ge.decrypt(ours, x) if cipher == "cbc" else x for x in pair))


@pytest.mark.parametrize(
    "name", ["Downsample", "Crop", "WallPad", "PKCS7Pad", "ToFloat", "Flatten", "Discretize"]
)
def test_stock_wrappers_do_the_same_work(name):
    source = Constant(byte_space(24, 40, 3))
    transform = getattr(transforms, name)(source.observation_space)
    others = {label: wrap for label, wrap in stock_wrappers(transform).items() if label != "SuperSuit"}
    assert others
    for wrap in others.values():
        np.testing.assert_allclose(wrap(source).step(0)[0], transform(source.value), atol=1e-6)


def test_turns_are_interleaved_after_a_warm_up(monkeypatch):
    calls, costs = [], {"a": 1.0, "b": 3.0}
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(costs[name] for name in calls))
    times = timing.compare({name: lambda name=name: calls.append(name) for name in costs}, 3, seconds=0)
    assert "".join(calls) == "ab" + "ab" + "ba" + "ab"
    assert (times["a"].median, times["b"].p75) == (1e6, 3e6)


def test_a_room_has_every_stage_and_cipher():
    rows = {row.work: row for row in benchmark.benchmark("MiniGrid-Empty-5x5-v0", repeats=1).rows}
    assert all(row.rivals for row in rows.values())
    assert {"Downsample", "Grayscale", "Crop", "WallPad", "AESCBC", "Step, none", "Step, he"} <= set(rows)


def test_a_room_is_also_timed_with_a_ciphertext_per_byte(pyfhel):
    cases = {case.work: case for case in id_cases("MiniGrid-Empty-5x5-v0", 0, {})}
    assert len(cases["HomomorphicEncrypt"].rivals["Pyfhel, per byte"]()) == 9


def test_a_users_own_env():
    env = ge.AESECB(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1").unwrapped), ge.Key.generate())
    works = [row.work for row in benchmark.benchmark(env, repeats=1).rows]
    assert works == ["AESECB", "Step up to CartPoleEnv", "Step up to NormalizeObservation", "Step"]


def test_every_case_of_the_sweep_runs():
    groups = set()
    works = set()
    for case in runpy.run_path(str(ROOT / "benchmarks" / "sweep.py"))["cases"]():
        groups.add(case.group)
        works.add(case.work)
        assert case.rivals and all(job() is not None for job in (case.ours, *case.rivals.values()))
    assert {"8 floats", "84×84, 1024 at once", "1080p"} <= groups
    assert {"PrivateNoise", "KSame", "Marginals"} <= works


def test_the_sweep_needs_neither_opendp_nor_the_newest_gymnasium(monkeypatch):
    monkeypatch.setitem(sys.modules, "opendp", None)
    monkeypatch.delattr(gym.wrappers, "DiscretizeObservation", raising=False)
    monkeypatch.setattr(sys.modules[sweep_cases.__module__], "INPUTS", {"few floats": (8,)})
    works = {row.work for row in benchmark.sweep(repeats=1).rows}
    assert {"Discretize", "KSame", "Marginals"} <= works
    assert "PrivateNoise" not in works


def test_the_full_search_gives_the_group_of_the_nearest_reference():
    reference = np.random.default_rng(0).normal(size=(200, 3))
    ksame = transforms.KSame(gym.spaces.Box(-9, 9, (3,)), reference, 5)
    search = full_search(ksame)
    for x in np.random.default_rng(1).normal(size=(20, 3)):
        nearest = reference[np.linalg.norm(reference - x, axis=1).argmin()]
        np.testing.assert_array_equal(search(x), ksame(nearest))


def test_the_ksame_benchmark_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ksame.py", "--references", "100", "--features", "3", "--repeats", "1"])
    runpy.run_path(str(ROOT / "benchmarks" / "ksame.py"), run_name="__main__")
    assert "×" in capsys.readouterr().out
