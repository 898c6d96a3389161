"""A Minari dataset must not replay without the key."""

import subprocess
import sys

import minari
import numpy as np
import pytest
from toys import noise

import gym_encrypt as ge

KEY = ge.Key(bytes(32))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def datasets_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def collect(collector, **reset):
    """Play one episode, and return its observations."""
    observations = [collector.reset(**reset)[0]]
    observations += [collector.step(0)[0] for _ in range(3)]
    return observations


def picture():
    return ge.AESECB(noise(shape=[32, 32], length=3), KEY, keep_shape=True)


def test_a_reset_takes_its_seed_and_options_but_neither_is_stored():
    env = ge.make("CartPole-v1", cipher="cbc", key=KEY)
    reset = {"seed": 7, "options": {"low": 0.01, "high": 0.02}}
    collector = ge.DataCollector(env)
    collect(collector)
    start = collect(collector, **reset)[0]
    np.testing.assert_array_equal(ge.recover(env, start), ge.make_raw("CartPole-v1").reset(**reset)[0])
    episodes = list(collector.create_dataset("cart-v0").storage.get_episode_metadata([0, 1]))
    assert len(episodes) == 2
    for episode in episodes:
        assert episode.get("seed") is None
        assert not episode.get("options")


def test_ciphertext_in_the_shape_of_a_picture_is_stored_exactly():
    collector = ge.DataCollector(picture())
    observations = collect(collector)
    collector.create_dataset("picture-v0")
    np.testing.assert_array_equal(minari.load_dataset("picture-v0")[0].observations, observations)


def test_jpeg_is_refused():
    with pytest.raises(ValueError, match="JPEG"):
        ge.DataCollector(picture(), jpeg_encoding=True)
    lossy = minari.DataCollector(picture())
    collect(lossy)
    collector = ge.DataCollector(picture())
    collect(collector)
    with pytest.raises(ValueError, match="JPEG"):
        collector.add_to_dataset(lossy.create_dataset("lossy-v0"))


def test_only_the_collector_needs_minari():
    program = (
        "import sys; sys.modules['minari'] = None; import gym_encrypt as ge; print('ok'); ge.DataCollector"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "ok\n"
    assert 'pip install "gym-encrypt[datasets]"' in result.stderr
