"""The files of one training run."""

from __future__ import annotations

import contextlib
import csv
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gym_encrypt.container import StrPath
from gym_encrypt.extras import require
from gym_encrypt.he import PolynomialPolicy
from gym_encrypt.training.checkpoint import Checkpoint, Point
from gym_encrypt.training.options import Options
from gym_encrypt.training.trainer import Trainer

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 620, 40, 300


class Folder:
    """``checkpoint``, ``policy`` and the curve are the provider's. ``features`` is the owner's."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.checkpoint = self.path / "checkpoint.bin"
        self.policy = self.path / "policy.bin"
        self.features = self.path / "features.bin"
        self.curve = self.path / "curve.svg"

    def claim(self) -> contextlib.ExitStack:
        """Make the folder, and keep other runs out of it until the result is closed or this process ends."""
        filelock = require("filelock", "he")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", thread_local=False)
        with contextlib.ExitStack() as claimed:
            try:
                claimed.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                raise ValueError(
                    f"Another run is using {self.path}. Wait for it to end, or pass another folder."
                ) from None
            if is_new:
                claimed.callback(self._remove_if_unused)
            if not self.checkpoint.exists():
                self._check_policy(None)
            return claimed.pop_all()

    def _remove_if_unused(self) -> None:
        if [path.name for path in self.path.iterdir()] == [".lock"]:
            shutil.rmtree(self.path, ignore_errors=True)

    def resume(self, options: Options, encrypted: bool = True) -> Trainer | None:
        """The training that the folder holds, if any."""
        if not self.checkpoint.exists():
            return None
        checkpoint = Checkpoint.load(self.checkpoint)
        trainer = Trainer(checkpoint.task, options, encrypted, checkpoint)
        self._check_policy(trainer)
        return trainer

    def _check_policy(self, trainer: Trainer | None) -> None:
        if self.policy.exists() and not (trainer and trainer.made(PolynomialPolicy.load(self.policy))):
            raise ValueError(
                f"{self.policy} is not from this run, and training would overwrite it. Move it away, or pass "
                "another folder."
            )

    def record(self, trainer: Trainer) -> None:
        """Write the checkpoint, the best policy so far, and the learning curve."""
        trainer.state.save(self.checkpoint)
        self._check_policy(trainer)
        trainer.policy.save(self.policy)
        with self.curve.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([Point._fields, *trainer.state.curve])
        self.curve.write_text(_draw(trainer.state.curve), encoding="utf-8")


def _draw(curve: Sequence[Point]) -> str:
    low, high = min(point.mean_return for point in curve), max(point.mean_return for point in curve)
    last = curve[-1].generation
    line, dots = [], []
    for point in curve:
        x = np.interp(point.generation, (0, last), (_LEFT, _RIGHT))
        y = np.interp(point.mean_return, (low, high), (_BOTTOM, _TOP))
        if point.kind == "explore":
            line.append(f"{x:.1f},{y:.1f}")
        else:
            dots.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="#d55e00"/>')
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 340" font="13px sans-serif">
<rect width="640" height="340" fill="white"/>
<text x="{_LEFT}" y="22">Mean return of the candidates (line) and of validated policies (dots)</text>
<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="gray"/>
<g text-anchor="end"><text x="64" y="{_TOP + 4}">{high:.4g}</text><text x="64" y="{_BOTTOM}">{low:.4g}</text>
<text x="{_RIGHT}" y="322">generation {last}</text></g>
<polyline points="{" ".join(line)}" fill="none" stroke="#0072b2" stroke-width="2"/>{"".join(dots)}</svg>
"""
