"""The CSV file: one row for each finished run."""

from __future__ import annotations

import csv
import io
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

TENTHS = range(1, 11)
TRAINING_COLUMNS = [f"training_{tenth}" for tenth in TENTHS]
GREEDY_COLUMNS = [f"greedy_{tenth}" for tenth in TENTHS]
COLUMNS = ["cell", "seed", "options", *TRAINING_COLUMNS, *GREEDY_COLUMNS, "note"]


@dataclass(frozen=True)
class Result:
    """One run.

    Attributes:
        cell: The cell's name.
        seed: It also chose the key.
        options: The flags that differ from the thesis's preset.
        training: The mean return of the training episodes in each tenth of the run. NaN is an empty field.
        greedy: The greedy return after each tenth. A baseline has only the last.
        note: A blind policy's chance of each action, or what a run of the linear Q-learner cost.
    """

    cell: str
    seed: int
    options: str
    training: tuple[float, ...]
    greedy: tuple[float, ...]
    note: str = ""

    @property
    def identity(self) -> tuple[str, int, str]:
        """Two runs that agree in these are the same run."""
        return self.cell, self.seed, self.options


def _parse(row: list[str]) -> Result:
    if len(row) != len(COLUMNS):
        raise ValueError(f"it has {len(row)} fields, not {len(COLUMNS)}")
    cell, seed, options, *fields, note = row
    numbers = tuple(float(field or "nan") for field in fields)
    training = numbers[: len(TENTHS)]
    greedy = numbers[len(TENTHS) :]
    if not math.isfinite(greedy[-1]):
        raise ValueError(f"it has no {GREEDY_COLUMNS[-1]}")
    return Result(cell, int(seed), options, training, greedy, note)


def _format(number: float) -> str:
    if math.isnan(number):
        return ""
    return f"{number:.4g}"


def _filled_rows(text: str) -> list[tuple[int, list[str]]]:
    """Each row that is not blank, after its line number."""
    rows = []
    for line, raw_row in enumerate(csv.reader(io.StringIO(text)), start=1):
        row = [field.strip() for field in raw_row]
        if any(row):
            rows.append((line, row))
    return rows


def read(path: Path) -> list[Result]:
    """The runs in ``path``, or none if there is no such file yet."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return []
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8, or pass another --csv.") from None
    rows = _filled_rows(text)
    if not rows:
        return []
    _, header = rows[0]
    if header != COLUMNS:
        raise ValueError(
            f"{path} does not start with the header {','.join(COLUMNS[:4])},...,{COLUMNS[-1]}. "
            "Save it with commas and those columns, or pass another --csv."
        )
    found: dict[tuple[str, int, str], Result] = {}
    for line, row in rows[1:]:
        try:
            result = _parse(row)
        except ValueError as error:
            raise ValueError(
                f"Line {line} of {path} is no result: {error}. Mend it, or delete it to run it again."
            ) from None
        found.setdefault(result.identity, result)
    return list(found.values())


def append(path: Path, results: Iterable[Result]) -> None:
    """Add each result as it comes, so that an interruption loses only unfinished runs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        file.seek(0)
        text = file.read()
        if text and not text.endswith("\n"):
            file.write("\n")
        # A spreadsheet saves an empty file as a byte order mark, line ends and commas.
        if not text.strip("\ufeff\r\n\t ,"):
            writer.writerow(COLUMNS)
        file.flush()
        for result in results:
            fields = [_format(number) for number in result.training + result.greedy]
            writer.writerow([*result.identity, *fields, result.note])
            file.flush()
            os.fsync(file.fileno())
