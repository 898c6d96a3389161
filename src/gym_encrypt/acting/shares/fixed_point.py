"""From a network in real numbers to one in whole numbers that cannot overflow.

Each cell gets a unit, and an interval that holds it for any features within their bounds. The intervals
follow the rounded weights, and allow for each operation's error. Every neuron is then scaled so that its
interval just fits. The scales stay with the provider, inside the next layer's weights.
"""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from msgspec.structs import replace

from gym_encrypt.acting.actions import count_options
from gym_encrypt.acting.shares.field import LIMIT, Words, whole
from gym_encrypt.acting.shares.graph import Graph, Node
from gym_encrypt.acting.shares.network import BOX_SCALE, Weights
from gym_encrypt.acting.shares.operations import QUARTER, SQUARE_BITS, TANH_BITS, tanh_scale, tanh_unit
from gym_encrypt.acting.shares.plan import INPUT_BITS, TANH_REACHES, Activation, Bounds, Layer, Plan, Step
from gym_encrypt.errors import RangeError
from gym_encrypt.transforms import Floats

PRECISIONS = range(5)

# Beyond this, tanh is 1 to within 3e-5.
_TANH_EDGE = 5.5
_CLIPPED_BITS = 34
_NONE = np.empty(0, np.int64)


def _too_wide(number: int) -> RangeError:
    return RangeError(
        f"In the worst case, layer {number} gets values too large to leave any precision. Export with a "
        "smaller margin or narrower bounds, or train a network with fewer layers or smaller weights."
    )


class Converter:
    """Converts the layers of a graph in order.

    Args:
        graph: The network.
        bounds: The range of each feature.
        action_space: The policy's actions.
        precision: One of ``PRECISIONS``.
    """

    def __init__(self, graph: Graph, bounds: Bounds, action_space: Space[Any], precision: int) -> None:
        self._nodes = graph.needed()
        self._bounds = bounds
        self._space = action_space
        self._precision = precision
        size = self._nodes[-1].cells[-1] + 1
        # A cell's real value is its whole number times its unit, plus its offset.
        self._unit = np.ones(size)
        self._offset = np.zeros(size)
        self._low = np.zeros(size)
        self._high = np.zeros(size)
        self._bits = np.zeros(size, np.int64)
        self._depth = np.zeros(size, np.int64)
        features = slice(1, 1 + graph.features)
        self._unit[features] = bounds.unit
        self._offset[features] = bounds.middle
        self._high[features] = 2**INPUT_BITS * (bounds.high > bounds.low)
        self._low[features] = -self._high[features]

    def convert(self, shape: tuple[int, ...]) -> tuple[Plan, list[Weights]]:
        """The public plan for observations of ``shape``, and the secret weights."""
        kept = np.concatenate([np.arange(1 + len(self._bounds.low)), *(node.cells for node in self._nodes)])
        layers = []
        weights = []
        for number, node in enumerate(self._nodes, start=1):
            self._number = number
            step, secret = self._pool(node) if node.kind in ("sum", "max") else self._affine(node)
            layers.append(Layer(step, np.searchsorted(kept, node.inputs.cells)))
            weights.append(secret)
        return Plan(shape, self._bounds, layers), weights

    def _step(self, node: Node, activation: Activation) -> Step:
        """The bits follow from the shapes and the level alone, so that they tell nothing more of the weights.

        Each layer without a bound of its own takes the worst case further from the usual one.
        """
        depth = int(self._depth[node.inputs.cells].max())
        grown = {"tanh": 0, "wide tanh": 0, "clip": 0, "none": depth, "square": 2 * depth + 3}
        self._depth[node.cells] = grown.get(activation, depth + 1)
        compare_bits = 15 + 3 * min(depth, 4) + 4 * self._precision + 5 * (activation in ("box", "choice"))
        # A value and the weights that it meets share the prime's bits. Usual values are about 4 bits further
        # below the worst case for each layer, and the weights of a unit share theirs between its inputs.
        readers = [each.inputs.cells for each in self._nodes if np.isin(node.cells, each.inputs.cells).any()]
        fan_in = max((cells.shape[1] for cells in readers), default=1)
        gap_bits = 4 * min(self._depth[node.first], 4) + 3 * self._precision
        value_bits = min(round((45 - math.log2(max(fan_in, 64)) + gap_bits) / 2), 33)
        if activation in ("box", "wide tanh"):
            value_bits = _CLIPPED_BITS
        self._bits[node.cells] = TANH_BITS + 1 if activation.endswith("tanh") else value_bits
        fine = self._precision > 0
        return Step(
            node.kind, activation, node.shape[1], min(compare_bits, 38), value_bits, node.slope, fine=fine
        )

    def _store(self, node: Node, unit: Any, low: Any, high: Any) -> None:
        for store, values in (self._unit, unit), (self._low, low), (self._high, high):
            store[node.cells] = np.broadcast_to(values, node.shape).ravel()

    def _pool(self, node: Node) -> tuple[Step, Weights]:
        cells = node.inputs.cells
        unit = self._unit[cells.max(axis=1), None]
        if not np.allclose(np.where(cells > 0, self._unit[cells], unit), unit, rtol=1e-9, atol=0):
            raise ValueError(f"Layer {self._number} pools across channels, which cannot be exported.")
        step = self._step(node, "none")
        if node.kind == "sum":
            self._store(
                node, unit, self._low[cells].sum(axis=1)[:, None], self._high[cells].sum(axis=1)[:, None]
            )
            return step, Weights(_NONE, _NONE, _NONE, _NONE)
        bits = int(self._bits[cells].max())
        step = replace(step, compare_bits=step.compare_bits + 2, value_bits=bits)
        rounds = (cells.shape[1] - 1).bit_length()
        error = rounds * (2.0 ** (bits + 3 - step.compare_bits) + 2**bits * 1e-3 + 2)
        low = self._low[cells].min(axis=1)[:, None] - error
        high = self._high[cells].max(axis=1)[:, None] + error
        if max(-low.min(), high.max()) > 1.9 * 2**bits:
            raise _too_wide(self._number)
        shrink = ((QUARTER >> bits + 2) * 2 ** (bits + 2) / QUARTER) ** rounds
        self._store(node, unit / shrink, low, high)
        return step, Weights(_NONE, _NONE, _NONE, _NONE)

    def _real_weights(self, node: Node) -> tuple[Floats, Floats]:
        """The weights on the whole numbers in the node's cells, and its bias for each row."""
        inputs = node.inputs
        factors = inputs.scale * self._unit[inputs.cells]
        constants = inputs.shift + inputs.scale * self._offset[inputs.cells]
        if node.kind == "diagonal":
            return factors, constants
        shared = np.take_along_axis(factors, (inputs.cells > 0).argmax(axis=0)[None], axis=0)
        if not np.allclose(np.where(inputs.cells > 0, factors, shared), shared, rtol=1e-9, atol=0):
            raise ValueError(
                f"The input of layer {self._number} is scaled differently from place to place, so its "
                "weights cannot be shared. Scale each channel by one number."
            )
        matrix = node.matrix * shared.T
        bias = constants @ node.matrix + node.bias
        if node.activation == "choice":
            # Only differences within a choice count, and a DQN's are far smaller than its scores.
            for options in np.split(np.arange(node.shape[1]), np.cumsum(count_options(self._space))[:-1]):
                matrix[:, options] -= matrix[:, options].mean(axis=1, keepdims=True)
                bias[:, options] -= bias[:, options].mean()
        return matrix, bias

    def _interval(self, node: Node, matrix: Any, bias: Any) -> tuple[Floats, Floats]:
        """The least and the most that the node's sums can be with these weights."""
        product = np.multiply if node.kind == "diagonal" else np.matmul
        low = self._low[node.inputs.cells]
        high = self._high[node.inputs.cells]
        middle = product((low + high) / 2, matrix) + bias
        radius = product((high - low) / 2, abs(matrix))
        return middle - radius, middle + radius

    def _affine(self, node: Node) -> tuple[Step, Weights]:
        matrix, bias = self._real_weights(node)
        if not (np.isfinite(matrix).all() and np.isfinite(bias).all()):
            raise ValueError(
                f"Layer {self._number} has weights that are NaN or infinite. Check the training."
            )
        reach = abs(np.array(self._interval(node, matrix, bias))).max(axis=(0, 1))
        # Rounding a weight moves its product by half of its input at most.
        rounding = np.maximum(-self._low, self._high)[node.inputs.cells].sum(axis=1).max() / 2 + 1
        step = self._step(node, node.activation)
        if node.activation == "tanh":
            fitting = [each for each in TANH_REACHES if reach.max() + rounding / tanh_scale(each) <= each]
            step = replace(step, reach=fitting[0]) if fitting else self._step(node, "wide tanh")
        activation = step.activation
        edge = {"clip": 1.0, "box": 1.0, "wide tanh": _TANH_EDGE}.get(activation, 0.0)
        limit = LIMIT / 2 if activation == "choice" else LIMIT
        if rounding > limit / 2:
            raise _too_wide(self._number)
        reach = np.full_like(reach, reach.max()) if activation == "choice" else reach + edge
        scale = (limit - rounding) / np.where(reach > 0, reach, 1)
        gain = np.ones(len(scale))
        if activation == "tanh":
            scale = gain * tanh_scale(step.reach)
        elif activation in ("box", "wide tanh"):
            # What follows needs a public scale, which a whole gain must give exactly.
            wanted = (
                (BOX_SCALE if activation == "box" else tanh_scale(step.reach)) * QUARTER / 2**_CLIPPED_BITS
            )
            gain = np.ceil(wanted / scale)
            scale = wanted / gain
            if (QUARTER / scale).max() * 2.0 ** (2 - step.compare_bits) > (
                0.009 if activation == "box" else 1
            ):
                raise _too_wide(self._number)

        whole_matrix = whole(matrix * scale)
        whole_bias = whole(bias * scale)
        self._store_activation(node, step, scale, *self._interval(node, whole_matrix, whole_bias))
        if node.kind == "diagonal":
            whole_matrix = whole_matrix.ravel()
        if not edge:
            return step, Weights(whole_matrix, whole_bias.ravel(), _NONE, _NONE)
        edges, gains = (_for_each_cell(node, values) for values in (edge * scale, gain))
        return step, Weights(whole_matrix, whole_bias.ravel(), edges, gains)

    def _store_activation(self, node: Node, step: Step, scale: Floats, low: Floats, high: Floats) -> None:
        """Note the unit and the interval of what the activation makes of sums from ``low`` to ``high``."""
        factor = 2**step.value_bits / QUARTER
        # A sign can be wrong only for a value within one step of the comparison.
        error = 2.0 ** (step.value_bits + 2 - step.compare_bits) + 4
        match step.activation:
            case "rescale":
                self._store(node, 1 / (scale * factor), low * factor - 2, high * factor + 2)
            case "relu":
                ends = np.array([low, high, np.clip(0, low, high)]) * factor
                results = np.maximum(ends, step.slope * ends)
                self._store(
                    node, 1 / (scale * factor), results.min(axis=0) - error, results.max(axis=0) + error
                )
            case "clip":
                most = scale * factor + 2 * error
                self._store(node, 1 / (scale * factor), -most, most)
            case "square":
                narrowing = 2**SQUARE_BITS / QUARTER
                most = (np.maximum(-low, high) * narrowing + 2) ** 2 * 2 * factor
                self._store(node, 1 / ((scale * narrowing) ** 2 * 2 * factor), -2, most + 2)
            case "tanh" | "wide tanh":
                least, most = np.tanh([low / scale, high / scale])
                unit = tanh_unit(step.fine)
                self._store(node, unit, (least - 0.01) / unit, (most + 0.01) / unit)


def _for_each_cell(node: Node, values: Floats) -> Words:
    return whole(np.broadcast_to(values, node.shape).ravel())
