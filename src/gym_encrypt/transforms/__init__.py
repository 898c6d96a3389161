"""Array in, array out. Each transform takes one observation or a batch, and knows nothing of envs."""

from gym_encrypt.transforms.base import BLOCK, UINT8, Array, Floats, Transform, byte_space, conform, describe
from gym_encrypt.transforms.binning import Discretize
from gym_encrypt.transforms.ciphers import AESCBC, AESECB, Cipher, DeterministicShuffle
from gym_encrypt.transforms.flatten import Flatten, FlattenParts
from gym_encrypt.transforms.floats import ToFloat
from gym_encrypt.transforms.homomorphic import HomomorphicEncrypt
from gym_encrypt.transforms.images import Crop, Downsample, Grayscale
from gym_encrypt.transforms.padding import PKCS7Pad, WallPad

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
    "PKCS7Pad",
    "ToFloat",
    "Transform",
    "WallPad",
    "byte_space",
    "conform",
    "describe",
]
