"""Wrappers that prepare an observation for a cipher, or a ciphertext for a network."""

from collections.abc import Sequence

from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from gym_encrypt import transforms
from gym_encrypt.wrappers.base import Env, TransformWrapper, space_of


class Downsample(TransformWrapper):
    """Shrink a picture by averaging areas.

    Args:
        env: An env whose observation is (rows, columns) or (rows, columns, channels).
        factor: One factor, or (rows, columns). If it does not divide the size, the size rounds down and
            the areas still cover the whole picture.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.FullFrame(ge.make_raw("MiniGrid-Empty-8x8-v0"))
        >>> env.observation_space.shape, ge.Downsample(env).observation_space.shape
        ((64, 64, 3), (8, 8, 3))
    """

    def __init__(self, env: Env, factor: int | Sequence[int] = 8) -> None:
        super().__init__(env, transforms.Downsample(space_of(env), factor), factor=factor)


class Grayscale(TransformWrapper):
    """Turn an RGB picture into 0.299 R + 0.587 G + 0.114 B.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.FullFrame(ge.make_raw("MiniGrid-Empty-8x8-v0"))
        >>> env.observation_space.shape, ge.Grayscale(env).observation_space.shape
        ((64, 64, 3), (64, 64))
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env, transforms.Grayscale(space_of(env)))


class Crop(TransformWrapper):
    """Cut a border off a picture.

    Args:
        env: An env whose observation is a picture.
        border: One width, or (top, bottom, left, right).

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.TileImage(ge.make_raw("MiniGrid-Empty-8x8-v0"))
        >>> env.observation_space.shape, ge.Crop(env).observation_space.shape
        ((8, 8), (6, 6))
    """

    transform: transforms.Crop

    def __init__(self, env: Env, border: int | Sequence[int] = 1) -> None:
        super().__init__(env, transforms.Crop(space_of(env), border), border=border)


class Discretize(TransformWrapper):
    """Replace each feature by the index of its equal-width bin, clipping to the range. NaN raises.

    Args:
        env: An env with a Box observation.
        bins: One count, or one per feature. Up to 256 bins give ``uint8``.
        low: The start of the range: one number, or one per feature. Defaults to the space's.
        high: The end of the range, likewise.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("MountainCar-v0")
        >>> env.observation_space.dtype, ge.Discretize(env).observation_space
        (dtype('float32'), Box(0, 255, (2,), uint8))
    """

    def __init__(
        self, env: Env, bins: ArrayLike = 256, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> None:
        super().__init__(
            env, transforms.Discretize(space_of(env), bins, low, high), bins=bins, low=low, high=high
        )


class WallPad(TransformWrapper):
    """Add rows of wall below a picture and columns on its right, up to whole AES blocks.

    It takes the smallest such area, with fewer rows on a tie.

    Args:
        env: An env whose observation is a picture.
        value: The wall. Defaults to MiniGrid's gray, 100, or the nearest value in the space.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.Crop(ge.TileImage(ge.make_raw("MiniGrid-Empty-8x8-v0")))
        >>> env.observation_space.shape, ge.WallPad(env).observation_space.shape
        ((6, 6), (6, 8))
    """

    def __init__(self, env: Env, value: float | None = None) -> None:
        super().__init__(env, transforms.WallPad(space_of(env), value), value=value)


class PKCS7Pad(TransformWrapper):
    """Turn an observation of any dtype into its bytes, and add 1 to 16 more to fill whole AES blocks.

    Args:
        env: An env with a Box observation.
        shape: A shape for the padded bytes, for a CNN. By default they are flat.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("MountainCar-v0")
        >>> env.observation_space.shape, ge.PKCS7Pad(env).observation_space
        ((2,), Box(0, 255, (16,), uint8))
    """

    def __init__(self, env: Env, shape: Sequence[int] | None = None) -> None:
        super().__init__(env, transforms.PKCS7Pad(space_of(env), shape), shape=shape)


class Flatten(TransformWrapper):
    """Lay any observation of fixed size out as one vector. Discrete parts become one-hot.

    Args:
        env: An env; Dict, Tuple, Discrete and Text observations will do.
        as_bytes: Give each part's own bytes, which loses nothing whatever the dtypes. By default the
            parts are numbers of their common dtype.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("Blackjack-v1")
        >>> env.observation_space, ge.Flatten(env).observation_space
        (Tuple(Discrete(32), Discrete(11), Discrete(2)), Box(0, 1, (45,), uint8))
    """

    def __init__(self, env: Env, as_bytes: bool = False) -> None:
        kind = transforms.Flatten if isinstance(space_of(env), Box) else transforms.FlattenParts
        super().__init__(env, kind(env.observation_space, as_bytes), as_bytes=as_bytes)


class ToFloat(TransformWrapper):
    """Turn bytes into ``float32`` in [0, 1], as networks learn badly on raw bytes.

    Args:
        env: An env with a ``uint8`` observation.
        bits: Give one 0 or 1 per bit, which makes the last axis eight times as long.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.PKCS7Pad(ge.make_raw("MountainCar-v0"))
        >>> env.observation_space, ge.ToFloat(env, bits=True).observation_space
        (Box(0, 255, (16,), uint8), Box(0.0, 1.0, (128,), float32))
    """

    def __init__(self, env: Env, bits: bool = False) -> None:
        super().__init__(env, transforms.ToFloat(space_of(env), bits), bits=bits)
