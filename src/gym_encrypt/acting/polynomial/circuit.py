"""A policy's weights encoded for one ciphertext of observations, and their evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_encrypt.acting.polynomial import plan
from gym_encrypt.acting.polynomial.scaling import Scaled
from gym_encrypt.acting.polynomial.settings import PolicySettings
from gym_encrypt.lattice import hazmat
from gym_encrypt.lattice.backends import Backend, Ciphertext, Plaintext
from gym_encrypt.transforms import Floats


class _Encoded(NamedTuple):
    layer: plan.Layer
    diagonals: dict[tuple[int, int], Plaintext]
    """By (input ciphertext, diagonal). Those that are zero are left out."""
    bias: Plaintext


class Circuit:
    """Makes one ciphertext of a reply. Lane l uses policy ``members[l]`` of ``scaled``."""

    def __init__(
        self,
        engine: Backend,
        settings: PolicySettings,
        layers: Sequence[plan.Layer],
        scaled: Scaled,
        members: plan.Rows,
    ) -> None:
        parameters = settings.parameters
        self._engine = engine
        self._parameters = parameters
        self._summed = settings.summed
        self._members = members
        self._layers = []
        # The same floating-point steps as SEAL's, which adds only values of equal scale.
        scale = settings.scale
        for index, layer in enumerate(layers):
            weight_scale = scaled.weight_scales[index]
            diagonals = self._encode(layer, scaled.weights[index], weight_scale, index)
            if index:
                scale *= scale
            scale *= weight_scale
            if parameters.deep:
                scale /= parameters.primes[-2 - index]
            bias = self._slots(scaled.biases[index][..., None], layer.result, np.zeros_like(layer.result))
            self._layers.append(
                _Encoded(layer, diagonals, self._engine.encode(bias, scale, index + parameters.deep))
            )

    def _slots(self, matrices: Floats, targets: plan.Rows, sources: plan.Rows) -> Floats:
        """Row r gets ``matrices[:, targets[r], sources[r]]``, or zeros if there is no such weight."""
        _, outputs, inputs = matrices.shape
        used = (targets >= 0) & (targets < outputs) & (sources >= 0) & (sources < inputs)
        slots = np.zeros((len(targets), len(self._members)))
        slots[used] = matrices[self._members, targets[used, None], sources[used, None]]
        return slots.ravel()

    def _encode(
        self, layer: plan.Layer, matrices: Floats, scale: float, drop: int
    ) -> dict[tuple[int, int], Plaintext]:
        width = layer.source.max() + 1
        encoded = {}
        # A real weight multiplies both parts of a complex slot.
        real = np.resize([1.0, 0.0] if self._parameters.paired else [1.0], self._parameters.slots)
        for chunk, first in enumerate(range(0, matrices.shape[2], width)):
            for diagonal in range(layer.diagonals):
                # The input arrives rotated by the baby steps; the giant steps rotate the product.
                baby = diagonal % layer.babies
                targets = np.roll(layer.target, (diagonal - baby) * layer.step)
                sources = np.roll(layer.source, -baby * layer.step)
                values = real * self._slots(matrices[:, :, first : first + width], targets, sources)
                # Below this norm a plaintext can round to zero, and SEAL refuses to multiply by that.
                if np.linalg.norm(values) * scale > self._parameters.degree / 2:
                    encoded[chunk, diagonal] = self._engine.encode(values, scale, drop)
        # A layer with no weights still has to give a ciphertext: the least plaintext above zero does.
        return encoded or {(0, 0): self._engine.encode(real / scale, scale, drop)}

    def __call__(self, inputs: Sequence[Ciphertext]) -> bytes | bytearray:
        """The payload of the scores of the observations in ``inputs``."""
        engine = self._engine
        if not self._parameters.deep:
            products = engine.add_plain(self._multiply(self._layers[0], inputs), self._layers[0].bias)
            return hazmat.keep_sums(engine.dump(products), self._parameters, self._summed)
        for index, encoded in enumerate(self._layers):
            if index:
                inputs = [engine.square(inputs[0])]
            inputs = [engine.add_plain(engine.rescale(self._multiply(encoded, inputs)), encoded.bias)]
        return engine.dump(inputs[0])

    def _multiply(self, encoded: _Encoded, inputs: Sequence[Ciphertext]) -> Ciphertext:
        engine = self._engine
        layer = encoded.layer
        step = layer.step * len(self._members)
        rotated = [inputs]
        for _ in range(1, layer.babies):
            rotated.append([engine.rotate(x, step) for x in rotated[-1]])
        total = None
        # Horner's rule, so that every giant step needs the same key.
        for giant in reversed(range(0, layer.diagonals, layer.babies)):
            if total is not None:
                total = engine.rotate(total, step * layer.babies)
            for baby, parts in enumerate(rotated):
                for chunk, x in enumerate(parts):
                    weights = encoded.diagonals.get((chunk, giant + baby))
                    if weights is not None:
                        product = engine.multiply_plain(x, weights)
                        total = product if total is None else engine.add(total, product)
        for fold in layer.folds:
            total = engine.add(total, engine.rotate(total, fold * len(self._members)))
        return total
