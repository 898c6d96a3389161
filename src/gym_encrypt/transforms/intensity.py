"""The fixed table of intensities for MiniGrid's tiles."""

import itertools
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from gym_encrypt.transforms.base import UINT8, Array, Transform, byte_space
from gym_encrypt.transforms.padding import WALL

FLOOR, GOAL = 0, 50
DIRECTIONS = (140, 178, 217, 255)
"""The agent facing right, down, left and up."""

SPARE = tuple(value for value in range(256) if value not in (FLOOR, GOAL, WALL, *DIRECTIONS))
"""The intensities left for all other tiles."""

# The gray of a floor, a wall and a goal tile, drawn at 8 pixels and averaged.
_NAMED = {8: FLOOR, 100: WALL, 150: GOAL}


class Intensity(Transform):
    """Map gray levels through the table. Levels up to 251 stay distinct, and none becomes a direction."""

    def __init__(self, source: Space[Any]) -> None:
        super().__init__(source)
        self.space = byte_space(*self.shape)
        spare = itertools.chain(SPARE, itertools.repeat(SPARE[-1]))
        self._table = np.array([_NAMED[g] if g in _NAMED else next(spare) for g in range(256)], UINT8)

    def _many(self, batch: Array) -> Array:
        return self._table.take(batch)

    _one = _many
