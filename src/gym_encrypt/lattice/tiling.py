"""How a matrix lies in the coefficients of polynomials, so that one product of them sums many numbers.

A matrix is cut into tiles, one to a polynomial. Entry (i, j) of a tile is the coefficient of
X ** (i * row step + j * column step). The other factor holds its entry j at X ** (-j * column step), so the
product has the sum over j at X ** (i * row step). The same tile serves the transposed product, with rows and
columns changing places. The column step leaves gaps, in which several vectors are multiplied at once, each in
its own lane. This is the packing of Cheetah (Huang et al., 2022).
"""

import math
from typing import NamedTuple

import numpy as np

from gym_encrypt.lattice.hazmat import MAX_TERMS, Words
from gym_encrypt.lattice.parameters import MATRICES

BLOCK_ROWS = 64
"""A matrix is stored in blocks of this many rows."""

MAX_COLUMNS = 2048
MAX_BLOCKS = 64
"""The most blocks in one product."""

MAX_LANES = 4
"""Each lane makes a product's messages shorter, and adds the size of a dense copy to the stored matrix."""

_USUAL_BLOCKS = 32
_DEGREE = MATRICES.degree


class Axis(NamedTuple):
    """The rows or the columns of a tile: how many there are, and the exponents between neighbours."""

    length: int
    step: int

    def exponents(self) -> Words:
        """The exponent of each row or column."""
        return np.arange(self.length) * self.step


class Tiling:
    """The layout of blocks with ``columns`` columns, for products with ``lanes`` vectors at once.

    Attributes:
        row_axis: A tile's rows.
        column_axis: A tile's columns.
        row_tiles: How many tiles lie above each other in a block.
        column_tiles: How many tiles lie side by side.
    """

    def __init__(self, columns: int, lanes: int) -> None:
        self.columns = columns
        self.lanes = lanes
        tile_rows = min(BLOCK_ROWS, BLOCK_ROWS // 2, key=self._traffic)
        tile_columns = _DEGREE // (tile_rows * lanes)
        self.row_axis = Axis(tile_rows, tile_columns * lanes)
        self.column_axis = Axis(tile_columns, lanes)
        self.row_tiles = BLOCK_ROWS // tile_rows
        self.column_tiles = math.ceil(columns / tile_columns)

    def _traffic(self, tile_rows: int) -> float:
        """How many ciphertexts a usual product sends and returns."""
        column_tiles = math.ceil(self.columns / (_DEGREE // (tile_rows * self.lanes)))
        if column_tiles > MAX_TERMS:
            return math.inf
        return column_tiles + _USUAL_BLOCKS * BLOCK_ROWS // tile_rows

    def summed_and_kept(self, transposed: bool) -> tuple[Axis, Axis]:
        """The axis over which a product sums, and the one that its result has."""
        if transposed:
            return self.row_axis, self.column_axis
        return self.column_axis, self.row_axis

    def counts(self, blocks: int, transposed: bool) -> tuple[int, int]:
        """How many polynomials the factor of a product with ``blocks`` blocks has, and its result."""
        if transposed:
            return blocks * self.row_tiles, self.column_tiles
        return self.column_tiles, blocks * self.row_tiles

    def pack_block(self, block: Words) -> Words:
        """The polynomials of a block's tiles, row by row."""
        padded = np.zeros((BLOCK_ROWS, self.column_tiles * self.column_axis.length), np.int64)
        padded[:, : self.columns] = block
        tiles = padded.reshape(self.row_tiles, self.row_axis.length, self.column_tiles, -1).swapaxes(1, 2)
        exponents = self.row_axis.exponents()[:, None] + self.column_axis.exponents()
        polynomials = np.zeros((self.row_tiles, self.column_tiles, _DEGREE), np.int64)
        polynomials[:, :, exponents] = tiles
        return polynomials.reshape(-1, _DEGREE)

    def pack_factor(self, vectors: Words, transposed: bool) -> Words:
        """The polynomials of up to ``lanes`` vectors, which are the columns of ``vectors``."""
        summed, _ = self.summed_and_kept(transposed)
        length, lanes = vectors.shape
        count = math.ceil(length / summed.length)
        padded = np.zeros((count * summed.length, lanes), np.int64)
        padded[:length] = vectors
        exponents = np.arange(lanes) - summed.exponents()[:, None]
        # In this ring X ** -e is -X ** (degree - e).
        signs = np.where(exponents < 0, -1, 1)
        polynomials = np.zeros((count, _DEGREE), np.int64)
        polynomials[:, exponents] = signs * padded.reshape(count, summed.length, lanes)
        return polynomials

    def result_exponents(self, transposed: bool) -> Words:
        """Where each polynomial of a product holds its results, lane after lane for each of them."""
        _, kept = self.summed_and_kept(transposed)
        return (kept.exponents()[:, None] + np.arange(self.lanes)).ravel()
