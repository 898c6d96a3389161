"""Array in, array out. Each transform takes one observation or a batch, and knows nothing of envs."""

from gym_encrypt.transforms.base import (
    BLOCK,
    UINT8,
    Array,
    Floats,
    Protection,
    Transform,
    byte_space,
    conform,
    describe,
)
from gym_encrypt.transforms.binning import Discretize
from gym_encrypt.transforms.ciphers import AESCBC, AESECB, Cipher, DeterministicShuffle
from gym_encrypt.transforms.flatten import Flatten, FlattenParts
from gym_encrypt.transforms.floats import ToFloat
from gym_encrypt.transforms.homomorphic import HomomorphicEncrypt
from gym_encrypt.transforms.images import Crop, Downsample, Grayscale
from gym_encrypt.transforms.ksame import KSame
from gym_encrypt.transforms.marginals import Marginals
from gym_encrypt.transforms.noise import PrivateNoise
from gym_encrypt.transforms.padding import PKCS7Pad, WallPad
from gym_encrypt.transforms.reference import ReferenceSet, ReferenceSource

__all__ = [
    "AESCBC",
    "AESECB",
    "BLOCK",
    "UINT8",
    "Array",
    "Cipher",
    "Crop",
    "DeterministicShuffle",
    "Discretize",
    "Downsample",
    "Flatten",
    "FlattenParts",
    "Floats",
    "Grayscale",
    "HomomorphicEncrypt",
    "KSame",
    "Marginals",
    "PKCS7Pad",
    "PrivateNoise",
    "Protection",
    "ReferenceSet",
    "ReferenceSource",
    "ToFloat",
    "Transform",
    "WallPad",
    "byte_space",
    "conform",
    "describe",
]
