"""The small network of a copy. It is in NumPy, as the audit must run without torch."""

import itertools
from collections.abc import Callable

import numpy as np

from gym_encrypt.transforms import Array, Floats

_HIDDEN = 64, 64
_BATCH = 128
_RATE = 1e-2
_WEIGHT_DECAY = 0.1
_FEWEST_UPDATES = 300


class Network:
    """Two hidden layers of ReLU units, with gradients for its weights and for its inputs."""

    def __init__(self, inputs: int, outputs: int, random: np.random.Generator) -> None:
        self._random = random
        shapes = list(itertools.pairwise([inputs, *_HIDDEN, outputs]))
        # The last row of each layer is its bias.
        self._layers = [np.zeros((fan_in + 1, fan_out), np.float32) for fan_in, fan_out in shapes]
        for layer, shape in zip(self._layers, shapes, strict=True):
            layer[:-1] = random.normal(size=shape) * 0.5 / np.sqrt(shape[0])

    def _forward(self, inputs: Array) -> list[Array]:
        """What each layer reads, and then the outputs."""
        values = [inputs.astype(np.float32)]
        for layer in self._layers:
            sums = values[-1] @ layer[:-1] + layer[-1]
            values.append(sums if layer is self._layers[-1] else np.maximum(sums, 0))
        return values

    def _backward(self, values: list[Array], output_gradient: Array) -> list[Array]:
        """The gradient at each layer's sums."""
        gradients = [output_gradient.astype(np.float32)]
        for layer, hidden in zip(self._layers[:0:-1], values[-2:0:-1], strict=True):
            gradients.insert(0, gradients[0] @ layer[:-1].T * (hidden > 0))
        return gradients

    def __call__(self, inputs: Floats) -> Floats:
        """A row of outputs for each row of inputs."""
        return self._forward(inputs)[-1].astype(np.float64)

    def input_gradient(self, inputs: Floats, output_gradient: Floats) -> Floats:
        """The gradient at the inputs, given that at the outputs."""
        first = self._backward(self._forward(inputs), output_gradient)[0]
        gradient: Floats = first @ self._layers[0][:-1].T
        return gradient

    def fit(self, inputs: Floats, loss_gradient: Callable[[Floats, Array], Floats]) -> None:
        """Descend with AdamW. ``loss_gradient`` takes a batch's outputs, and the numbers of its rows."""
        updates = _FEWEST_UPDATES + len(inputs) // 2
        batches = self._random.integers(len(inputs), size=(updates, min(_BATCH, len(inputs))))
        means = [np.zeros_like(layer) for layer in self._layers]
        squares = [np.zeros_like(layer) for layer in self._layers]
        for update, batch in enumerate(batches, start=1):
            values = self._forward(inputs[batch])
            gradients = self._backward(values, loss_gradient(values[-1], batch))
            rate = _RATE * (1 - update / updates)
            correction = (1 - 0.99**update) ** 0.5 / (1 - 0.9**update)
            for index, layer in enumerate(self._layers):
                gradient = np.vstack([values[index].T @ gradients[index], gradients[index].sum(axis=0)])
                means[index] += 0.1 * (gradient - means[index])
                squares[index] += 0.01 * (gradient * gradient - squares[index])
                layer *= 1 - rate * _WEIGHT_DECAY
                layer -= rate * correction * means[index] / (np.sqrt(squares[index]) + 1e-6)
