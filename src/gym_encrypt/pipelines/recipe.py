"""Which wrappers an env gets, written once for single and vector envs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, get_args

from gymnasium.spaces import Box

from gym_encrypt import wrappers
from gym_encrypt.container import StrPath
from gym_encrypt.keys import Key, resolve
from gym_encrypt.lattice import STORAGE, LatticeKey, Settings
from gym_encrypt.pipelines.published import (
    has_own_actions,
    has_own_observations,
    is_empty_room,
    is_lunar_lander,
)
from gym_encrypt.pipelines.tiles import TaskImage, ThreeActions, TileImage
from gym_encrypt.transforms import UINT8
from gym_encrypt.transforms.padding import pkcs7_size
from gym_encrypt.wrappers.base import Env
from gym_encrypt.wrappers.info import info_names
from gym_encrypt.wrappers.minigrid import is_minigrid

CipherName = Literal["none", "shuffle", "ecb", "cbc", "he"]
Output = Literal["float", "bytes", "bits"]
Padding = Literal["wall", "pkcs7"]
Stage = tuple[str, dict[str, Any]]

CIPHERS: tuple[CipherName, ...] = get_args(CipherName)
SYMMETRIC = {"shuffle": "DeterministicShuffle", "ecb": "AESECB", "cbc": "AESCBC"}

# Jesu's ranges for x, y, both velocities, angle and angular velocity, then the two leg flags.
LUNAR_LANDER = {
    "bins": [256] * 6 + [2, 2],
    "low": [-1.5, 0, -5, -5, -6, -5, 0, 0],
    "high": [1.5, 1.5, 5, 5, 6, 5, 1, 1],
}


def with_actions(env: Env) -> Env:
    """Give an empty room its three actions."""
    if is_empty_room(env) and has_own_actions(env):
        return ThreeActions(env)
    return env


def new_key(cipher: str) -> Key | LatticeKey | None:
    """A throwaway key for ``cipher``, for tools that keep nothing encrypted."""
    if cipher == "none":
        return None
    if cipher == "he":
        # The bound changes neither the size of a ciphertext nor its cost, so it is the largest there is.
        return LatticeKey.draw(Settings(STORAGE, STORAGE.max_bound))
    return Key.generate()


def apply(env: Any, stages: Iterable[Stage], classes: ModuleType) -> Any:
    """Wrap ``env`` in each stage's class from ``classes``."""
    for name, arguments in stages:
        env = getattr(classes, name)(env, **arguments)
    return env


def observer_of(env: Env) -> Env:
    """The layer of a prepared env that makes its observations."""
    if isinstance(env, ThreeActions):
        return env.env
    return env


@dataclass(frozen=True)
class Recipe:
    """The options of ``make`` that choose wrappers."""

    cipher: CipherName
    key: Key | LatticeKey | StrPath | None = None
    output: Output = "float"
    padding: Padding = "wall"
    keep_shape: bool = False
    preprocess: bool = True
    keep_info: Iterable[str] = ()

    def __post_init__(self) -> None:
        for name, choices in ("cipher", CipherName), ("output", Output), ("padding", Padding):
            if getattr(self, name) not in get_args(choices):
                value = getattr(self, name)
                # Anything but a short name may be a key in the wrong place.
                shown = repr(value) if isinstance(value, str) and len(value) < 16 else type(value).__name__
                raise ValueError(f"There is no {name} {shown}. Pass one of {', '.join(get_args(choices))}.")
        # An iterator would be used up by the first env.
        object.__setattr__(self, "keep_info", tuple(info_names(self.keep_info)))
        if self.cipher != "none":
            kind = LatticeKey if self.cipher == "he" else Key
            # A file is read once, here, so that every env and worker gets the same key.
            object.__setattr__(self, "key", resolve(self.key, kind, f"The cipher {self.cipher!r}"))
        if self.cipher == "he" and self.keep_shape:
            raise ValueError("A homomorphic ciphertext has no shape to keep. Leave keep_shape out.")

    @property
    def detaches_iv(self) -> bool:
        """Whether the IV goes into ``info``."""
        return self.cipher == "cbc" and self.keep_shape

    def prepare(self, env: Env) -> Env:
        """Add the wrappers that need the single env itself. The result has a Box observation."""
        if self.preprocess and is_minigrid(env) and has_own_observations(env):
            env = TileImage(env) if is_empty_room(env) else TaskImage(env)
        elif not isinstance(env.observation_space, Box):
            numbers = wrappers.Flatten(env)
            as_numbers = self.cipher == "he" or self._stays_float(numbers)
            env = numbers if as_numbers else wrappers.Flatten(env, as_bytes=True)
        return with_actions(env)

    def finish(self, prepared: Env) -> Env:
        """Add the stages to a single env that :meth:`prepare` gave."""
        env: Env = apply(prepared, self.stages(prepared), wrappers)
        return env

    def _stays_float(self, env: Env) -> bool:
        dtype = env.observation_space.dtype
        return self.cipher == "none" and self.output == "float" and dtype is not None and dtype.kind == "f"

    def stages(self, env: Env) -> list[Stage]:
        """The wrappers that follow :meth:`prepare`, each of which has a vector twin."""
        shape = env.observation_space.shape or ()
        observer = type(observer_of(env))
        tiles = self.preprocess and observer in (TileImage, TaskImage)
        stages: list[Stage] = []
        # Richer rooms are not cropped, as some have doors in the outer wall.
        if tiles and observer is TileImage and is_empty_room(env):
            stages.append(("Crop", {}))
            shape = shape[0] - 2, shape[1] - 2
        if self.cipher == "he":
            return [*stages, ("HomomorphicEncrypt", {"he_key": self.key, "keep_info": self.keep_info})]
        if self.preprocess and is_lunar_lander(env):
            stages.append(("Discretize", LUNAR_LANDER))
        elif self._stays_float(env):
            return stages

        picture = self.keep_shape and len(shape) in (2, 3) and env.observation_space.dtype == UINT8
        walls = self.padding == "wall" and (tiles or picture)
        if walls:
            stages.append(("WallPad", {}))
        else:
            stages.append(
                ("PKCS7Pad", {"shape": _squarest(pkcs7_size(math.prod(shape))) if picture else None})
            )
        if self.cipher != "none":
            options = {"key": self.key, "keep_shape": self.keep_shape, "keep_info": self.keep_info}
            stages.append((SYMMETRIC[self.cipher], options))
        elif walls and not self.keep_shape:
            stages.append(("Flatten", {}))
        if self.output != "bytes":
            stages.append(("ToFloat", {"bits": self.output == "bits"}))
        return stages


def _squarest(size: int) -> tuple[int, int]:
    rows = next(rows for rows in range(math.isqrt(size), 0, -1) if size % rows == 0)
    return rows, size // rows
