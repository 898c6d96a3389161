"""The literal way from a MiniGrid room to one byte per tile: draw it, then mark the agent."""

import sys
from typing import Any

import gymnasium as gym

from gym_encrypt.transforms import UINT8, Array, byte_space, describe
from gym_encrypt.transforms.intensity import DIRECTIONS, Intensity
from gym_encrypt.wrappers.base import Env, TransformWrapper, space_of
from gym_encrypt.wrappers.preprocess import Crop, Downsample, Grayscale


def is_minigrid(env: Env) -> bool:
    """Whether ``env`` is a MiniGrid env. It cannot be unless MiniGrid is already imported."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def room_of(env: Env, user: str) -> Any:
    """The ``MiniGridEnv`` under ``env``."""
    space = space_of(env)
    if not is_minigrid(env):
        raise ValueError(
            f"{user} needs a MiniGrid env, but got {type(env.unwrapped).__name__} ({describe(space)}). "
            "Leave it out; Discretize turns other observations into bytes."
        )
    return env.unwrapped


class FullFrame(gym.ObservationWrapper[Array, Any, Any], gym.utils.RecordConstructorArgs):
    """Observe the RGB picture of a whole MiniGrid room, without highlight.

    Unlike MiniGrid's own image wrappers, it rebuilds from ``env.spec``.

    Example:
        >>> import gym_encrypt as ge
        >>> ge.FullFrame(ge.make_raw("MiniGrid-Empty-8x8-v0"), tile_size=8).observation_space
        Box(0, 255, (64, 64, 3), uint8)
    """

    def __init__(self, env: Env, tile_size: int = 8) -> None:
        self._room = room_of(env, "FullFrame")
        gym.utils.RecordConstructorArgs.__init__(self, tile_size=tile_size)
        gym.ObservationWrapper.__init__(self, env)
        self._tile_size = tile_size
        self.observation_space = byte_space(self._room.height * tile_size, self._room.width * tile_size, 3)

    def observation(self, observation: Any) -> Array:
        """Draw the room."""
        frame: Array = self._room.get_frame(highlight=False, tile_size=self._tile_size)
        return frame


def _origin(env: Env, room: Any) -> tuple[int, int] | None:
    """The tile in the observation's top left pixel, or None unless each pixel is known to be one tile."""
    from minigrid import wrappers

    keeps_geometry = (
        Downsample,
        Grayscale,
        gym.wrappers.GrayscaleObservation,
        gym.wrappers.ResizeObservation,
        wrappers.ImgObsWrapper,
    )
    # The part of the source picture that is left, and where it starts, in the observation's pixels.
    size = [float(length) for length in (env.observation_space.shape or ())[:2]]
    pixel, start = [1.0, 1.0], [0.0, 0.0]
    while isinstance(env, gym.Wrapper):
        outer, inner = env.observation_space.shape, env.env.observation_space.shape
        if isinstance(env, Crop):
            for axis in (0, 1):
                before, after = env.transform.border[2 * axis : 2 * axis + 2]
                start[axis] += before * pixel[axis]
                size[axis] += (before + after) * pixel[axis]
        elif isinstance(env, keeps_geometry):
            if outer and inner:
                pixel = [pixel[axis] * outer[axis] / inner[axis] for axis in (0, 1)]
        elif isinstance(env, gym.ObservationWrapper) or outer != inner:
            break
        env = env.env
    draws_room = isinstance(env, FullFrame | wrappers.RGBImgObsWrapper) or (
        isinstance(env, gym.wrappers.AddRenderObservation) and not room.agent_pov
    )
    aligned = all(abs(value - round(value)) < 1e-6 for value in (*start, *size))
    if draws_room and aligned and [round(length) for length in size] == [room.height, room.width]:
        return round(start[0]), round(start[1])
    return None


class DirectionEncode(TransformWrapper):
    """Map a gray MiniGrid room through a fixed table, and show the agent's direction in its pixel.

    Floor is 0, the goal 50 and a wall 100. The agent is 140, 178, 217 or 255 when it faces right, down,
    left or up.

    Args:
        env: The whole room with one gray pixel per tile: ``FullFrame`` (or MiniGrid's ``RGBImgObsWrapper``
            and ``ImgObsWrapper``), then ``Downsample``, ``Grayscale`` and ``Crop`` in any order.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.Grayscale(ge.Downsample(ge.FullFrame(ge.make_raw("MiniGrid-Empty-5x5-v0"))))
        >>> ge.DirectionEncode(env).reset()[0][1:4, 1:4]
        array([[140,   0,   0],
               [  0,   0,   0],
               [  0,   0,  50]], dtype=uint8)
    """

    def __init__(self, env: Env) -> None:
        self._room = room_of(env, "DirectionEncode")
        space = env.observation_space
        gray = space.dtype == UINT8 and len(space.shape or ()) == 2
        origin = _origin(env, self._room) if gray else None
        if origin is None:
            raise ValueError(
                f"DirectionEncode cannot know the agent's pixel in this observation ({describe(space)}). "
                "It needs the whole room with one gray pixel per tile: put it right after FullFrame, "
                "Downsample and Grayscale."
            )
        self._top, self._left = origin
        super().__init__(env, Intensity(space))

    def observation(self, observation: Any) -> Array:
        """Encode one picture. An agent that is cropped out leaves no mark."""
        out = self.transform(observation)
        column, row = self._room.agent_pos
        if 0 <= row - self._top < out.shape[0] and 0 <= column - self._left < out.shape[1]:
            out[row - self._top, column - self._left] = DIRECTIONS[self._room.agent_dir]
        return out
