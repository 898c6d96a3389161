"""The same replay with no encryption, to compare with and to tune on."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError
from gym_encrypt.lattice.tiling import BLOCK_ROWS
from gym_encrypt.training.qlearning.replay import DEFAULT_CAPACITY, Replay
from gym_encrypt.training.qlearning.store import ChunkStore
from gym_encrypt.transforms import Array, Floats


class ClearReplay(Replay):
    """Has the methods of ``EncryptedReplay``, and **keeps everything in the clear**.

    Args:
        features: How many features a state has, up to 2,048.
        actions: How many actions there are, up to 64.
        folder: Where the chunks are kept, to go on with later. By default, a temporary folder.
        capacity: How many chunks of 63 steps to keep. Older ones are dropped.
        seed: Fixes which chunks are drawn. The same seed draws the same in an ``EncryptedReplay``.
    """

    def __init__(
        self,
        features: int,
        actions: int,
        folder: StrPath | None = None,
        *,
        capacity: int = DEFAULT_CAPACITY,
        seed: int | None = None,
    ) -> None:
        super().__init__(features, actions, capacity, seed)
        self._owned = contextlib.ExitStack()
        if folder is None:
            folder = self._owned.enter_context(tempfile.TemporaryDirectory(prefix="gym-encrypt-"))
        self._files = ChunkStore(
            Path(folder), self.capacity, {"features": self.features, "actions": self.actions}
        )
        self.chunks = self._files.count()

    def _store(self, block: Floats, rows: Array) -> None:
        self._files.add(self.chunks, rows.tobytes(), block.astype("<f8").tobytes())

    def _read(self, chunks: list[int]) -> tuple[Array, Floats]:
        rows = np.empty((len(chunks), BLOCK_ROWS), self._row_type)
        blocks = np.empty((len(chunks), BLOCK_ROWS, self.features), "<f8")
        with self._files.reading(chunks) as files:
            for file, chunk_rows, block in zip(files, rows, blocks, strict=True):
                file.readinto(chunk_rows.view(np.uint8).data)
                if file.readinto(block.data) != block.nbytes:
                    raise FormatError(f"{file.name} is truncated. Restore it from a copy.")
        return rows, blocks

    def _multiply(self, chunks: list[int], weights: Floats) -> tuple[Floats, Array, Floats]:
        rows, blocks = self._read(chunks)
        return blocks @ weights, rows, blocks

    def _multiply_transposed(self, chunks: list[int], errors: Floats, blocks: Floats) -> Floats:
        return (errors.reshape(-1, self.actions).T @ blocks.reshape(-1, self.features)).T

    def close(self) -> None:
        """Delete a temporary folder. Steps that do not yet fill a chunk are dropped."""
        self._owned.close()
