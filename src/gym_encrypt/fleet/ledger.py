"""A source's record of how often each of its samples has been used."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from gym_encrypt.fleet.errors import RunLimitError
from gym_encrypt.fleet.transitions import Transitions

_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"GEfl", "big")


class Ledger:
    """A limit on the fits in which a source's samples take part, kept in an SQLite file.

    Runs are counted for each sample, so reordering, trimming or extending a data set does not renew it.

    Args:
        path: The file, which is made if absent. It holds a hash of each sample; keep it as private as they.
        limit: The most fits for any one sample.
    """

    def __init__(self, path: str | os.PathLike[str], limit: int = 1) -> None:
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"limit must be a whole number of runs, at least 1, not {limit!r}.")
        self.path = Path(path).absolute()
        self.limit = limit
        os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        with self._transaction() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.execute("CREATE TABLE runs (sample BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID")
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {_VERSION}")
            found = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
            if found != (_APPLICATION_ID, _VERSION):
                raise sqlite3.DatabaseError("another program or version wrote it")

    def runs(self, samples: Transitions) -> int:
        """Return the number of fits in which the most used of ``samples`` has taken part."""
        with self._transaction() as database:
            return _most_runs(database, _digests(samples))

    def check(self, samples: Transitions) -> None:
        """Raise ``RunLimitError`` if ``samples`` may not be used again."""
        self._enforce(self.runs(samples))

    def charge(self, samples: Transitions) -> None:
        """Record one more fit, or raise ``RunLimitError``."""
        digests = _digests(samples)
        with self._transaction() as database:
            self._enforce(_most_runs(database, digests))
            database.executemany(
                "INSERT INTO runs VALUES (?, 1) ON CONFLICT (sample) DO UPDATE SET count = count + 1", digests
            )

    def _enforce(self, runs: int) -> None:
        if runs >= self.limit:
            raise RunLimitError(
                f"Some of these samples have been in {runs} fit(s), and the limit of {self.path} is "
                f"{self.limit}. Each fit tells the target more about them. Use new samples, or raise limit=."
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                # Taking the write lock first keeps two processes from both spending the last run.
                database.execute("BEGIN IMMEDIATE")
                yield database
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"Cannot use {self.path} as a version {_VERSION} ledger: {error}. Pass this source's ledger."
            ) from error


def _digests(samples: Transitions) -> list[tuple[bytes]]:
    # Single precision, and no negative zero, so that a sample stays the same in either float type.
    rows = (samples.rows().astype(np.float32) + 0).astype("<f4")
    return [(digest,) for digest in sorted({hashlib.sha256(row.tobytes()).digest() for row in rows})]


def _most_runs(database: sqlite3.Connection, digests: list[tuple[bytes]]) -> int:
    query = "SELECT count FROM runs WHERE sample = ?"
    return max((int(count) for digest in digests for (count,) in database.execute(query, digest)), default=0)
