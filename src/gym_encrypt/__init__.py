"""Reinforcement learning on observations that the agent's side must not read."""

from typing import TYPE_CHECKING

from gym_encrypt import he, vector
from gym_encrypt.errors import FormatError, ProtocolError, RangeError, WrongKeyError
from gym_encrypt.extras import MissingExtraError
from gym_encrypt.he.keys import HEKey
from gym_encrypt.keys import Key
from gym_encrypt.pipelines import TaskImage, TileImage, make, make_raw, make_vec
from gym_encrypt.wrappers import (
    AESCBC,
    AESECB,
    Crop,
    DeterministicShuffle,
    DirectionEncode,
    Discretize,
    Downsample,
    Flatten,
    FullFrame,
    Grayscale,
    HomomorphicEncrypt,
    PKCS7Pad,
    ToFloat,
    WallPad,
    decrypt,
    recover,
)

if TYPE_CHECKING:
    from gym_encrypt.datasets import DataCollector as DataCollector
else:

    def __getattr__(name: str) -> type:
        """Import ``DataCollector`` on first use, as it needs Minari."""
        if name != "DataCollector":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gym_encrypt.datasets import DataCollector

        return DataCollector


__version__ = "0.1.0"

__all__ = [
    "AESCBC",
    "AESECB",
    "Crop",
    "DeterministicShuffle",
    "DirectionEncode",
    "Discretize",
    "Downsample",
    "Flatten",
    "FormatError",
    "FullFrame",
    "Grayscale",
    "HEKey",
    "HomomorphicEncrypt",
    "Key",
    "MissingExtraError",
    "PKCS7Pad",
    "ProtocolError",
    "RangeError",
    "TaskImage",
    "TileImage",
    "ToFloat",
    "WallPad",
    "WrongKeyError",
    "decrypt",
    "he",
    "make",
    "make_raw",
    "make_vec",
    "recover",
    "vector",
]
