"""A replay's chunks on disk. Each has a file, which is there whole or not at all."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gym_encrypt import container
from gym_encrypt.errors import FormatError, ProtocolError

_KIND = "replay"
_VERSION = 1


class ChunkStore:
    """Keeps the latest ``capacity`` chunks in ``folder``. A chunk is a record, and then a block of features.

    Args:
        folder: It is made if it is missing.
        capacity: How many chunks to keep.
        sizes: All else that the files' layout depends on. A folder that was made for others is refused.
    """

    def __init__(self, folder: Path, capacity: int, sizes: Mapping[str, int]) -> None:
        self._folder = folder
        self._capacity = capacity
        wanted = {**sizes, "capacity": capacity}
        description = folder / "replay.bin"
        if not description.exists():
            folder.mkdir(parents=True, exist_ok=True)
            container.save(description, container.pack(_KIND, _VERSION, wanted))
        found = container.load(description, _VERSION, _KIND).fields
        if found != wanted:
            raise ValueError(
                f"The replay was made with {found}, and cannot go on with {wanted}. Use the sizes that it "
                "was made with, or another name."
            )

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.chunk"

    def count(self) -> int:
        """How many chunks there have been, with those that are no longer kept."""
        return max((int(path.stem) + 1 for path in self._folder.glob("[0-9]*.chunk")), default=0)

    def add(self, number: int, record: bytes, block: bytes) -> None:
        """Store the next chunk. The last one may come again, as its sender may have missed the answer."""
        path = self._path(number)
        if path.exists():
            with self.reading([number]) as (file,):
                if file.read(len(record)) != record:
                    raise ProtocolError("Another process has added to this replay. Stop one of the two.")
            return
        if number != self.count():
            raise ProtocolError(f"Got chunk {number}, but chunk {self.count()} is due.")
        draft = self._folder / "draft"
        with draft.open("wb") as new_file:
            new_file.write(record)
            new_file.write(block)
            new_file.flush()
            os.fsync(new_file.fileno())
        draft.replace(path)
        # A crash just here leaves a chunk too many, which goes with the next.
        for old_number in number - self._capacity - 1, number - self._capacity:
            self._path(old_number).unlink(missing_ok=True)

    @contextlib.contextmanager
    def reading(self, numbers: Sequence[int]) -> Iterator[list[io.FileIO]]:
        """The open files of these chunks."""
        with contextlib.ExitStack() as stack:
            try:
                files = [stack.enter_context(io.FileIO(self._path(number))) for number in numbers]
            except FileNotFoundError as error:
                name = Path(error.filename).name
                raise FormatError(f"The replay has no file {name}. Restore its folder from a copy.") from None
            yield files
