"""An exported policy, and its file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from gym_encrypt import container
from gym_encrypt.acting.actions import count_scores
from gym_encrypt.acting.shares.network import Weights
from gym_encrypt.acting.shares.plan import Plan
from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError
from gym_encrypt.protocol import space_from_bytes, space_to_bytes
from gym_encrypt.transforms import Floats

_VERSION = 1


@dataclass(frozen=True)
class ExportReport:
    """How an export compared with its model.

    Attributes:
        observations: On how many of the env's observations they were compared.
        equal_actions: The share with equal actions. The rest were near ties. Box actions count as equal
            within 1e-3 of their range.
        precision: The level of precision that it took, from 0 up. The owner can tell it from the plan.
    """

    observations: int
    equal_actions: float
    precision: int


class ExportedPolicy:
    """A network that acts on shares. ``he.export`` makes one. It is the provider's secret, as is its file.

    Attributes:
        plan: What each owner is told.
        weights: What no owner is told.
        action_space: The actions that it is for.
        features: The kind of feature map that the owner must apply first, if any.
        layers: The number of features, the size of each hidden layer, and the number of scores.
        report: How it compared with its model.
    """

    file_kind = "exported policy"

    def __init__(
        self,
        plan: Plan,
        weights: Sequence[Weights],
        action_space: Space[Any],
        features: str | None,
        report: ExportReport,
    ) -> None:
        self.plan = plan
        self.weights = weights
        self.action_space = action_space
        self.features = features
        self.report = report
        hidden = [layer.size for layer in plan.layers[:-1]]
        self.layers = math.prod(plan.shape), *hidden, count_scores(action_space)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The least and the most that each feature may be."""
        return self.plan.bounds.low, self.plan.bounds.high

    def save(self, path: StrPath) -> None:
        """Write the policy atomically, as numbers only. It replaces an exported policy, and no other file."""
        blobs = [self.plan.to_bytes(), space_to_bytes(self.action_space)]
        blobs += [array.astype("<i8").tobytes() for weights in self.weights for array in weights]
        fields = {"features": self.features, "report": vars(self.report)}
        container.replace(path, container.pack(self.file_kind, _VERSION, fields, blobs), self.file_kind)

    @classmethod
    def load(cls, path: StrPath) -> ExportedPolicy:
        """Read a file that :meth:`save` wrote."""
        _, fields, blobs = container.load(path, _VERSION, cls.file_kind)
        try:
            plan = Plan.from_bytes(blobs[0])
            arrays = [np.frombuffer(blob, "<i8") for blob in blobs[2:]]
            weights = []
            for layer, first in zip(plan.layers, range(0, len(arrays), len(Weights._fields)), strict=True):
                matrix, bias, edge, gain = arrays[first : first + len(Weights._fields)]
                if layer.step.kind == "matrix":
                    matrix = matrix.reshape(layer.gather.shape[1], layer.outputs)
                weights.append(Weights(matrix, bias, edge, gain))
            report = ExportReport(**fields["report"])
            return cls(plan, weights, space_from_bytes(blobs[1]), fields["features"], report)
        except (LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{path} holds no usable policy: {error}") from None

    def __repr__(self) -> str:
        return f"<ExportedPolicy {'-'.join(map(str, self.layers))}>"
