import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from fleet.support import make_samples

from gym_encrypt import fleet

SAMPLES = make_samples(20)


def reshaped(change):
    return fleet.Transitions(*map(change, (SAMPLES.states, SAMPLES.actions, SAMPLES.next_states)))


def restore(path, extra=""):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((Path(__file__).parent / "ledger_v1.sql").read_text() + extra)
    return path


def test_the_limit_outlasts_the_object_and_spares_new_samples(tmp_path):
    for _ in range(2):
        fleet.Ledger(tmp_path / "runs", limit=2).charge(SAMPLES)
    ledger = fleet.Ledger(tmp_path / "runs", limit=2)
    with pytest.raises(fleet.RunLimitError, match="in 2 fit"):
        ledger.charge(SAMPLES)
    assert (ledger.runs(SAMPLES), ledger.runs(make_samples(20, seed=1))) == (2, 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a[::-1],
        lambda a: a[3:4],
        lambda a: np.vstack([a, a[:1] + 1]),
        lambda a: a.astype(np.float32),
    ],
)
def test_reworking_a_data_set_does_not_renew_it(tmp_path, change):
    ledger = fleet.Ledger(tmp_path / "runs")
    ledger.charge(SAMPLES)
    with pytest.raises(fleet.RunLimitError):
        ledger.check(reshaped(change))


def test_a_repeated_sample_counts_once_in_a_run(tmp_path):
    ledger = fleet.Ledger(tmp_path / "runs")
    ledger.charge(reshaped(lambda a: a.repeat(2, axis=0)))
    assert ledger.runs(SAMPLES) == 1


def test_concurrent_runs_cannot_overspend(tmp_path):
    ledger = fleet.Ledger(tmp_path / "runs", limit=3)
    with ThreadPoolExecutor(8) as pool:
        errors = [run.exception() for run in [pool.submit(ledger.charge, SAMPLES) for _ in range(8)]]
    assert sum(isinstance(error, fleet.RunLimitError) for error in errors) == 5
    assert ledger.runs(SAMPLES) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_the_file_is_private(tmp_path):
    assert fleet.Ledger(tmp_path / "runs").path.stat().st_mode & 0o077 == 0


def test_the_file_holds_no_sample(tmp_path):
    ledger = fleet.Ledger(tmp_path / "runs")
    ledger.charge(SAMPLES)
    stored = ledger.path.read_bytes()
    assert not any(row.astype(kind).tobytes() in stored for row in SAMPLES.rows() for kind in ("<f4", "<f8"))


def test_version_1_is_read(tmp_path):
    ledger = fleet.Ledger(restore(tmp_path / "runs"))
    assert ledger.runs(fleet.Transitions([[0.5, -0.0]], [[1.0]], [[0.25, 2.0]])) == 2


def test_other_files_are_refused(tmp_path):
    (tmp_path / "notes").write_text("not a database, and longer than nothing")
    for path in (tmp_path / "notes", restore(tmp_path / "newer", "PRAGMA user_version = 2;")):
        with pytest.raises(ValueError, match="version 1 ledger"):
            fleet.Ledger(path)


def test_a_limit_below_one_is_refused(tmp_path):
    with pytest.raises(ValueError, match="at least 1"):
        fleet.Ledger(tmp_path / "runs", limit=0)
