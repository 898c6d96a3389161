"""The files of one training run, and the lock that keeps other runs out."""

import contextlib
import shutil
from pathlib import Path

from gym_encrypt.container import StrPath
from gym_encrypt.extras import require


class Folder:
    """The paths of a run's files."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.checkpoint = self.path / "checkpoint.bin"
        self.policy = self.path / "policy.bin"
        self.features = self.path / "features.bin"
        self.curve = self.path / "curve.svg"
        self.key = self.path / "replay.key"
        self.replay = self.path / "replay"
        self.table = self.path / "curve.csv"

    def claim(self) -> contextlib.ExitStack:
        """Make the folder, and keep other runs out of it until the result is closed or this process ends."""
        filelock = require("filelock", "he")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", thread_local=False)
        claimed = contextlib.ExitStack()
        try:
            claimed.enter_context(lock.acquire(blocking=False))
        except filelock.Timeout:
            raise ValueError(
                f"Another run is using {self.path}. Wait for it to end, or pass another folder."
            ) from None
        if is_new:
            claimed.callback(self._remove_if_unused)
        return claimed

    def _remove_if_unused(self) -> None:
        if [path.name for path in self.path.glob("*")] == [".lock"]:
            shutil.rmtree(self.path, ignore_errors=True)

    def foreign_policy(self) -> ValueError:
        """The error for a policy in this folder that this run did not make."""
        return ValueError(
            f"{self.policy} is not from this run, and training would overwrite it. Move it away, or pass "
            "another folder."
        )
