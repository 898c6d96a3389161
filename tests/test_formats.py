"""What a release stored must open in every later one. The keys here are throwaway."""

import json
import shutil

import numpy as np
import pytest
from toys import FIXTURES, Reach, Signs, example

import gym_encrypt as ge
from gym_encrypt import he
from gym_encrypt.acting.polynomial.settings import PolicySettings
from gym_encrypt.protocol import messages
from gym_encrypt.training.evolution.messages import Round

SCORES = [[3, 9], [4, 10], [3, 7]]


def read(name):
    return (FIXTURES / f"{name}-v1.ciphertext").read_bytes()


def test_aes_key():
    assert ge.Key.load(FIXTURES / "aes-v1.key").secret_bytes() == bytes(range(32))


def test_homomorphic_keys_and_ciphertexts(backend):
    assert ge.HEKey.load(FIXTURES / "bfv-v1.key", backend).decrypt(read("bfv")).tolist() == [1, -2, 1000]
    key = ge.HEKey.load(FIXTURES / "linear-v1.key", backend)
    np.testing.assert_allclose(key.decrypt(read("observations")), [[1, 1], [0, 2], [3, 0]], atol=1e-3)
    np.testing.assert_allclose(key.decrypt(read("scores")), SCORES, atol=1e-2)


def test_policy_and_public_key(backend):
    policy = he.PolynomialPolicy.load(FIXTURES / "policy-v1.bin")
    assert policy.input_scale.tolist() == [1, 2] and policy([1, 1]).tolist() == SCORES[0]
    agent = he.EncryptedPolicy(policy, he.HEPublicKey.load(FIXTURES / "linear-v1.public", backend))
    key = ge.HEKey.load(FIXTURES / "linear-v1.key")
    np.testing.assert_allclose(key.decrypt(agent(read("observations"))), SCORES, atol=1e-2)


def test_deep_keys_keep_their_primes_and_rotations():
    # Such a key is too large for a fixture. It opens as long as these stay the same.
    one, two = PolicySettings((8, 16, 4), 1024), PolicySettings((8, 64, 64, 4), 1024)
    assert one.parameters.primes == (2**60 - 163839, 2**60 - 98303, 2**30 - 49151, 2**60 - 16383)
    assert two.parameters.primes == (2**53 - 311295, 2**48 - 16383, 2**55 - 311295, 4079617, 2**40 - 147455)
    assert one.rotations == two.rotations == [2**power for power in range(12)]


def test_checkpoint_and_feature_map(tmp_path):
    for name in "checkpoint", "features":
        shutil.copy(FIXTURES / f"{name}-v1.bin", tmp_path / f"{name}.bin")
    options = he.Options(population=16, generations=3, target=99, seed=0)
    result = he.train(Signs, options, out=tmp_path, encrypted=False)
    assert result.steps == 2000 and len(result.curve) == 4 and result.mean_return > 9
    np.testing.assert_allclose(result.features.deviation, 3**0.5, rtol=0.05)


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_with_box_actions_acts_as_it_did_and_goes_on(tmp_path, version):
    stored = FIXTURES / f"run-v{version}"
    policy, features = (
        he.PolynomialPolicy.load(stored / "policy.bin"),
        he.FeatureMap.load(stored / "features.bin"),
    )
    observations, actions = json.loads((stored / "actions.json").read_text())
    env = Reach(low=0, high=3)
    np.testing.assert_allclose(
        he.LocalPolicy(policy, env, features).predict(observations)[0], actions, atol=1e-3
    )

    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    result = he.train(env, he.Options(population=16, generations=11, seed=0), out=tmp_path, reset_seed=0)
    assert result.resumed_at == 10 and result.mean_return > 7.5
    assert result.encrypted is {1: None, 2: True}[version]
    assert he.FeatureMap.load(tmp_path / "features.bin").clips == (version == 1)


def test_a_distilled_policy_keeps_its_units_and_actions():
    policy = he.PolynomialPolicy.load(FIXTURES / "policy-v2.bin")
    env = Reach((1, 5), (300, 101_325), low=15, high=30)
    np.testing.assert_allclose(he.LocalPolicy(policy, env).predict([300.5, 101_324])[0], [26.25], atol=1e-3)
    assert policy.action_space == env.action_space


def test_message():
    header = (
        b'{"kind": "Round", "fields": {"generation": 3, "kind": "explore", "policies": 64, '
        b'"episodes": 4, "target": null}, "blobs": []}'
    )
    data = b"GYMENC\x02\x00" + len(header).to_bytes(4, "little") + header
    assert messages.decode(data, Round) == Round(3, "explore", 64, 4)
    assert messages.encode(Round(3, "explore", 64, 4)) == data


def test_the_dqn_example_opens_its_model(capsys):
    files = ["--key", str(FIXTURES / "aes-v1.key"), "--model", str(FIXTURES / "sb3-dqn-v1.npz")]
    example("sb3_dqn")(["--evaluate", "--json", *files])
    assert json.loads(capsys.readouterr().out)["greedy_return"] >= 0.9
