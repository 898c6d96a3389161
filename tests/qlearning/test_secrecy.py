"""What the provider sees of Q-learning: a recording of all that passes."""

import collections

import gymnasium as gym
import numpy as np
import pytest
from toys import Signs, Watched, noise

from gym_encrypt import container, he
from gym_encrypt.protocol import LocalLink
from gym_encrypt.protocol.messages import VERSION


def record(env, folder, steps=1000):
    """Train with the seed 0, and return each message that passed."""
    messages = []

    class Recorded(LocalLink):
        def send_bytes(self, data):
            messages.append(container.unpack(data, VERSION, "A message"))
            super().send_bytes(data)

        def receive_bytes(self):
            data = super().receive_bytes()
            messages.append(container.unpack(data, VERSION, "A message"))
            return data

    options = he.QOptions(steps=steps, target=np.inf, seed=0, units=16, validation_episodes=2)
    with he.ReplayService(folder) as service:
        he.train_q(env, options, provider=lambda: Recorded(service))
    return messages


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Envs that share nothing but their number of actions. One has rewards of 0, and so weights of 0."""
    idle = gym.wrappers.TransformReward(noise(shape=(3,), length=10**6), lambda reward: 0.0)
    large = gym.wrappers.TransformReward(Signs(), lambda reward: 1e9 * reward)
    envs = Signs(), large, gym.wrappers.TimeLimit(idle, 4)
    return [record(env, tmp_path_factory.mktemp("provider")) for env in envs]


def test_all_but_the_ciphertext_and_the_amount_is_the_same_for_any_data(recordings):
    outlines = [
        [(kind, fields, [len(blob) for blob in blobs]) for kind, fields, blobs in messages]
        for messages in recordings
    ]
    shortest = min(map(len, outlines))
    assert shortest > 100
    assert outlines[0][:shortest] == outlines[1][:shortest] == outlines[2][:shortest]


def test_the_provider_gets_no_key_and_only_bytes_that_look_random(recordings):
    for messages in recordings:
        assert {message.kind for message in messages} == {
            "Welcome",
            "Open",
            "Stored",
            "Add",
            "Multiply",
            "Product",
        }
        sent = collections.defaultdict(bytearray)
        for kind, _, blobs in messages:
            for index, blob in enumerate(blobs if kind in ("Open", "Add", "Multiply") else []):
                sent[kind, index] += blob
        assert len(sent.pop(("Open", 0))) == 32
        for data in sent.values():
            counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256)
            # This chi-squared has a mean of 255, and a chance below 1e-25 of passing 600.
            assert np.sum((counts - counts.mean()) ** 2) / counts.mean() < 600
            # A mask or a nonce that served twice would repeat.
            pieces = np.frombuffer(data, "V12", len(data) // 12)
            assert len(set(pieces.tolist())) == len(pieces)


def test_the_seed_does_not_give_the_episodes(tmp_path):
    logs = [collections.defaultdict(list), collections.defaultdict(list)]
    for index, log in enumerate(logs):
        record(Watched(Signs(), log), tmp_path / str(index), steps=100)
    assert not set(logs[0]["seeds"]) & set(logs[1]["seeds"])
    assert logs[0]["actions"][:100] != logs[1]["actions"][:100]
