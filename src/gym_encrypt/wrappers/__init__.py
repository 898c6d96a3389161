"""Thin Gymnasium wrappers over :mod:`gym_encrypt.transforms`."""

from gym_encrypt.wrappers.ciphers import AESCBC, AESECB, DeterministicShuffle, HomomorphicEncrypt
from gym_encrypt.wrappers.disguises import KSame, Marginals, PrivateNoise
from gym_encrypt.wrappers.minigrid import DirectionEncode, FullFrame
from gym_encrypt.wrappers.preprocess import (
    Crop,
    Discretize,
    Downsample,
    Flatten,
    Grayscale,
    PKCS7Pad,
    ToFloat,
    WallPad,
)
from gym_encrypt.wrappers.undo import decrypt, recover

__all__ = [
    "AESCBC",
    "AESECB",
    "Crop",
    "DeterministicShuffle",
    "DirectionEncode",
    "Discretize",
    "Downsample",
    "Flatten",
    "FullFrame",
    "Grayscale",
    "HomomorphicEncrypt",
    "KSame",
    "Marginals",
    "PKCS7Pad",
    "PrivateNoise",
    "ToFloat",
    "WallPad",
    "decrypt",
    "recover",
]
