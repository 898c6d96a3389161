"""All that the owner is told of an exported policy: its layers' shapes, and the features' public bounds.

A policy works on one row of cells. Cell 0 is always 0, the features follow, and then each layer's outputs.
Each layer names the cells that it reads, so reshaping, padding and concatenation take no step of their own.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from gym_encrypt import container
from gym_encrypt.acting.shares.field import Words, whole
from gym_encrypt.acting.shares.tiles import SLOTS, Tiling, choose_tiling
from gym_encrypt.errors import FormatError, RangeError
from gym_encrypt.transforms import Floats

Kind = Literal["matrix", "diagonal", "sum", "max"]
Activation = Literal["none", "rescale", "relu", "square", "clip", "tanh", "wide tanh", "box", "choice"]

GROUP = 4
"""Inner products are prepared in pieces of this many terms."""

INPUT_BITS = 22
TANH_REACHES = 25, 35, 50, 100
MAX_CELLS = 1 << 21
MAX_FAN_IN = 1 << 15
MAX_WEIGHTS = 1 << 22

_MOST_ACTIONS = 512
# The provider keeps one plaintext of 192 KiB for each product in a block.
_MOST_PRODUCTS = 1200


class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a layer does.

    Attributes:
        kind: "matrix" multiplies each row of cells by the weights, and "diagonal" each cell by a weight of
            its own. "sum" and "max" pool each row.
        activation: What follows. "box" and "choice" end the policy, with an action of that kind.
        outputs: How many values each row gives.
        compare_bits: How many bits of a value decide its sign.
        value_bits: How many bits the activation's results have.
        slope: A ReLU's slope below 0.
        reach: Up to where a tanh is right. Its cost grows with that, and a wide tanh clips its input first.
        fine: Whether a tanh takes more terms, and one more exchange, for more digits.
    """

    kind: Kind
    activation: Activation
    outputs: Annotated[int, msgspec.Meta(ge=1, le=MAX_CELLS)] = 1
    compare_bits: Annotated[int, msgspec.Meta(ge=8, le=44)] = 8
    value_bits: Annotated[int, msgspec.Meta(ge=2, le=36)] = 2
    slope: Annotated[float, msgspec.Meta(ge=-1, le=1)] = 0.0
    reach: Annotated[int, msgspec.Meta(ge=1, le=TANH_REACHES[-1])] = TANH_REACHES[0]
    fine: bool = False


class Layer:
    """A step, and the cells that it reads: ``gather`` has a row of them for each patch or window."""

    def __init__(self, step: Step, gather: NDArray[np.int64]) -> None:
        self.step = step
        self.gather = gather
        self.outputs = step.outputs
        self.size = len(gather) * step.outputs
        self.cells, self._places = np.unique(gather.ravel(), return_inverse=True)

    def patches(self, values: Words) -> Words:
        """Lay a batch of values, one for each of ``cells``, out as the rows that the layer works on."""
        return values.take(self._places, axis=1).reshape(-1, self.gather.shape[1])


@dataclass(frozen=True, eq=False)
class Bounds:
    """The public range of each feature.

    Attributes:
        low: The least that is accepted.
        high: The most that is accepted.
        floor: Where the model itself clips a feature from below, or -inf.
        ceiling: Where it does from above, or inf.
    """

    low: Floats
    high: Floats
    floor: Floats
    ceiling: Floats

    @functools.cached_property
    def middle(self) -> Floats:
        """The value that is encoded as 0."""
        return (self.low + self.high) / 2

    @functools.cached_property
    def unit(self) -> Floats:
        """The difference that is encoded as 1."""
        return np.where(self.high > self.low, self.high - self.low, 1) / 2.0 ** (INPUT_BITS + 1)

    def encode(self, rows: Floats) -> Words:
        """Features as whole numbers. Those beyond the bounds are refused, as a layer could overflow."""
        rows = np.minimum(np.maximum(rows, self.floor), self.ceiling)
        outside = (rows < self.low) | (rows > self.high)
        if outside.any():
            row, feature = np.argwhere(outside)[0]
            raise RangeError(
                f"Feature {feature} is {rows[row, feature]:g}, beyond the policy's public bounds of "
                f"{self.low[feature]:g} to {self.high[feature]:g}. To widen them, the provider must export "
                "the policy again with a larger margin, or with bounds of its own."
            )
        return whole((rows - self.middle) / self.unit)


class _Header(msgspec.Struct, forbid_unknown_fields=True):
    shape: tuple[int, ...]
    steps: Annotated[list[Step], msgspec.Meta(min_length=1, max_length=256)]
    widths: list[Annotated[int, msgspec.Meta(ge=1)]]


class Plan:
    """The public part of a policy.

    Attributes:
        shape: The shape of an observation.
        bounds: The range of each feature.
        layers: The layers, in order.
        cells: How many cells there are.
        block: For how many actions a layer is prepared at a time.
    """

    def __init__(self, shape: tuple[int, ...], bounds: Bounds, layers: list[Layer]) -> None:
        self.shape = shape
        self.bounds = bounds
        self.layers = layers
        self.matrix_layers = [layer for layer in layers if layer.step.kind == "matrix"]
        self.cells = 1 + math.prod(shape)
        for layer in layers:
            if not 0 <= layer.cells[0] <= layer.cells[-1] < self.cells:
                raise FormatError("A layer reads a cell that does not exist.")
            self.cells += layer.size
        weights = sum(layer.gather.shape[1] * layer.outputs for layer in self.matrix_layers)
        fan_in = max(layer.gather.shape[1] for layer in layers)
        if self.cells > MAX_CELLS or weights > MAX_WEIGHTS or fan_in > MAX_FAN_IN:
            raise RangeError(
                f"The network has {self.cells} values, {weights} weights, and up to {fan_in} inputs to a "
                f"unit. The limits are {MAX_CELLS}, {MAX_WEIGHTS} and {MAX_FAN_IN}. Export a smaller one."
            )
        products = sum(layer.gather.size * layer.outputs for layer in self.matrix_layers) / SLOTS
        self.block = _MOST_ACTIONS
        while self.block > 1 and self.block * products > _MOST_PRODUCTS:
            self.block //= 2

    @functools.cached_property
    def tilings(self) -> dict[Layer, Tiling]:
        """How each matrix lies in ciphertexts."""
        return {
            layer: choose_tiling(self.block * len(layer.gather), layer.gather.shape[1], layer.outputs)
            for layer in self.matrix_layers
        }

    def to_bytes(self) -> bytes:
        """The plan as it is sent and stored."""
        steps = [layer.step for layer in self.layers]
        header = _Header(self.shape, steps, [layer.gather.shape[1] for layer in self.layers])
        bounds = np.array([self.bounds.low, self.bounds.high, self.bounds.floor, self.bounds.ceiling])
        gathers = [layer.gather.astype("<i4").tobytes() for layer in self.layers]
        return container.pack("plan", 1, msgspec.to_builtins(header), [container.to_blob(bounds), *gathers])

    @classmethod
    def from_bytes(cls, data: bytes) -> Plan:
        """Read what :meth:`to_bytes` gave."""
        _, fields, blobs = container.unpack(data, 1, "The plan")
        try:
            header = msgspec.convert(fields, _Header)
            bounds = Bounds(*container.from_blob(blobs[0]).reshape(4, math.prod(header.shape)))
            layers = [
                Layer(step, np.frombuffer(blob, "<i4").astype(np.int64).reshape(-1, width))
                for step, width, blob in zip(header.steps, header.widths, blobs[1:], strict=True)
            ]
            return cls(header.shape, bounds, layers)
        except (ValueError, IndexError, msgspec.ValidationError) as error:
            raise FormatError(f"The policy's plan is damaged: {error}") from None
