"""How values lie in the slots of a message's ciphertexts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Layout(NamedTuple):
    """``vectors`` vectors of ``size`` values, in groups of ``lanes``, each group in ``chunks`` ciphertexts.

    With a group's ciphertexts end to end, value j of its vector l is in slot ``j * stride + l``.
    """

    vectors: int
    size: int
    lanes: int
    stride: int
    chunks: int

    @property
    def groups(self) -> int:
        """How many groups there are."""
        return -(-self.vectors // self.lanes)

    @property
    def ciphertexts(self) -> int:
        """How many ciphertexts there are."""
        return self.groups * self.chunks


def pack(vectors: NDArray[Any], layout: Layout, slots: int) -> NDArray[Any]:
    """The slots of each ciphertext. A value is repeated up to the next one."""
    _, size, lanes, stride, _ = layout
    groups = layout.groups
    padded = np.zeros((groups * lanes, size), vectors.dtype)
    padded[: len(vectors)] = vectors
    out = np.zeros((groups, layout.chunks * slots), vectors.dtype)
    used = out[:, : size * stride].reshape(groups, size, stride // lanes, lanes)
    used[...] = padded.reshape(groups, lanes, size, 1).transpose(0, 2, 3, 1)
    return out.reshape(-1, slots)


def unpack(ciphertexts: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """The vectors in the slots of each ciphertext."""
    count, size, lanes, stride, _ = layout
    used = ciphertexts.reshape(layout.groups, -1)[:, : size * stride].reshape(-1, size, stride)
    return used[:, :, :lanes].transpose(0, 2, 1).reshape(-1, size)[:count].copy()
