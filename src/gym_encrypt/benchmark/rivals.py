"""For each of our wrappers, the ways that Gymnasium, SuperSuit and plain NumPy do the same."""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.padding import PKCS7
from gymnasium import wrappers as stock

from gym_encrypt import transforms
from gym_encrypt.benchmark.disguises import Function, full_search, numpy_draws, numpy_noise
from gym_encrypt.benchmark.stock import stock_cipher, stock_homomorphic
from gym_encrypt.keys import Key
from gym_encrypt.pipelines.recipe import SYMMETRIC
from gym_encrypt.transforms import UINT8, Array, Transform
from gym_encrypt.transforms.padding import WALL
from gym_encrypt.wrappers.base import Env

BY_HAND = "TransformObservation"
# These ways by hand do other work than ours, and their names say so.
_BY_HAND_NAMES = {"PrivateNoise": f"{BY_HAND}, not private", "KSame": f"{BY_HAND}, full search"}
# Gymnasium's DiscretizeObservation builds a table of bins for each feature.
_MOST_DISCRETIZED = 10_000


def _pkcs7(x: Array) -> Array:
    padder = PKCS7(128).padder()
    return np.frombuffer(padder.update(x.tobytes()) + padder.finalize(), UINT8)


def _by_hand(transform: Transform) -> Function | None:
    before, after = transform.shape, transform.space.shape
    match transform:
        case transforms.Crop(border=(top, _, left, _)):
            return lambda x: x[top : top + after[0], left : left + after[1]].copy()
        case transforms.WallPad():
            margins = [(0, new - old) for new, old in zip(after, before, strict=True)]
            return lambda x: np.pad(x, margins, constant_values=WALL)
        case transforms.PKCS7Pad():
            return _pkcs7
        case transforms.ToFloat() if before == after:
            return lambda x: x.astype(np.float32) / 255
        case transforms.Discretize():
            low, high, bins = transform.low, transform.high, transform.space.high + 1.0
            return lambda x: np.clip((x - low) / (high - low) * bins, 0, bins - 1).astype(
                transform.space.dtype
            )
        case transforms.PrivateNoise():
            return numpy_noise(transform)
        case transforms.KSame():
            return full_search(transform)
        case transforms.Marginals():
            return numpy_draws(transform)
    return None


def _gymnasium(transform: Transform) -> Callable[[Env], Env] | None:
    source = transform.source
    pixels = transform.dtype == UINT8
    size = transform.space.shape[:2]
    match transform:
        case transforms.Downsample() if pixels:
            return lambda env: stock.ResizeObservation(env, (size[0], size[1]))
        case transforms.Grayscale() if pixels:
            return stock.GrayscaleObservation
        case transforms.Flatten():
            return stock.FlattenObservation
        case transforms.ToFloat() if source.shape == transform.space.shape:
            zero, one = np.float32(0), np.float32(1)
            return lambda env: stock.RescaleObservation(stock.DtypeObservation(env, np.float32), zero, one)
        case transforms.Discretize() if source.is_bounded() and len(source.shape) == 1:
            # Gymnasium 1.2.0 lacks this wrapper.
            if source.low.size <= _MOST_DISCRETIZED and hasattr(stock, "DiscretizeObservation"):
                return lambda env: stock.DiscretizeObservation(env, 256, multidiscrete=True)
    return None


def _supersuit(transform: Transform) -> Callable[[Env], Any] | None:
    if not (find_spec("supersuit") and find_spec("pettingzoo")):
        return None
    import supersuit

    size = transform.space.shape
    match transform:
        case transforms.Downsample() if transform.dtype == UINT8:
            return lambda env: supersuit.resize_v1(env, size[1], size[0], linear_interp=True)
        case transforms.Grayscale():
            return lambda env: supersuit.color_reduction_v0(env, "full")
        case transforms.Flatten():
            return lambda env: supersuit.flatten_v0(env)
        case transforms.ToFloat() if transform.shape == size:
            return lambda env: supersuit.normalize_obs_v0(supersuit.dtype_v0(env, np.float32))
    return None


def stock_wrappers(transform: Transform) -> dict[str, Callable[[Env], Env]]:
    """Ways to wrap an env so that it does what ``transform`` does, by name."""
    for cipher, name in SYMMETRIC.items():
        if transform.name == name:
            return {BY_HAND: functools.partial(stock_cipher, cipher=cipher, key=Key.generate())}
    if isinstance(transform, transforms.HomomorphicEncrypt):
        return {"seal-python": stock_homomorphic} if find_spec("seal") else {}
    function = _by_hand(transform)
    found = {
        _BY_HAND_NAMES.get(transform.name, BY_HAND): function
        and functools.partial(stock.TransformObservation, func=function, observation_space=transform.space),
        "Gymnasium": _gymnasium(transform),
        "SuperSuit": _supersuit(transform),
    }
    return {name: wrap for name, wrap in found.items() if wrap}
