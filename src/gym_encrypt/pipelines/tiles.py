"""MiniGrid without drawing: each tile's intensity is looked up."""

import functools
import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np

from gym_encrypt.pipelines.missions import DIGEST_BYTES, encode_mission
from gym_encrypt.transforms import Array
from gym_encrypt.transforms.base import UINT8, byte_space, whole_numbers
from gym_encrypt.transforms.intensity import DIRECTIONS, FLOOR, GOAL, SPARE
from gym_encrypt.transforms.padding import WALL
from gym_encrypt.wrappers.base import Env, Info, Step
from gym_encrypt.wrappers.minigrid import room_of

_COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
_NUMPY = (np.integer, np.ndarray)
_FIXED = frozenset({"wall", "goal", "lava", "floor"})
_IGNORE_OBSERVATIONS = (gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit)
# The most words in a mission of MiniGrid or BabyAI, and in one that BabyAI joins from up to four.
_MISSION_WORDS = 20
_JOINED_MISSION_WORDS = 72


@functools.cache
def _tables() -> tuple[dict[tuple[str, str, int], int], dict[int, tuple[int, ...]]]:
    """The intensity of each tile, and of the agent's four directions on each tile that it can enter."""
    # A stride coprime to the 249 spare values visits each once, and keeps related tiles far apart.
    spare = (SPARE[index * 95 % len(SPARE)] for index in range(1, len(SPARE)))
    tiles = {("wall", "grey", 0): WALL, ("goal", "green", 0): GOAL}
    agent: dict[int, tuple[int, ...]] = {FLOOR: DIRECTIONS, GOAL: DIRECTIONS}
    kinds = [(name, 0) for name in ("wall", "goal", "lava", "floor", "key", "ball", "box", "door")]
    for (name, state), colour in itertools.product([*kinds, ("door", 1), ("door", 2)], _COLOURS):
        if (name, colour, state) not in tiles:
            tiles[name, colour, state] = value = next(spare)
            if name in ("goal", "lava", "floor", "door") and state == 0:
                agent[value] = tuple(itertools.islice(spare, 4))
    return tiles, agent


class RoomWrapper(gym.ObservationWrapper[Array, Any, Any], gym.utils.RecordConstructorArgs):
    """Reads its observation off the grid, and so spares MiniGrid the partial view, most of its step."""

    def __init__(self, env: Env) -> None:
        self._room = room_of(env, type(self).__name__)
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        while isinstance(env, _IGNORE_OBSERVATIONS):
            env = env.env
        # A subclass from elsewhere may read the view that it is given.
        is_ours = type(self).observation.__module__.startswith("gym_encrypt.")
        self._view_unused = is_ours and env is self._room
        self._old_view: Any = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Reset the room."""
        view, info = self.env.reset(seed=seed, options=options)
        if self._view_unused:
            self._old_view = view
        return self.observation(view), info

    def step(self, action: Any) -> Step:
        """Step the room."""
        if self._old_view is None:
            return super().step(action)
        # For this call only, the room returns an old view, which Gymnasium's checker finds well-formed.
        self._room.gen_obs = self._copy_old_view
        try:
            # MiniGrid compares the action with an enum, which takes microseconds for a NumPy integer.
            number = int(action) if isinstance(action, _NUMPY) and not action.ndim else action
            view, reward, terminated, truncated, info = self.env.step(number)
        finally:
            # Another thread's step may have removed it. A plain try is quicker than contextlib.suppress.
            try:  # noqa: SIM105
                del self._room.gen_obs
            except AttributeError:
                pass
        return self.observation(view), reward, terminated, truncated, info

    def _copy_old_view(self) -> Info:
        return {**self._old_view, "image": self._old_view["image"].copy()}


class TileImage(RoomWrapper):
    """Observe a whole MiniGrid room as one byte per tile.

    In an empty room these are the bytes of ``FullFrame``, ``Downsample``, ``Grayscale`` and
    ``DirectionEncode``. In richer rooms every kind, colour and state of tile has a value of its own. As in
    the picture, the mission and what the agent carries are not shown: :class:`TaskImage` adds them.

    Example:
        >>> import gym_encrypt as ge
        >>> ge.TileImage(ge.make_raw("MiniGrid-DoorKey-6x6-v0")).observation_space
        Box(0, 255, (6, 6), uint8)
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._shape = self._room.height, self._room.width
        self.observation_space = byte_space(*self._shape)
        self._tiles, self._agent = _tables()
        # The last grid's cells, its picture, and where it can change. They are one value, so that a thread
        # never finds parts of two grids.
        self._drawn: tuple[list[Any], bytearray, list[int]] = ([], bytearray(), [])

    def _intensity(self, cell: Any) -> int:
        try:
            return self._tiles[cell.type, cell.color, cell.encode()[2]]
        except KeyError:
            raise ValueError(
                f"{type(self).__name__} has no intensity for a {cell.color} {cell.type}. "
                "Pass preprocess=False to make, or draw the room with FullFrame."
            ) from None

    def observation(self, observation: Any) -> Array:
        """Look the tiles up."""
        room = self._room
        cells, background, changing = self._drawn
        if room.grid.grid != cells:
            cells = room.grid.grid.copy()
            background = bytearray([FLOOR if cell is None else self._intensity(cell) for cell in cells])
            changing = [index for index, cell in enumerate(cells) if cell and cell.type not in _FIXED]
            self._drawn = cells, background, changing
        picture = background + self._footer()
        for index in changing:
            picture[index] = self._intensity(cells[index])
        column, row = room.agent_pos
        index = int(row) * self._shape[1] + int(column)
        picture[index] = self._agent.get(picture[index], DIRECTIONS)[room.agent_dir]
        return np.ndarray(self._shape, UINT8, picture)

    def _footer(self) -> bytes:
        """The rows below the room."""
        return b""


class TaskImage(TileImage):
    """Observe a MiniGrid room as :class:`TileImage` does, with a few more rows below it.

    The first byte of those rows is the tile value of what the agent carries, or 0. The mission follows, at
    one byte per word. The last four bytes are 0, unless the mission is too long or has words that MiniGrid
    and BabyAI do not use. Then they are a digest of it, so that it still differs from other missions.

    Args:
        env: A MiniGrid or BabyAI env.
        words: How many words to have room for. By default, enough for the env's longest mission.

    Example:
        >>> import gym_encrypt as ge
        >>> ge.TaskImage(ge.make_raw("MiniGrid-DoorKey-6x6-v0")).observation_space
        Box(0, 255, (11, 6), uint8)
    """

    def __init__(self, env: Env, words: int | None = None) -> None:
        room = room_of(env, type(self).__name__)
        if words is None:
            joins_missions = {"and", "seq"}.intersection(getattr(room, "instr_kinds", ()))
            words = _JOINED_MISSION_WORDS if joins_missions else _MISSION_WORDS
        (words,) = whole_numbers(words, 1, 1, "words")
        gym.utils.RecordConstructorArgs.__init__(self, words=words)
        super().__init__(env)
        rows = math.ceil((1 + words + DIGEST_BYTES) / room.width)
        self._mission_bytes = rows * room.width - 1
        self._shape = room.height + rows, room.width
        self.observation_space = byte_space(*self._shape)

    def _footer(self) -> bytes:
        room = self._room
        mission = encode_mission(room.mission, self._mission_bytes)
        if room.carrying is None:
            return b"\0" + mission
        return self._intensity(room.carrying).to_bytes() + mission


class ThreeActions(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Offer only left, right and forward, which are MiniGrid's first three actions."""

    def __init__(self, env: Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self.action_space = gym.spaces.Discrete(3)
