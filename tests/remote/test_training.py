import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toys import ROOT, Signs

import gym_encrypt as ge
from gym_encrypt import he, remote
from gym_encrypt.acting.polynomial.dialogue import PolynomialClient
from gym_encrypt.acting.routes import Request
from gym_encrypt.acting.task import Task
from gym_encrypt.protocol import Deadline, Finished, space_to_bytes
from gym_encrypt.remote import Returns, Round

SMALL = he.Options(population=16, episodes=2, seed=0)
KIND = "standardised, compressed"
TASK = Task(2, 2, KIND, 9.5, actions=space_to_bytes(Signs().action_space))
ENDLESS = "--population 16 --episodes 2 --target 99 --out out"


def next_round(link, task=TASK):
    """Join as an owner, and do nothing more than wait for a round."""
    link.expect_service("train")
    PolynomialClient(link, Request(task, Signs().action_space, 40, "seal"))
    return link.receive(Round)


def test_three_owners_train_cart_pole_and_the_result_is_served(run):
    provider = run("serve --train --owners 3 --population 32 --port 0 --out out --seed 0")
    owners = [run(f"connect {provider.url} CartPole-v1 --features f{n} --seed {n}") for n in range(3)]
    assert all(owner.result()["mean_return"] >= 475 for owner in owners)
    assert provider.result()["owners"] == 3
    url = run("serve out/policy.bin --port 0").url
    assert run(f"connect {url} CartPole-v1 --features f0 --episodes 20").result()["mean_return"] >= 450
    run(f"connect {url} CartPole-v1").says("error: .*feature map")


def test_owners_die_and_join_and_a_killed_provider_resumes(run):
    provider = run(f"serve --train --owners 2 --port 0 --generations 100000 {ENDLESS}")
    url = provider.url
    owners = [run(f"connect {url} toys:Signs-v0 --features f{n}") for n in range(2)]
    provider.says(r"\b5/\d+ explore.*owners 2")
    owners[0].stop()
    provider.says("owners 1")
    owners[0] = run(f"connect {url} toys:Signs-v0 --features f0")
    provider.says(r"(?s)owners 1.*owners 2")
    provider.stop()
    last = int(re.findall(r"(\d+)/100000", "".join(provider.log))[-1])

    provider = run(f"serve --train --port {url.split(':')[-1]} --generations {last + 100} {ENDLESS}")
    assert last <= int(provider.says(r"(\d+)/\d+ ")[1]) <= last + 2
    assert provider.result()["generations"] == last + 100
    assert all(owner.result()["mean_return"] > 9 for owner in owners)


def test_a_stalled_owner_holds_a_round_up_to_the_limit_only(tmp_path):
    points, limits = [], remote.Limits(round_seconds=0.2)
    with (
        remote.TrainingServer(tmp_path, SMALL, 1, points.append, port=0, limits=limits) as server,
        remote.connect(server.url) as stalled,
    ):
        stalled.expect_service("train")
        PolynomialClient(stalled, Request(TASK, Signs().action_space, 40, "seal"))
        with pytest.raises(ge.ProtocolError, match=r"over 0\.2 seconds"):
            for _ in range(2):
                stalled.receive(Round)
        # However slow the machine is, the working owner is not dropped.
        server.training._deadline = Deadline()
        assert remote.join_training(server.url, Signs, seed=0).mean_return > 9
    assert points[0].generation == 1


def test_a_round_ends_without_an_owner_that_leaves_it(tmp_path):
    points, played = [], threading.Event()
    with (
        remote.TrainingServer(tmp_path, SMALL, 2, points.append, port=0) as server,
        ThreadPoolExecutor() as pool,
    ):
        working = pool.submit(
            remote.join_training, server.url, Signs, seed=0, on_round=lambda *_: played.set()
        )
        with remote.connect(server.url) as stalled:
            next_round(stalled)
            assert played.wait(120) and not points
        assert working.result(120).mean_return > 9
    assert points[0].owners == 1


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        (Returns(0, [np.nan] * 32), "not finite"),
        (Returns(0, [np.inf] * 32), "not finite"),
        (Returns(0, [10**400] * 32), "too large"),
        (Returns(0, [1e300] * 32), "Scale the rewards"),
        (Returns(0, [1.0]), "were due"),
        (Returns(7, [1.0] * 32), "were due"),
        (TASK, "out of order"),
    ],
)
def test_bad_returns_are_refused_and_training_goes_on(tmp_path, returns, message):
    with remote.TrainingServer(tmp_path, SMALL, port=0) as server:
        with remote.connect(server.url) as link:
            next_round(link)
            link.send(returns)
            with pytest.raises(ge.ProtocolError, match=message):
                link.receive(Finished)
        assert remote.join_training(server.url, Signs, seed=0).mean_return > 9
        assert server.result(30)[0].layers == (2, 2)


def test_an_owner_with_another_env_is_refused_but_fixes_nothing_by_coming_first(tmp_path):
    with remote.TrainingServer(tmp_path, SMALL, port=0) as server:
        with remote.connect(server.url) as link:
            next_round(link, Task(4, 2, KIND, actions=TASK.actions))
            with pytest.raises(ge.ProtocolError, match="is for 4 features"):
                remote.join_training(server.url, Signs)
            with pytest.raises(ge.ProtocolError, match="join_training"):
                remote.RemotePolicy(server.url, Signs())
        assert server.wait_until_idle(120)
        assert remote.join_training(server.url, Signs, seed=0).mean_return > 9


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    command = [
        sys.executable,
        ROOT / "examples" / "two_owners.py",
        "--env",
        "toys:Signs-v0",
        "--out",
        tmp_path,
    ]
    result = json.loads(subprocess.check_output(command, timeout=300).splitlines()[-1])
    assert min(result["mean_returns"]) > 9.3 and min(result["served_returns"]) >= 8
