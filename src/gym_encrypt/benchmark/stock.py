"""The same work done with stock parts, as the baseline of every timing."""

import os
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from gymnasium.spaces import Box
from gymnasium.wrappers import ResizeObservation, TransformObservation

from gym_encrypt.extras import require
from gym_encrypt.keys import Key
from gym_encrypt.lattice import STORAGE, Settings
from gym_encrypt.pipelines import EnvSource, make_raw
from gym_encrypt.pipelines.recipe import with_actions
from gym_encrypt.transforms import BLOCK, Array, WallPad, byte_space
from gym_encrypt.transforms.intensity import DIRECTIONS, Intensity
from gym_encrypt.transforms.padding import WALL
from gym_encrypt.wrappers.base import Env, Info, Step


def stock_cipher(env: Env, cipher: str, key: Key) -> Env:
    """``TransformObservation`` with a NumPy permutation, or with a new ``Cipher`` per call."""
    size, raw = np.asarray(env.observation_space.sample()).nbytes, key.secret_bytes()
    order = np.random.default_rng(0).permutation(size) if cipher == "shuffle" else None

    def ecb(x: Array) -> Array:
        encryptor = Cipher(algorithms.AES(raw), modes.ECB()).encryptor()
        return np.frombuffer(encryptor.update(x.tobytes()) + encryptor.finalize(), np.uint8)

    def cbc(x: Array) -> Array:
        iv = os.urandom(BLOCK)
        encryptor = Cipher(algorithms.AES(raw), modes.CBC(iv)).encryptor()
        return np.frombuffer(iv + encryptor.update(x.tobytes()) + encryptor.finalize(), np.uint8)

    functions: dict[str, Callable[[Array], Array]] = {
        "none": np.ravel,
        "shuffle": lambda x: x.ravel().view(np.uint8)[order],
        "ecb": ecb,
        "cbc": cbc,
    }
    return TransformObservation(env, functions[cipher], byte_space(size + BLOCK * (cipher == "cbc")))


def stock_tiles(env_id: EnvSource, **kwargs: Any) -> Env:
    """An empty room, cropped to one byte per tile, by MiniGrid's RGB wrappers and Gymnasium's own."""
    import cv2
    from minigrid.wrappers import ImgObsWrapper, RGBImgObsWrapper

    env = with_actions(make_raw(env_id, **kwargs))
    room: Any = env.unwrapped
    room.highlight = False
    env = ResizeObservation(ImgObsWrapper(RGBImgObsWrapper(env)), (room.height, room.width))
    table = Intensity(byte_space(256))(np.arange(256, dtype=np.uint8))

    def encode(picture: Array) -> Array:
        tiles: Array = cv2.LUT(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), table)
        tiles[room.agent_pos[1], room.agent_pos[0]] = DIRECTIONS[room.agent_dir]
        return tiles[1:-1, 1:-1]

    return TransformObservation(env, encode, byte_space(room.height - 2, room.width - 2))


def stock_room(env_id: EnvSource, cipher: str, key: Key, **kwargs: Any) -> Env:
    """What ``make(env_id, cipher=cipher, key=key)`` gives for an empty room, from stock parts."""
    env = stock_tiles(env_id, **kwargs)
    padded = WallPad(env.observation_space).space
    margins = [
        (0, new - old) for new, old in zip(padded.shape, env.observation_space.shape or (), strict=True)
    ]
    env = TransformObservation(env, lambda x: np.pad(x, margins, constant_values=WALL), padded)
    env = stock_cipher(env, cipher, key)
    floats = Box(0, 1, env.observation_space.shape, np.float32)
    return TransformObservation(env, lambda x: x.astype(np.float32) / 255, floats)


def stock_homomorphic(env: Env) -> Env:
    """Packed CKKS with seal-python's own calls, at our parameters and with none of our checks."""
    seal = require("seal", "he")
    context = require("gym_encrypt.lattice.backends.seal_binding", "he").make_context(STORAGE)
    encoder, encryptor = (
        seal.CKKSEncoder(context),
        seal.Encryptor(context, seal.KeyGenerator(context).secret_key()),
    )

    scale = Settings(STORAGE, STORAGE.max_bound).scale

    def encrypt(x: Array) -> Array:
        values, slots = x.ravel().astype(np.float64), encoder.slot_count()
        parts = (encoder.encode(values[first : first + slots], scale) for first in range(0, x.size, slots))
        return np.frombuffer(
            b"".join(encryptor.encrypt_symmetric(part).to_string() for part in parts), np.uint8
        )

    size = encrypt(np.zeros(env.observation_space.shape or ())).size
    return TransformObservation(env, encrypt, byte_space(size))


def encrypt_each_byte() -> Callable[[Array], object]:
    """One Pyfhel ``encryptInt`` per byte, as we infer the thesis did, at the cheapest secure parameters."""
    context = require("Pyfhel", "pyfhel").Pyfhel()
    context.contextGen("bfv", 2048, t=65537)
    context.keyGen()
    return lambda x: [context.encryptInt(byte) for byte in x.astype(np.int64).reshape(-1, 1)]


class Constant(gym.Env[Any, Any]):
    """An env that costs next to nothing, so that a step's time is its wrappers'."""

    def __init__(self, space: gym.Space[Any], value: Any = None) -> None:
        space.seed(0)
        self.observation_space, self.action_space = space, gym.spaces.Discrete(1)
        self.value = space.sample() if value is None else value

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """The one observation."""
        return self.value, {}

    def step(self, action: Any) -> Step:
        """The one observation."""
        return self.value, 0.0, False, False, {}


class ConstantBatch(gym.vector.VectorEnv[Any, Any, Any]):
    """:class:`Constant` as a vector env."""

    def __init__(self, space: gym.Space[Any], count: int) -> None:
        single = Constant(space)
        self.num_envs, self.metadata = count, {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = space, single.action_space
        self.observation_space = gym.vector.utils.batch_space(space, count)
        self.action_space = gym.vector.utils.batch_space(single.action_space, count)
        self.value, self._zeros = np.stack([single.value] * count), np.zeros(count, bool)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """The one batch."""
        return self.value, self._zeros, self._zeros, self._zeros, {}
