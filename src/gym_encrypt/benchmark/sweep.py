"""The cases for every wrapper on small and large inputs, alone and in batches."""

import functools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from gym_encrypt import transforms, vector
from gym_encrypt.acting.polynomial.keys import HEKey
from gym_encrypt.benchmark.pipelines import stage_case
from gym_encrypt.benchmark.results import Case
from gym_encrypt.benchmark.stock import ConstantBatch
from gym_encrypt.keys import Key
from gym_encrypt.transforms import byte_space

INPUTS = {
    "8 floats": (8,),
    "256 bytes": (256,),
    "84×84": (84, 84),
    "210×160×3": (210, 160, 3),
    "1080p": (1080, 1920, 3),
}
BATCHES = {"8 floats": (1, 64, 1024), "256 bytes": (64,), "84×84": (1, 64, 1024), "210×160×3": (1, 64)}

# Beyond this many values, one homomorphic observation takes seconds and hundreds of megabytes.
_MOST_HOMOMORPHIC = 200_000
# OpenDP takes several microseconds for each value.
_MOST_NOISY = 10_000
# A reference has so many values in all, which makes 100,000 observations of 8 floats.
_REFERENCE_VALUES = 800_000
_FEWEST_REFERENCES = 100


def _disguises(space: Box) -> dict[str, tuple[Any, ...]]:
    """The wrappers that keep the structure, with their arguments. The largest pictures get none."""
    count = _REFERENCE_VALUES // space.low.size
    if count < _FEWEST_REFERENCES:
        return {}
    observations = np.random.default_rng(0).uniform(space.low, space.high, (count, *space.shape))
    reference = transforms.ReferenceSet(observations.astype(space.dtype))
    found: dict[str, tuple[Any, ...]] = {"KSame": (reference, 10), "Marginals": (reference, 0.5)}
    if find_spec("opendp"):
        found["PrivateNoise"] = (8,)
    return found


def _wrappers(space: Box) -> dict[str, tuple[Any, ...]]:
    """The wrappers that apply to ``space``, with their arguments."""
    key = Key.generate()
    found: dict[str, tuple[Any, ...]] = {}
    if len(space.shape) > 1:
        found |= {
            "Downsample": (4 if space.shape[0] % 4 == 0 else 2,),
            "Crop": (),
            "WallPad": (),
            "Flatten": (),
        }
    if len(space.shape) == 3:
        found["Grayscale"] = ()
    found |= {"ToFloat": ()} if space.dtype == np.uint8 else {}
    return found | {
        "Discretize": (),
        "PKCS7Pad": (),
        "DeterministicShuffle": (key,),
        "AESECB": (key,),
        "AESCBC": (key,),
    }


def sweep_cases() -> Iterator[tuple[Case, Any]]:
    """Each wrapper on each input and then in batches, with the transform or the vector env that is timed."""
    for group, shape in INPUTS.items():
        space = Box(-1, 1, shape, np.float32) if group.endswith("floats") else byte_space(*shape)
        options = _wrappers(space) | _disguises(space)
        singles = [getattr(transforms, name)(space, *arguments) for name, arguments in options.items()]
        if find_spec("seal") and space.low.size <= _MOST_HOMOMORPHIC:
            singles.append(transforms.HomomorphicEncrypt(space, HEKey.generate()))
        for transform in singles:
            yield stage_case(group, transform), transform
        for count in BATCHES.get(group, ()):
            batch = ConstantBatch(space, count)
            for name, arguments in options.items():
                if name == "PrivateNoise" and count * space.low.size > _MOST_NOISY:
                    continue
                envs = getattr(vector, name)(batch, *arguments)
                yield Case(f"{group}, {count} at once", name, functools.partial(envs.step, None), {}), envs
