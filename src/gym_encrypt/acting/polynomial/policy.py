"""Policies that homomorphic encryption can evaluate."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import ArrayLike

from gym_encrypt import container
from gym_encrypt.acting.polynomial.settings import check_layers
from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError
from gym_encrypt.protocol import space_from_bytes, space_to_bytes
from gym_encrypt.transforms import Floats

_VERSION = 2


def _frozen(values: ArrayLike, name: str) -> Floats:
    array = np.array(values, np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"The policy's {name} hold NaN or infinity. Check the training that made them.")
    array.flags.writeable = False
    return array


def forward(weights: Sequence[Any], biases: Sequence[Any], x: Any) -> Any:
    """The scores of a square network, in NumPy or torch. Leading axes may run over several networks."""
    for index, (matrix, bias) in enumerate(zip(weights, biases, strict=True)):
        if index:
            x = x * x
        x = x @ matrix.mT + bias
    return x


class PolynomialPolicy:
    """A linear map from features to scores, or up to two hidden layers with x -> x*x between them.

    Args:
        weights: One (out, in) matrix per layer.
        biases: One vector per layer. Defaults to zeros.
        input_scale: The features' typical magnitude: one number, or one per feature. It does not change
            the scores; it lets encrypted evaluation spend its precision well. By default it is guessed.
        features: The kind of feature map that the owner must apply first, if any.
        input_offset: Each feature's typical value, about which it varies by ``input_scale``. It does not
            change the scores either. With it, the owner encrypts standardised features, whatever their units.
        action_space: The actions that the scores are for. An env with others is then refused.

    Example:
        >>> policy = PolynomialPolicy([[[1, 2]], [[1], [-1]]], [[0], [0, 10]])
        >>> policy.layers, policy([1, 1])
        ((2, 1, 2), array([9., 1.]))
    """

    file_kind = "policy"

    def __init__(
        self,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike] | None = None,
        input_scale: ArrayLike | None = None,
        features: str | None = None,
        input_offset: ArrayLike | None = None,
        action_space: Space[Any] | None = None,
    ) -> None:
        self.weights = tuple(_frozen(matrix, "weights") for matrix in weights)
        shapes = [matrix.shape for matrix in self.weights]
        if not shapes or any(len(shape) != 2 for shape in shapes):
            raise ValueError(f"weights must be a list of (out, in) matrices, but the shapes are {shapes}.")
        self.layers = check_layers([shapes[0][1], *(shape[0] for shape in shapes)])
        if [shape[1] for shape in shapes] != list(self.layers[:-1]):
            raise ValueError(f"Matrices of shapes {shapes} do not chain. Each must be (out, in).")
        vectors = [np.zeros(size) for size in self.layers[1:]] if biases is None else biases
        self.biases = tuple(_frozen(vector, "biases") for vector in vectors)
        if [vector.shape for vector in self.biases] != [shape[:1] for shape in shapes]:
            raise ValueError(f"biases must be one vector per layer, of lengths {self.layers[1:]}.")
        self.input_scale = None if input_scale is None else _frozen(input_scale, "input scales")
        if self.input_scale is not None and (
            self.input_scale.shape not in ((), self.layers[:1]) or (self.input_scale <= 0).any()
        ):
            raise ValueError(f"input_scale must be one number above 0, or {self.layers[0]} of them.")
        self.input_offset = None if input_offset is None else _frozen(input_offset, "input offsets")
        if self.input_offset is not None and (
            self.input_offset.shape != self.layers[:1] or input_scale is None
        ):
            raise ValueError(f"input_offset must be {self.layers[0]} numbers, and needs an input_scale.")
        self.features = features
        self.action_space = action_space

    def __call__(self, observation: ArrayLike) -> Floats:
        """The scores in the clear, for one observation of any shape or for a batch."""
        x = np.asarray(observation, np.float64)
        if x.shape[-1:] != self.layers[:1]:
            if x.size == self.layers[0]:
                x = x.ravel()
            elif x.ndim > 1 and x.size == len(x) * self.layers[0]:
                x = x.reshape(len(x), -1)
            else:
                raise ValueError(f"The policy takes {self.layers[0]} features, but got shape {x.shape}.")
        scores: Floats = forward(self.weights, self.biases, x)
        return scores

    def to_vector(self) -> Floats:
        """Each layer's weights and then its biases, in one vector."""
        return np.concatenate(
            [a.ravel() for pair in zip(self.weights, self.biases, strict=True) for a in pair]
        )

    @staticmethod
    def split_vector(vector: Floats, layers: Sequence[int]) -> tuple[list[Floats], list[Floats]]:
        """The weights and the biases in what :meth:`to_vector` gave."""
        if len(vector) != count_weights(layers):
            raise ValueError(f"layers={layers} has {count_weights(layers)} weights, but got {len(vector)}.")
        weights = []
        biases = []
        for inputs, outputs in itertools.pairwise(layers):
            matrix, bias, vector = np.split(vector, [outputs * inputs, outputs * (inputs + 1)])
            weights.append(matrix.reshape(outputs, inputs))
            biases.append(bias)
        return weights, biases

    def save(self, path: StrPath) -> None:
        """Write the policy atomically, as numbers only. It replaces a policy file, and no other file."""
        blobs = [container.to_blob(self.to_vector()), b"", b"", b""]
        if self.input_scale is not None:
            blobs[1] = container.to_blob(np.broadcast_to(self.input_scale, self.layers[:1]))
        if self.input_offset is not None:
            blobs[2] = container.to_blob(self.input_offset)
        if self.action_space is not None:
            blobs[3] = space_to_bytes(self.action_space)
        data = container.pack(
            self.file_kind, _VERSION, {"layers": self.layers, "features": self.features}, blobs
        )
        container.replace(path, data, self.file_kind)

    @classmethod
    def load(cls, path: StrPath) -> PolynomialPolicy:
        """Read a file that :meth:`save` wrote."""
        _, fields, blobs = container.load(path, _VERSION, cls.file_kind)
        try:
            # Version 1 ends after the input scales.
            vector, scale, offset, actions = [*blobs, b"", b""][:4]
            weights, biases = cls.split_vector(container.from_blob(vector), check_layers(fields["layers"]))
            return cls(
                weights,
                biases,
                input_scale=container.from_blob(scale) if scale else None,
                features=fields["features"],
                input_offset=container.from_blob(offset) if offset else None,
                action_space=space_from_bytes(actions) if actions else None,
            )
        except (KeyError, ValueError) as error:
            raise FormatError(f"{path} holds no usable policy: {error}") from None

    def __repr__(self) -> str:
        return f"<PolynomialPolicy {'-'.join(map(str, self.layers))}>"


def count_weights(layers: Sequence[int]) -> int:
    """How many weights and biases a policy of this shape has."""
    return sum(outputs * (inputs + 1) for inputs, outputs in itertools.pairwise(layers))
