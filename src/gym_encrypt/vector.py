"""The wrappers for Gymnasium vector envs. Each handles a whole batch per call, in every autoreset mode.

They take the arguments of their single twins. Those that read a MiniGrid room have no twin here.

Example:
    >>> import gymnasium as gym
    >>> import gym_encrypt as ge
    >>> ge.vector.AESCBC(gym.make_vec("CartPole-v1", 64), ge.Key.generate()).observation_space
    Box(0, 255, (64, 32), uint8)
"""

from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from gym_encrypt import transforms
from gym_encrypt.container import StrPath
from gym_encrypt.keys import Key
from gym_encrypt.lattice import LatticeKey
from gym_encrypt.transforms import ReferenceSource
from gym_encrypt.wrappers.vector import (
    VectorCipherWrapper,
    VectorEnv,
    VectorProtectionWrapper,
    VectorTransformWrapper,
    single_space_of,
)


class Downsample(VectorTransformWrapper):
    """:class:`gym_encrypt.Downsample` for a vector env."""

    def __init__(self, env: VectorEnv, factor: int | Sequence[int] = 8) -> None:
        super().__init__(env, transforms.Downsample(single_space_of(env), factor))


class Grayscale(VectorTransformWrapper):
    """:class:`gym_encrypt.Grayscale` for a vector env."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env, transforms.Grayscale(single_space_of(env)))


class Crop(VectorTransformWrapper):
    """:class:`gym_encrypt.Crop` for a vector env."""

    def __init__(self, env: VectorEnv, border: int | Sequence[int] = 1) -> None:
        super().__init__(env, transforms.Crop(single_space_of(env), border))


class Discretize(VectorTransformWrapper):
    """:class:`gym_encrypt.Discretize` for a vector env."""

    def __init__(
        self,
        env: VectorEnv,
        bins: ArrayLike = 256,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ) -> None:
        super().__init__(env, transforms.Discretize(single_space_of(env), bins, low, high))


class WallPad(VectorTransformWrapper):
    """:class:`gym_encrypt.WallPad` for a vector env."""

    def __init__(self, env: VectorEnv, value: float | None = None) -> None:
        super().__init__(env, transforms.WallPad(single_space_of(env), value))


class PKCS7Pad(VectorTransformWrapper):
    """:class:`gym_encrypt.PKCS7Pad` for a vector env."""

    def __init__(self, env: VectorEnv, shape: Sequence[int] | None = None) -> None:
        super().__init__(env, transforms.PKCS7Pad(single_space_of(env), shape))


class Flatten(VectorTransformWrapper):
    """:class:`gym_encrypt.Flatten` for a vector env with a Box observation."""

    def __init__(self, env: VectorEnv, as_bytes: bool = False) -> None:
        super().__init__(env, transforms.Flatten(single_space_of(env), as_bytes))


class ToFloat(VectorTransformWrapper):
    """:class:`gym_encrypt.ToFloat` for a vector env."""

    def __init__(self, env: VectorEnv, bits: bool = False) -> None:
        super().__init__(env, transforms.ToFloat(single_space_of(env), bits))


class _Symmetric(VectorCipherWrapper):
    _cipher: type[transforms.DeterministicShuffle | transforms.AESECB | transforms.AESCBC]

    def __init__(
        self, env: VectorEnv, key: Key | StrPath, keep_shape: bool = False, keep_info: Iterable[str] = ()
    ) -> None:
        super().__init__(env, self._cipher(single_space_of(env), key, keep_shape), keep_info)


class DeterministicShuffle(_Symmetric):
    """:class:`gym_encrypt.DeterministicShuffle` for a vector env. **Not secure.**"""

    _cipher = transforms.DeterministicShuffle


class AESECB(_Symmetric):
    """:class:`gym_encrypt.AESECB` for a vector env. **Not secure.**"""

    _cipher = transforms.AESECB


class AESCBC(_Symmetric):
    """:class:`gym_encrypt.AESCBC` for a vector env. Each observation gets an IV of its own."""

    _cipher = transforms.AESCBC


class HomomorphicEncrypt(VectorCipherWrapper):
    """:class:`gym_encrypt.HomomorphicEncrypt` for a vector env: one message per env.

    To put many observations into shared ciphertexts, use :meth:`gym_encrypt.HEKey.encrypt_batch`.
    """

    def __init__(self, env: VectorEnv, he_key: LatticeKey | StrPath, keep_info: Iterable[str] = ()) -> None:
        super().__init__(env, transforms.HomomorphicEncrypt(single_space_of(env), he_key), keep_info)


class PrivateNoise(VectorProtectionWrapper):
    """:class:`gym_encrypt.PrivateNoise` for a vector env. Each env's observation spends ``epsilon``."""

    def __init__(
        self,
        env: VectorEnv,
        epsilon: float,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        keep_info: Iterable[str] = (),
    ) -> None:
        super().__init__(env, transforms.PrivateNoise(single_space_of(env), epsilon, low, high), keep_info)


class KSame(VectorProtectionWrapper):
    """:class:`gym_encrypt.KSame` for a vector env. **Not secure.**"""

    def __init__(
        self, env: VectorEnv, reference: ReferenceSource, k: int, keep_info: Iterable[str] = ()
    ) -> None:
        super().__init__(env, transforms.KSame(single_space_of(env), reference, k), keep_info)


class Marginals(VectorProtectionWrapper):
    """:class:`gym_encrypt.Marginals` for a vector env. **Not secure.**"""

    def __init__(
        self, env: VectorEnv, reference: ReferenceSource, share: float, keep_info: Iterable[str] = ()
    ) -> None:
        super().__init__(env, transforms.Marginals(single_space_of(env), reference, share), keep_info)
