"""How the products of many rows with one matrix lie in the slots of ciphertexts. No secrecy rests on this."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gym_encrypt.acting.shares.field import Words

SLOTS = 8192

# So many ciphertexts fit in one message, up and down.
_MOST_UP = 32
_MOST_DOWN = 96
# The relative costs of a ciphertext sent up, of one sent down, and of one product.
_UP = 3.0
_DOWN = 4.3
_PRODUCT = 0.25


def _padded(matrix: Words, rows: int, columns: int) -> Words:
    return np.pad(matrix, [(0, rows - matrix.shape[0]), (0, columns - matrix.shape[1])])


class Tiling(NamedTuple):
    """A ciphertext's slots are a block of ``rows`` by ``inputs`` by ``outputs`` products.

    Each block of rows takes ``up`` ciphertexts from the owner, and ``down`` in reply.
    """

    rows: int
    inputs: int
    outputs: int
    up: int
    down: int

    def spread_rows(self, rows: Words) -> Words:
        """The slots of the owner's ciphertexts for one block of rows."""
        blocks = _padded(rows, self.rows, self.up * self.inputs).reshape(self.rows, self.up, self.inputs)
        return blocks.transpose(1, 0, 2).reshape(self.up, -1).repeat(self.outputs, axis=1)

    def spread_matrix(self, matrix: Words) -> Words:
        """For each reply, the slots by which each of the owner's ciphertexts is multiplied."""
        padded = _padded(matrix, self.up * self.inputs, self.down * self.outputs)
        blocks = padded.reshape(self.up, self.inputs, self.down, self.outputs).transpose(2, 0, 1, 3)
        return np.tile(blocks.reshape(self.down, self.up, -1), self.rows)

    def collect(self, replies: Words) -> Words:
        """Add the slots of the replies up to one row of outputs for each row."""
        sums: Words = replies.reshape(self.down, self.rows, self.inputs, self.outputs).sum(axis=2)
        return sums.transpose(1, 0, 2).reshape(self.rows, -1)


def choose_tiling(rows: int, inputs: int, outputs: int) -> Tiling:
    """The cheapest tiling for ``rows`` rows and a matrix of this size."""
    options = []
    for across, along in itertools.product([1 << power for power in range(SLOTS.bit_length())], repeat=2):
        up = math.ceil(inputs / across)
        down = math.ceil(outputs / along)
        if across * along <= SLOTS and up <= _MOST_UP and down <= _MOST_DOWN:
            tiling = Tiling(SLOTS // across // along, across, along, up, down)
            cost = math.ceil(rows / tiling.rows) * (up * _UP + down * _DOWN + up * down * _PRODUCT)
            options.append((cost, tiling))
    return min(options)[1]
