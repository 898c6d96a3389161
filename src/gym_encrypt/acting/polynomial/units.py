"""The change of units under which a policy runs encrypted."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Box

from gym_encrypt import container
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.errors import ProtocolError, RangeError
from gym_encrypt.protocol import Count, Message
from gym_encrypt.transforms import Floats

SCALED_BOUND = 256.0
"""The most deviations from its mean that a scaled feature may be."""


class Shape(Message, frozen=True):
    """The layers for which the owner must make its key, and the arrays of the policy's :class:`Units`."""

    layers: list[Count]
    input_offset: bytes = b""
    input_scale: bytes = b""
    score_offset: bytes = b""


def _none() -> Floats:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class Units:
    """What the owner takes off its features before it encrypts them, and adds to the scores afterwards.

    CKKS keeps a few digits of each value. A pressure of 101,325 ± 5 would spend them all on the constant
    part, so that part stays outside the ciphertext. An empty array means no change.
    """

    input_offset: Floats = field(default_factory=_none)
    input_scale: Floats = field(default_factory=_none)
    score_offset: Floats = field(default_factory=_none)

    @classmethod
    def of(cls, policy: PolynomialPolicy) -> Units:
        """The units in which ``policy`` is served."""
        offset = _none()
        scale = _none()
        if policy.input_offset is not None and policy.input_scale is not None:
            offset = policy.input_offset
            # A feature that the policy does not use is sent as 0, whatever its size.
            scale = policy.input_scale * policy.weights[0].any(axis=0)
        if not isinstance(policy.action_space, Box):
            return cls(offset, scale)
        return cls(offset, scale, policy(offset if offset.size else np.zeros(policy.layers[0])))

    def convert(self, policy: PolynomialPolicy) -> PolynomialPolicy:
        """The policy from :meth:`scale_features` to what :meth:`restore_scores` takes."""
        weights = list(policy.weights)
        biases = list(policy.biases)
        typical_size = policy.input_scale
        if self.input_scale.size:
            biases[0] = biases[0] + weights[0] @ self.input_offset
            weights[0] = weights[0] * self.input_scale
            typical_size = np.ones(())
        if self.score_offset.size:
            biases[-1] = biases[-1] - self.score_offset
        return PolynomialPolicy(weights, biases, typical_size)

    def scale_features(self, rows: Floats) -> Floats:
        """What the owner encrypts."""
        if not self.input_scale.size:
            return rows
        scaled = (rows - self.input_offset) / np.where(self.input_scale > 0, self.input_scale, np.inf)
        if abs(scaled).max() > SCALED_BOUND:
            feature = abs(scaled).max(axis=0).argmax()
            raise RangeError(
                f"Feature {feature} is over {SCALED_BOUND:g} deviations from those on which the policy was "
                "made. Check its units, or distil the policy on an env that has such states."
            )
        return scaled

    def restore_scores(self, decrypted: Floats) -> Floats:
        """The scores of the policy as it was before :meth:`convert`."""
        return decrypted + self.score_offset if self.score_offset.size else decrypted

    def to_message(self, layers: tuple[int, ...]) -> Shape:
        """What the provider tells the owner of a policy with these ``layers``."""
        return Shape(list(layers), *map(container.to_blob, vars(self).values()))

    @classmethod
    def from_message(cls, shape: Shape) -> Units:
        """Read what :meth:`to_message` gave."""
        blobs = shape.input_offset, shape.input_scale, shape.score_offset
        offset, scale, score_offset = map(container.from_blob, blobs)
        inputs_fit = offset.size == scale.size and scale.size in (0, shape.layers[0])
        finite = np.isfinite(np.concatenate([offset, scale, score_offset])).all()
        if not inputs_fit or not finite or score_offset.size not in (0, shape.layers[-1]):
            raise ProtocolError("The provider's scaling does not fit its layers.")
        return cls(offset, scale, score_offset)
