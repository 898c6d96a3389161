"""Each promise of the threat model about private training and acting, tested on what the other party sees."""

import collections
import functools
import gc
import struct
import traceback
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from remote.wire import recording
from toys import SPACES, Choices, Reach, Signs, Watched

import gym_encrypt as ge
from gym_encrypt import container, he, remote
from gym_encrypt.keys import REFERENCE, resolve

SHORT = he.Options(population=4, episodes=2, generations=1, validation_episodes=6, seed=0)


def read(traffic, kind):
    records = (container.unpack(data, 2, "A message") for data in traffic)
    return [record for record in records if record.kind == kind]


def reachable(root):
    """Every object that ``root`` holds, short of code and modules."""
    seen, stack = {}, [root]
    while stack:
        item = stack.pop()
        if id(item) not in seen and type(item).__name__ not in (
            "module",
            "type",
            "function",
            "pybind11_type",
        ):
            seen[id(item)] = item
            stack += gc.get_referents(item)
    return list(seen.values())


def trained(folder, make_env, backend="seal"):
    """What one owner did, what it sent, and what the provider held meanwhile."""
    log, held = collections.defaultdict(list), []

    def look(point):
        fingerprint = he.HEPublicKey.from_bytes(read(up, "PublicKey")[0].blobs[0]).fingerprint
        log["keys"].append(resolve(REFERENCE + fingerprint, ge.HEKey, "The test"))
        # This runs in the provider's thread for the owner, under the frames of its dialogue.
        frames = [
            frame for frame, _ in traceback.walk_stack(None) if "gym_encrypt" in frame.f_code.co_filename
        ]
        held.extend(reachable([server, *(dict(frame.f_locals) for frame in frames)]))

    with (
        remote.TrainingServer(folder, SHORT, on_round=look, port=0, backend=backend) as server,
        recording(server.url) as (url, up, _),
    ):
        owner = remote.join_training(url, lambda: Watched(make_env(), log), backend=backend)
    return owner, log, up, held


@pytest.fixture(scope="module")
def run(tmp_path_factory, backend):
    folder = tmp_path_factory.mktemp("run")
    return folder, *trained(folder, lambda: Reach(origins=(7, 9), low=2, high=5), backend)


def test_the_provider_gets_no_observation_action_reward_seed_or_feature_map(run):
    folder, owner, log, up, _ = run
    fields = {(record.kind, *record.fields) for data in up for record in [container.unpack(data, 2, "")]}
    assert fields == {
        ("Task", "features", "scores", "feature_map", "target", "env"),
        ("PublicKey",),
        ("Observations", "first"),
        ("Returns", "generation", "values"),
    }
    numbers = [*log["observations"], *owner.features(log["observations"]), *log["rewards"]]
    numbers += [owner.features.mean, owner.features.deviation, np.ravel(log["actions"][:8])]
    hidden = [np.asarray(value, float).tobytes() for value in numbers]
    hidden += [repr(float(np.ravel(value)[0])).encode() for value in numbers[:-1]]
    hidden += [form for seed in log["seeds"] for form in (str(seed).encode(), struct.pack("<q", seed))]
    seen = b"".join([*up, *(path.read_bytes() for path in folder.iterdir())])
    assert len(log["seeds"]) == 20 and not any(part in seen for part in hidden)


def test_the_provider_holds_nothing_that_decrypts(run):
    _, _, log, up, held = run
    material = log["keys"][0]._material
    blobs = b"".join(up + [item for item in held if isinstance(item, bytes)])
    assert material.public[200:232] in blobs
    assert not any(material.secret[start : start + 16] in blobs for start in range(96, 16000, 1000))
    assert any(isinstance(item, he.HEPublicKey) for item in held)
    assert not any(isinstance(item, ge.HEKey | gym.Env | he.FeatureMap) for item in held)


def test_box_actions_are_rounded_before_they_reach_a_return(run):
    notches = (np.ravel(run[2]["actions"]) - 2) / 3 * 64
    assert len(set(notches.round())) > 10
    np.testing.assert_allclose(notches, notches.round(), atol=1e-9)


def test_returns_are_rounded(run):
    _, _, log, up, _ = run
    reported = np.concatenate([record.fields["values"] for record in read(up, "Returns")])
    assert reported.sum() == pytest.approx(sum(log["rewards"]), abs=0.02)
    assert (reported == reported.round(7)).all()


def test_a_batch_keeps_its_size_as_episodes_end(tmp_path):
    owner, _, up, _ = trained(tmp_path, lambda: gym.make("CartPole-v1"))
    counts = [struct.unpack_from("<I", record.blobs[0], 25)[0] for record in read(up, "Observations")]
    assert set(counts) == {8, 6} and sum(counts) > owner.steps


def test_masks_stay_with_the_owner():
    env = Choices(SPACES[0])
    with (
        remote.PolicyServer(he.PolynomialPolicy([np.zeros((3, 4))], [[2, 0, 1]]), port=0) as server,
        recording(server.url) as (url, up, _),
        remote.RemotePolicy(url, env) as actor,
    ):
        observation, _ = env.reset()
        actions = [actor.predict(observation, action_masks=mask)[0] for mask in ([1, 1, 1], [0, 1, 0])]
    first, second = read(up, "Observations")
    assert actions == [-1, 0] and first.fields == second.fields and len(up) == 4
    # The headers are equal, and the ciphertexts of one observation are not.
    assert first.blobs[0][:64] == second.blobs[0][:64] and first.blobs[0][200:232] != second.blobs[0][200:232]


def seeds_of_train(folder, log, **options):
    he.train(lambda: Watched(Signs(), log), SHORT, out=folder, **options)


def seeds_of_join(folder, log):
    log.update(trained(folder, Signs)[1])


def seeds_of_offer(folder, log):
    with remote.EnvServer(port=0) as server, ThreadPoolExecutor() as pool:
        pool.submit(remote.offer_env, server.url, Watched(Signs(), log), allow_plaintext=True)
        with server.accept(60) as env:
            env.reset(seed=12345)


@pytest.mark.parametrize("play", [seeds_of_train, seeds_of_join, seeds_of_offer])
def test_reset_seeds_are_new_whatever_the_providers_seed(tmp_path, play):
    logs = [collections.defaultdict(list) for _ in range(2)]
    for number, log in enumerate(logs):
        play(tmp_path / str(number), log)
    assert logs[0]["seeds"] and set(logs[0]["seeds"]).isdisjoint(logs[1]["seeds"])


def test_connect_draws_new_reset_seeds(cli, monkeypatch):
    logs = [collections.defaultdict(list) for _ in range(2)]
    with remote.PolicyServer(he.PolynomialPolicy([[[1, 0]]]), port=0) as server:
        for log in logs:
            monkeypatch.setattr("toys.watched", functools.partial(Watched, Reach(), log), raising=False)
            cli(f"connect {server.url} toys:watched --episodes 3 --envs 1")
    assert logs[0]["seeds"] and set(logs[0]["seeds"]).isdisjoint(logs[1]["seeds"])


def test_an_owner_may_fix_its_reset_seeds(tmp_path):
    logs = [collections.defaultdict(list) for _ in range(2)]
    for number, log in enumerate(logs):
        seeds_of_train(tmp_path / str(number), log, reset_seed=5)
    assert logs[0]["seeds"] == logs[1]["seeds"] != []


def test_each_owner_has_a_new_key_that_no_other_sees_and_no_file_holds(tmp_path):
    with (
        remote.TrainingServer(tmp_path, SHORT, 2, port=0) as server,
        recording(server.url) as (first_url, first_up, first_down),
        recording(server.url) as (second_url, second_up, second_down),
        ThreadPoolExecutor() as pool,
    ):
        maps = [tmp_path / "first.bin", tmp_path / "second.bin"]
        list(pool.map(remote.join_training, [first_url, second_url], [Signs] * 2, maps))
    for up, own_down, other_down in (first_up, first_down, second_down), (second_up, second_down, first_down):
        fingerprint = bytes.fromhex(he.HEPublicKey.from_bytes(read(up, "PublicKey")[0].blobs[0]).fingerprint)
        assert fingerprint in b"".join(own_down) and fingerprint not in b"".join(other_down)
    # A secret key takes 16 KiB.
    assert max(path.stat().st_size for path in tmp_path.iterdir() if path.suffix != ".svg") < 4096
