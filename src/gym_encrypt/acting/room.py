"""The features on which a MiniGrid room is trained."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from gym_encrypt.pipelines.tiles import RoomWrapper
from gym_encrypt.transforms import Array
from gym_encrypt.wrappers.base import Env, name_of
from gym_encrypt.wrappers.undo import layers_of

_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))


class RoomFeatures(RoomWrapper):
    """Eight features of a MiniGrid room, from where the agent stands, on which a linear policy can steer.

    They say whether the way ahead, right and left is blocked; how far the goal is ahead and to the right,
    over the room's size; the signs of those two; and whether the goal is straight ahead.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation_space = Box(-1, 1, (8,), np.float32)
        self._grid: Any = None
        self._goal: tuple[int, int] | None = None

    def observation(self, observation: Any) -> Array:
        """Read the features off the grid."""
        room = self._room
        if room.grid is not self._grid:
            self._grid = room.grid
            goals = (i for i, cell in enumerate(room.grid.grid) if cell and cell.type == "goal")
            self._goal = next((divmod(index, room.width) for index in goals), None)
        x, y = map(int, room.agent_pos)
        ahead, right, left = (_STEPS[(room.agent_dir + turn) % 4] for turn in (0, 1, 3))
        cells = (room.grid.get(x + dx, y + dy) for dx, dy in (ahead, right, left))
        blocked = [cell is not None and (not cell.can_overlap() or cell.type == "lava") for cell in cells]
        row, column = self._goal or (y, x)
        far, side = ((column - x) * dx + (row - y) * dy for dx, dy in (ahead, right))
        size = max(room.width, room.height)
        signs = (far > 0) - (far < 0), (side > 0) - (side < 0)
        return np.array([*blocked, far / size, side / size, *signs, far > 0 and side == 0], np.float32)


def check_room(env: Env) -> None:
    """Refuse a room whose task is more than walking to a goal, as ``RoomFeatures`` does not show it."""
    if not any(isinstance(layer, RoomFeatures) for layer in layers_of(env)):
        return
    room: Any = env.unwrapped
    kinds = {cell.type for cell in room.grid.grid if cell}
    if "goal" not in kinds or "door" in kinds:
        raise ValueError(
            f"{name_of(env)} has doors or no goal, and the eight features of a room show only the walls and "
            "the way to the goal. Pass the env in a wrapper that gives features of your own."
        )
