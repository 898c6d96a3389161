"""An encrypted replay gives what NumPy gives, keeps its data, and names what it refuses."""

import functools
import tracemalloc

import numpy as np
import pytest

from gym_encrypt import he, remote
from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.protocol import LocalLink
from gym_encrypt.training.qlearning.messages import Stored


@pytest.fixture
def service(tmp_path):
    with he.ReplayService(tmp_path / "replays") as provider:
        yield provider


def fill(replay, rows):
    """One unbroken episode, whose reward counts its steps."""
    for step in range(len(rows) - 1):
        replay.add(rows[step], step % replay.actions, float(step), rows[step + 1], False)


def random_rows(chunks, features):
    return np.random.default_rng(0).normal(size=(63 * chunks + 2, features))


def assert_close(values, exact):
    assert abs(values - exact).max() <= 1e-3 * abs(exact).max()


def assert_right(replay, rows, weights, errors=None):
    sample = replay.sample(weights)
    steps = 63 * np.array(sample.chunks)[:, None] + np.arange(63)
    assert np.array_equal(sample.rewards, steps)
    assert np.array_equal(sample.actions, steps % replay.actions)
    assert_close(sample.q_values, rows[steps] @ weights)
    assert_close(sample.next_q_values, rows[steps + 1] @ weights)
    if errors is None:
        errors = np.random.default_rng(1).normal(size=sample.q_values.shape)
    assert_close(replay.gradient(sample, errors), np.einsum("csf,csa->fa", rows[steps], errors))


@pytest.mark.parametrize("kind", [he.EncryptedReplay, he.ClearReplay])
@pytest.mark.parametrize(("features", "actions"), [(1, 1), (33, 3), (256, 2), (50, 7), (1024, 4)])
def test_both_products_are_numpys(kind, features, actions):
    rows = random_rows(2, features)
    with kind(features, actions) as replay:
        fill(replay, rows)
        assert_right(replay, rows, np.random.default_rng(2).normal(size=(features, actions)))


@pytest.mark.parametrize("unit", [1e-100, 1.0, 1e100])
def test_the_largest_products_do_not_overflow_in_any_units(unit):
    rows = np.full((63 * 3 + 2, 40), unit)
    with he.EncryptedReplay(40, 2) as replay:
        fill(replay, rows)
        assert_right(replay, rows, np.full((40, 2), -1e-20), np.full((3, 63, 2), 1e20))


def test_zeros_come_back_exactly():
    with he.EncryptedReplay(3, 2) as replay:
        fill(replay, np.zeros((65, 3)))
        sample = replay.sample(np.zeros((3, 2)))
        assert not sample.q_values.any()
        assert not replay.gradient(sample, np.zeros((1, 63, 2))).any()


def test_episodes_end_and_are_cut_where_they_were():
    with he.EncryptedReplay(1, 2) as replay:
        replay.add([1], 0, 1.0, [2], False, next_mask=[0, 1])
        replay.add([2], 1, 2.0, [3], True)
        replay.add([4], 0, 3.0, [5], False, mask=[1, 0], next_mask=[0, 1])
        fill(replay, np.full((62, 1), 6.0))
        sample = replay.sample(np.ones((1, 2)))
        assert sample.valid[0, :5].tolist() == [True, True, True, False, True]
        assert sample.terminated[0, :3].tolist() == [False, True, False]
        assert sample.next_q_values[0, :3, 0].round(2).tolist() == [2, 0, 5]
        assert sample.masks[0, :3].tolist() == [[True, True], [False, True], [True, False]]
        assert sample.next_masks[0, 2].tolist() == [False, True]
        only_the_filler = np.zeros((1, 63, 2))
        only_the_filler[0, 3] = 1
        assert not replay.gradient(sample, only_the_filler).any()


def test_the_oldest_chunks_make_room(service, tmp_path):
    rows = random_rows(5, 3)
    with he.EncryptedReplay(3, 2, service, capacity=2) as replay:
        fill(replay, rows)
        assert sorted(path.name for path in tmp_path.rglob("*.chunk")) == ["3.chunk", "4.chunk"]
        assert_right(replay, rows, np.ones((3, 2)))
        stale = replay.sample(np.ones((3, 2)))
        fill(replay, rows[:65])
        with pytest.raises(ValueError, match="Draw another"):
            replay.gradient(stale, stale.q_values)


def test_a_key_file_and_a_name_go_on_with_a_replay_over_the_network(service, tmp_path):
    rows = random_rows(2, 3)
    key_file = tmp_path / "replay.key"
    he.ReplayKey.generate().save(key_file)
    with remote.Server(service, port=0) as server:
        connect = functools.partial(remote.connect, server.url)
        with he.EncryptedReplay(3, 2, connect, key_file) as replay:
            fill(replay, rows)
        with he.EncryptedReplay(3, 2, connect, key_file, name="another") as other:
            assert other.chunks == 0
        with he.EncryptedReplay(3, 2, connect) as strangers:
            assert strangers.chunks == 0
        with pytest.raises(ProtocolError, match="sizes that it was made with"):
            he.EncryptedReplay(4, 2, connect, key_file)
        with he.EncryptedReplay(3, 2, connect, key_file) as replay:
            assert_right(replay, rows, np.ones((3, 2)))


def test_a_chunk_whose_answer_is_lost_is_stored_once(service, tmp_path):
    losses = [Stored(1), Stored(2)]

    class Lossy(LocalLink):
        requests = 0

        def receive(self, *kinds):
            answer = super().receive(*kinds)
            self.requests += 1
            if self.requests > 2 and answer in losses:
                losses.remove(answer)
                raise ConnectionError
            return answer

    rows = random_rows(3, 3)
    with he.EncryptedReplay(3, 2, lambda: Lossy(service)) as replay:
        fill(replay, rows)
        assert not losses
        assert len(list(tmp_path.rglob("*.chunk"))) == 3
        assert_right(replay, rows, np.ones((3, 2)))


def test_two_owners_of_one_replay_do_not_overwrite_each_other(service):
    key = he.ReplayKey.generate()
    rows = random_rows(1, 3)
    with he.EncryptedReplay(3, 2, service, key) as one, he.EncryptedReplay(3, 2, service, key) as other:
        fill(one, rows)
        with pytest.raises(ValueError, match="Another process"):
            fill(other, -rows)
        assert_right(one, rows, np.ones((3, 2)))


def test_the_quota_and_the_count_of_replays_are_checked_at_the_start(tmp_path):
    with he.ReplayService(tmp_path, quota=200_000, replays=1) as service:
        with pytest.raises(ValueError, match="capacity of at most 4"):
            he.EncryptedReplay(3, 2, service)
        with he.EncryptedReplay(3, 2, service, capacity=4) as replay:
            fill(replay, random_rows(9, 3))
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.chunk")) <= 200_000
        with pytest.raises(ValueError, match="holds 1 replays"):
            he.EncryptedReplay(3, 2, service, capacity=4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:], "Chunk 0 is damaged"),
        (lambda data: data[:-9] + bytes(9), "cannot have held"),
        (lambda data: data[:-1], "truncated"),
    ],
)
def test_damage_on_the_providers_disk_is_an_error(damage, message, service, tmp_path):
    with he.EncryptedReplay(3, 2, service) as replay:
        fill(replay, random_rows(1, 3))
        (path,) = tmp_path.rglob("*.chunk")
        path.write_bytes(damage(path.read_bytes()))
        with pytest.raises(FormatError, match=message):
            replay.sample(np.ones((3, 2)))


def test_memory_stays_flat_as_the_replay_grows_tenfold():
    def peak_bytes(replay, chunks):
        tracemalloc.reset_peak()
        fill(replay, random_rows(chunks, 1))
        replay.sample(np.ones((1, 2)), chunks=4)
        return tracemalloc.get_traced_memory()[1]

    tracemalloc.start()
    try:
        with he.EncryptedReplay(1, 2) as replay:
            small = peak_bytes(replay, 4)
            large = peak_bytes(replay, 36)
    finally:
        tracemalloc.stop()
    # The 36 further chunks take over a million bytes.
    assert large - small < 150_000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda replay: replay.add([1, 2], 0, 0.0, [1, 2, 3], False), r"shape \(3,\)"),
        (lambda replay: replay.add([1, 2, np.nan], 0, 0.0, [1, 2, 3], False), "NaN"),
        (lambda replay: replay.add([1, 2, 3], 0, np.inf, [1, 2, 3], False), "reward"),
        (lambda replay: replay.add([1, 2, 3], 2, 0.0, [1, 2, 3], False), "from 0 to 1"),
        (lambda replay: replay.add([1, 2, 3], 0.5, 0.0, [1, 2, 3], False), "from 0 to 1"),
        (lambda replay: replay.sample(np.ones((2, 3))), r"shape \(3, 2\)"),
        (lambda replay: replay.sample(np.ones((3, 2)), chunks=65), "from 1 to 64"),
        (lambda replay: replay.sample(np.ones((3, 2))), "no full chunk"),
        (lambda replay: he.EncryptedReplay(2049, 2), "from 1 to 2048"),
        (lambda replay: he.EncryptedReplay(3, 65), "from 1 to 64"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    rows = random_rows(1, 3)
    with he.EncryptedReplay(3, 2) as replay:
        with pytest.raises(ValueError, match=message):
            call(replay)
        fill(replay, rows)
        assert_right(replay, rows, np.ones((3, 2)))
