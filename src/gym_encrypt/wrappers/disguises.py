"""Wrappers that keep an observation's structure, so that any library learns on it. None is a cipher."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from gym_encrypt import transforms
from gym_encrypt.transforms import ReferenceSource
from gym_encrypt.wrappers.base import Env, space_of
from gym_encrypt.wrappers.protection import ProtectionWrapper


class PrivateNoise(ProtectionWrapper):
    """Clip, and add Laplace noise, for ε-local differential privacy of each whole observation.

    With d features, each gets noise of scale ``d * (high - low) / epsilon``, and is then clipped again.
    **Epsilon adds up**: n observations spend ``n * epsilon``. Rewards and episode ends get no noise.
    NaN counts as the middle of the range, as an error would give it away.
    OpenDP draws the noise, never from the env's seed. It comes with the ``noise`` extra.

    Args:
        env: An env with a Box observation.
        epsilon: The privacy loss of one whole observation. Less is more private.
        low: The least value, of all features or of each. The default is the space's. The provider sees
            the bounds, so take them from public knowledge and not from private observations.
        high: The greatest value, likewise.
        keep_info: Names in ``info`` to pass on. All else but episode bookkeeping is dropped.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("CartPole-v1")
        >>> env.observation_space.shape, ge.PrivateNoise(env, epsilon=8, low=-3, high=3).observation_space
        ((4,), Box(-3.0, 3.0, (4,), float32))
    """

    transform: transforms.PrivateNoise

    def __init__(
        self,
        env: Env,
        epsilon: float,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        keep_info: Iterable[str] = (),
    ) -> None:
        noise = transforms.PrivateNoise(space_of(env), epsilon, low, high)
        super().__init__(env, noise, keep_info, epsilon=noise.epsilon, low=low, high=high)


class KSame(ProtectionWrapper):
    """Give the mean of a group of at least ``k`` distinct reference observations. **Not secure.**

    The groups are fixed and disjoint, and each observation falls in one. The provider sees which, at
    every step, so there is no formal guarantee for a trajectory.

    Args:
        env: An env with a Box observation.
        reference: The owner's observations, along the first axis; or a ``ReferenceSet``, or its file's path.
        k: The least size of a group. More is more private.
        keep_info: Names in ``info`` to pass on. All else but episode bookkeeping is dropped.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("CartPole-v1")
        >>> reference = [env.reset(seed=seed)[0] for seed in range(100)]
        >>> ge.KSame(env, reference, k=10).observation_space == env.observation_space
        True
    """

    transform: transforms.KSame

    def __init__(self, env: Env, reference: ReferenceSource, k: int, keep_info: Iterable[str] = ()) -> None:
        means = transforms.KSame(space_of(env), reference, k)
        super().__init__(env, means, keep_info, reference=means.reference_set.reference, k=k)


class Marginals(ProtectionWrapper):
    """Draw a share of the features anew, each from its own values in the reference. **Not secure.**

    Each observation gets a fresh choice of features, never from the env's seed. The others cross as they
    are, and so do the reference's values, one at a time. There is no formal guarantee for a trajectory.

    Args:
        env: An env with a Box observation.
        reference: The owner's observations, along the first axis; or a ``ReferenceSet``, or its file's path.
        share: Above 0, and at most 1. It is rounded up to whole features. More is more private.
        keep_info: Names in ``info`` to pass on. All else but episode bookkeeping is dropped.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make_raw("CartPole-v1")
        >>> reference = [env.reset(seed=seed)[0] for seed in range(100)]
        >>> ge.Marginals(env, reference, share=0.5).observation_space == env.observation_space
        True
    """

    transform: transforms.Marginals

    def __init__(
        self, env: Env, reference: ReferenceSource, share: float, keep_info: Iterable[str] = ()
    ) -> None:
        draws = transforms.Marginals(space_of(env), reference, share)
        super().__init__(env, draws, keep_info, reference=draws.reference_set.reference, share=draws.share)
