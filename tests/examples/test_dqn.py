import csv
import json
import sys
from pathlib import Path

import cleanrl_dqn as dqn
import dqn_extensions
import experiment
import numpy as np
import pytest
import torch
from fast_convolutions import Convolutions

import gym_encrypt as ge

ROOM = "MiniGrid-Empty-5x5-v0"
KEY = ge.Key(bytes(range(32)))
BRIEF = {"cipher": "ecb", "eval_episodes": 1, "curve_episodes": 1}


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        (
            "cleanrl_dqn.py",
            "--steps 6000 --num-envs 4 --inputs standard --learning-starts 1000 --target-every 25",
        ),
        (
            "dqn_extensions.py",
            "--steps 6000 --num-envs 4 --inputs bits --channels --target-every 25 --double --dueling "
            "--prioritised --recent --noisy --soft-target --anneal-rate",
        ),
        ("sb3_ppo.py", "--steps 12000"),
    ],
)
def test_an_example_learns_through_ecb_and_logs_its_episodes(script, tmp_path, name, flags):
    KEY.save(tmp_path / "test.key")
    common = f"--env-id {ROOM} --cipher ecb --key-file test.key --random-start --learning-rate 3e-3"
    report = json.loads(script(f"examples/{name}", *f"{common} --curve-episodes 1 {flags}".split()))
    # No policy that ignores observations gets more than 0.74 here.
    assert report["greedy_return"] > 0.9
    episodes = list(csv.DictReader((tmp_path / report["log"]).read_text().splitlines()))
    assert len(episodes) == report["episodes"] > 100
    for episode in episodes:
        if float(episode["return"]):
            assert float(episode["return"]) == pytest.approx(1 - 0.009 * int(episode["length"]))


@pytest.mark.parametrize(
    ("env_id", "layers"),
    [
        ("MiniGrid-Empty-6x6-v0", [(4, 1), (8, 4), (32, 32), (3, 32)]),
        ("MiniGrid-Empty-8x8-v0", [(4, 1), (8, 4), (32, 192), (3, 32)]),
        ("MiniGrid-Empty-16x16-v0", [(2, 1), (4, 2), (8, 4), (32, 1144), (32, 32), (3, 32)]),
        ("LunarLander-v3", [(128, 16), (128, 128), (128, 128), (4, 128)]),
    ],
)
def test_presets_give_the_published_networks_and_no_iv(env_id, layers):
    args = dqn.Args.preset(env_id, cipher="cbc")
    env = ge.make(env_id, **args.env_options(KEY))
    network = dqn.QNetwork(args, env.observation_space.shape, env.action_space.n)
    assert [tuple(weights.shape[:2]) for weights in network.parameters() if weights.ndim > 1] == layers


def test_convolutions_equal_torchs_with_their_gradients():
    torch.manual_seed(0)
    fast = Convolutions((5, 7), (3, 4)).double()
    pictures = torch.randn(6, 1, 5, 7).double()
    expected = fast.layers[1](fast.layers[0](pictures).relu()).relu().flatten(1)
    actual = fast(pictures.flatten(1))
    assert expected.count_nonzero() > 50
    torch.testing.assert_close(actual, expected)
    actual_gradients = torch.autograd.grad(actual.square().sum(), fast.parameters())
    expected_gradients = torch.autograd.grad(expected.square().sum(), fast.parameters())
    torch.testing.assert_close(actual_gradients, expected_gradients)


@pytest.mark.parametrize("num_envs", [1, 4])
def test_replay_holds_the_true_last_observation_and_bootstraps_through_truncation(num_envs, monkeypatch):
    args = dqn.Args(steps=2000, learning_starts=1999, num_envs=num_envs, **BRIEF)
    replay = dqn.ReplayBuffer(args.steps, (4, 4), dqn.choose_device(args))
    monkeypatch.setattr(dqn, "ReplayBuffer", lambda *_: replay)
    dqn.train(args, KEY, experiment.Monitor(args, KEY))
    assert replay.observations.dtype == replay.next_observations.dtype == np.uint8
    env = ge.make(ROOM, **args.env_options(KEY))
    env.reset()
    ends = set()
    for row in range(0, args.steps, num_envs):
        observation, reward, terminated, truncated, _ = env.step(replay.actions[row])
        assert (replay.next_observations[row] == observation).all()
        assert replay.rewards[row] == pytest.approx(reward)
        assert replay.discounts[row] == pytest.approx(0 if terminated else 0.9)
        if terminated or truncated:
            ends.add(terminated)
            env.reset()
    assert ends == {True, False}


def test_the_extensions_with_no_flag_are_the_plain_dqn():
    # Short, but the replay wraps, episodes end, and the target is copied.
    settings = {"steps": 440, "num_envs": 4, "replay_size": 200, "learning_starts": 300, "target_every": 5}
    settings |= {"inputs": "standard", "epsilon_decay": 0.7, "device": "cpu", **BRIEF}
    weights = []
    for example in (dqn, dqn_extensions):
        args = example.Args(**settings)
        network = example.train(args, KEY, experiment.Monitor(args, KEY))
        weights.append(network.state_dict())
    plain, extended = weights
    torch.testing.assert_close(extended, plain, rtol=0, atol=0)


def test_the_env_chooses_the_preset_and_a_flag_overrides_one_setting():
    flags = "--steps 200000 --env-id LunarLander-v3 --cipher ecb"
    args = experiment.parse_args(dqn.Args, argv=flags.split())
    assert args.hidden == (128, 128, 128)
    # The class's own default, given as a flag, still wins over the preset's 500,000.
    assert args.steps == 200_000


def test_there_is_no_default_cipher(capsys):
    with pytest.raises(SystemExit, match="2"):
        experiment.parse_args(dqn.Args, argv=["--env-id", ROOM])
    assert "--cipher" in capsys.readouterr().err


def test_stopping_loops_does_not_change_the_return():
    envs = [ge.make(ROOM, cipher="ecb", key=KEY, output="bytes", random_start=True) for _ in range(60)]

    def policy(batch):
        return np.where(batch[:, 0] < 64, 1, 2)

    stopped_early = experiment.evaluate(policy, envs, stop_loops=True)
    played_out = experiment.evaluate(policy, envs, stop_loops=False)
    assert stopped_early == played_out
    assert 0 < played_out < 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--steps 3", "--steps must be 10 or more"),
        ("--gamma nan", "--gamma must be from 0 to 1"),
        ("--hidden 8 0", "--hidden must be 1 or more"),
        ("--channels 1 1 1 1", "too small for --channels"),
        ("--key-file absent.key", "absent.key"),
        ("--env-id Nowhere-v0", "Nowhere"),
        ("--env-id Pendulum-v1", "needs discrete actions"),
        ("--log-file kept.csv", "never overwritten"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("kept.csv").write_text("kept")
    monkeypatch.setattr(sys, "argv", f"dqn --env-id {ROOM} --cipher ecb --steps 10 {flags}".split())
    with pytest.raises(SystemExit, match="2"):
        experiment.main(dqn.Args, dqn.train, None)
    assert message in capsys.readouterr().err
    assert Path("kept.csv").read_text() == "kept"


def test_the_benchmark_gives_each_contender_equal_work(script):
    report = json.loads(
        script("benchmarks/dqn_speed.py", "--room", "5x5", "--steps", "100", "--repeats", "1")
    )
    assert set(report) == {"example", "sb3_stock", "sb3_make"}
    assert {(row["updates"], row["weights"]) for row in report.values()} == {(37, 1311)}
