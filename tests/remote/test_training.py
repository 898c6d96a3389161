import dataclasses
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from remote.wire import until
from toys import ROOT, Signs

import gym_encrypt as ge
from gym_encrypt import he, remote
from gym_encrypt.protocol import messages
from gym_encrypt.protocol.messages import encode, expect
from gym_encrypt.protocol.values import space_to_bytes
from gym_encrypt.remote.link import SocketLink
from gym_encrypt.training.owner import Channel

SMALL = he.Options(population=16, episodes=2, seed=0)
KIND = "standardised, compressed"
TASK = messages.Task(2, 2, KIND, 9.5, actions=space_to_bytes(Signs().action_space))
ENDLESS = "--population 16 --episodes 2 --target 99 --out out"


def next_round(link, task=TASK):
    """Join as an owner, and do nothing more than wait for a round."""
    Channel(task, 40).open(link, "train")
    while not isinstance(asked := expect(link.receive(), messages.Round, messages.Ready), messages.Round):
        pass
    return asked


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
    points, limits = [], remote.Limits(round_seconds=3)
    with (
        remote.TrainingServer(tmp_path, SMALL, 2, points.append, port=0, limits=limits) as server,
        ThreadPoolExecutor() as pool,
        SocketLink(server.url) as stalled,
    ):
        working = pool.submit(remote.join_training, server.url, Signs)
        next_round(stalled)
        with pytest.raises(ge.ProtocolError, match="over 3 seconds"):
            expect(stalled.receive())
        assert working.result(60).mean_return > 9
    assert points[0].owners == 1


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        (messages.Returns(0, [np.nan] * 32), "not finite"),
        (messages.Returns(0, [np.inf] * 32), "not finite"),
        (messages.Returns(0, [10**400] * 32), "too large"),
        (messages.Returns(0, [1e300] * 32), "Scale the rewards"),
        (messages.Returns(0, [1.0]), "were due"),
        (messages.Returns(7, [1.0] * 32), "were due"),
        (TASK, "out of order"),
    ],
)
def test_bad_returns_are_refused_and_training_goes_on(tmp_path, returns, message):
    with remote.TrainingServer(tmp_path, SMALL, port=0) as server:
        with SocketLink(server.url) as link:
            next_round(link)
            link.send(encode(returns))
            with pytest.raises(ge.ProtocolError, match=message):
                expect(link.receive())
        assert remote.join_training(server.url, Signs).mean_return > 9
        assert server.result(30)[0].layers == (2, 2)


def test_an_owner_with_another_env_is_refused_but_fixes_nothing_by_coming_first(tmp_path):
    with remote.TrainingServer(tmp_path, SMALL, port=0) as server:
        with SocketLink(server.url) as link:
            next_round(link, dataclasses.replace(TASK, features=4))
            with pytest.raises(ge.ProtocolError, match="is for 4 features"):
                remote.join_training(server.url, Signs)
            with pytest.raises(ge.ProtocolError, match="join_training"):
                remote.RemotePolicy(server.url, Signs())
        until(lambda: not server._members)
        assert remote.join_training(server.url, Signs).mean_return > 9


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
