"""The provider's half of an encrypted replay. It stores ciphertext and multiplies it, and holds no key."""

import contextlib
import threading
from pathlib import Path
from typing import Self

from gym_encrypt.container import StrPath
from gym_encrypt.errors import ProtocolError
from gym_encrypt.keys import derive
from gym_encrypt.lattice.products import Multiplier
from gym_encrypt.lattice.tiling import Tiling
from gym_encrypt.protocol import Service, Turns, receive
from gym_encrypt.training.folder import Folder
from gym_encrypt.training.qlearning.messages import SERVICE, Add, Multiply, Open, Product, Stored
from gym_encrypt.training.qlearning.store import ChunkStore

DEFAULT_QUOTA = 4 << 30
DEFAULT_REPLAYS = 8


class ReplayService(Service):
    """Keeps each owner's replay on disk. ``remote.Server(service)`` puts it on the network.

    Args:
        folder: Where the replays are kept. It is locked until :meth:`close`.
        quota: The most bytes of chunks in one replay. One that could outgrow it is refused at the start.
        replays: The most replays in the folder.
    """

    name = SERVICE
    entry = "he.EncryptedReplay or gym-encrypt connect"

    def __init__(self, folder: StrPath, quota: int = DEFAULT_QUOTA, replays: int = DEFAULT_REPLAYS) -> None:
        if quota < 1 or replays < 1:
            raise ValueError(f"quota and replays must be 1 or more, not {quota} and {replays}.")
        self._folder = Path(folder)
        self._quota = quota
        self._replays = replays
        self._writing = threading.Lock()
        self._claim: contextlib.ExitStack = Folder(folder).claim()

    def converse(self) -> Turns[None]:
        """Open one replay, and answer requests on it until the owner leaves."""
        opening = yield from receive(Open)
        multiplier = Multiplier(Tiling(opening.features, opening.lanes))
        store = self._open(opening, multiplier.block_bytes)
        yield Stored(store.count())
        while True:
            request = yield from receive(Add, Multiply)
            if isinstance(request, Add):
                if len(request.record) != opening.record_bytes:
                    raise ProtocolError(f"A record of this replay must have {opening.record_bytes} bytes.")
                block = multiplier.to_stored(request.block)
                with self._writing:
                    store.add(request.number, request.record, block)
                yield Stored(request.number + 1)
            elif isinstance(request, Multiply):
                with store.reading(request.chunks) as files:
                    records = b"".join(file.read(opening.record_bytes) for file in files)
                    product = multiplier.multiply(files, request.factor, request.transposed)
                yield Product(product, records if request.with_records else b"")

    def _open(self, opening: Open, block_bytes: int) -> ChunkStore:
        chunk_bytes = block_bytes + opening.record_bytes
        # The oldest chunk goes only once the newest is safe.
        most_chunks = max(0, self._quota // chunk_bytes - 1)
        if opening.capacity > most_chunks:
            raise ValueError(
                f"A replay of {opening.capacity} chunks of {chunk_bytes:,} bytes is over the provider's "
                f"quota of {self._quota:,} bytes. Pass a capacity of at most {most_chunks}, or raise it."
            )
        folder = self._folder / f"replay-{derive(opening.ticket, 'replay-folder', 16).hex()}"
        sizes = {"features": opening.features, "lanes": opening.lanes, "record_bytes": opening.record_bytes}
        with self._writing:
            if not folder.exists() and len(list(self._folder.glob("replay-*"))) >= self._replays:
                raise ValueError(
                    f"The provider holds {self._replays} replays, which is its limit. It must raise the "
                    "limit, or delete the folder of a replay that is no longer needed."
                )
            return ChunkStore(folder, opening.capacity, sizes)

    def close(self) -> None:
        """Leave the folder to other providers."""
        self._claim.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
