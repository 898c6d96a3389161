"""One party's pass through an exported policy, from the features to the action."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Space

from gym_encrypt.acting.actions import Masks, action_range, count_options, to_actions
from gym_encrypt.acting.shares import operations
from gym_encrypt.acting.shares.field import PRIME, Words, multiply, reduce, signed
from gym_encrypt.acting.shares.plan import Layer
from gym_encrypt.acting.shares.secrecy import Party
from gym_encrypt.errors import ProtocolError
from gym_encrypt.protocol import Turns
from gym_encrypt.transforms import Array

BOX_SCALE = PRIME / 8
"""The value of a Box action at the top of its range."""

# A Box action is opened to 1/8192 of its range. Its last bits would tell of the values behind it.
_BOX_STEP = round(2 * BOX_SCALE / 8192)


class Weights(NamedTuple):
    """The provider's secrets for one layer, as whole numbers. Those that the layer lacks are empty."""

    matrix: Words
    bias: Words
    edge: Words
    gain: Words


class Pass:
    """Runs a plan for one party.

    Args:
        party: The owner or the provider.
        action_space: The policy's actions.
        weights: The provider's, for each layer. The owner has none.
    """

    def __init__(self, party: Party, action_space: Space[Any], weights: Sequence[Weights] | None) -> None:
        self._party = party
        self._space = action_space
        self._weights = weights
        self._counts = np.array(count_options(action_space), np.int64)
        # Each choice's scores in a row, with its last repeated up to the longest.
        self._options = np.minimum(np.arange(self._counts.max(initial=2)), self._counts[:, None] - 1)
        self._choices = (self._counts.cumsum() - self._counts)[:, None] + self._options

    def __call__(self, features: Words, masks: Masks | None = None) -> Turns[Words]:
        """Go from shares of the features to what is opened. The provider's shares of them are 0."""
        party = self._party
        cells = np.zeros((len(features), party.plan.cells), np.int64)
        end = 1 + features.shape[1]
        cells[:, 1:end] = features
        for index, layer in enumerate(party.plan.layers):
            weights = self._weights[index] if self._weights else None
            z = yield from self._combine(layer, cells.take(layer.cells, axis=1), weights)
            z = yield from self._activate(layer, z, weights)
            cells[:, end : end + layer.size] = z
            end += layer.size
        if isinstance(self._space, Box):
            return (yield from party.open(z, _BOX_STEP))
        if masks is not None:
            # Scores are under an eighth of the prime, so this puts a forbidden option below all others.
            z = z - ~masks * operations.QUARTER
        best = yield from operations.best_place(
            party, z[:, self._choices], self._options, layer.step.compare_bits
        )
        return (yield from party.open(best, 1))

    def _combine(self, layer: Layer, x: Words, weights: Weights | None) -> Turns[Words]:
        party = self._party
        step = layer.step
        if step.kind == "matrix":
            z = yield from party.linear(layer, x, weights.matrix if weights else None)
            return z + weights.bias if weights else z
        windows = layer.patches(x).reshape(len(x), *layer.gather.shape)
        if step.kind == "max":
            return (yield from operations.maximum(party, windows, step.compare_bits, step.value_bits))
        total = reduce(windows.sum(axis=-1))
        if step.kind == "sum":
            return total
        factors = np.broadcast_to(weights.matrix, total.shape) if weights else total
        (z,) = yield from party.dot(operations.terms(factors))
        return z + multiply(total, factors) + weights.bias if weights else z

    def _activate(self, layer: Layer, z: Words, weights: Weights | None) -> Turns[Words]:
        party = self._party
        step = layer.step
        z = reduce(z)
        if step.activation in ("clip", "wide tanh", "box"):
            edge = weights.edge if weights else None
            gain = weights.gain if weights else None
            z = yield from operations.clip(party, z, step.compare_bits, step.value_bits, edge, gain)
        match step.activation:
            case "rescale":
                return (yield from operations.rescale(party, z, step.value_bits))
            case "relu":
                return (yield from operations.relu(party, z, step.compare_bits, step.value_bits, step.slope))
            case "square":
                return (yield from operations.square(party, z, step.value_bits))
            case "tanh" | "wide tanh":
                return (yield from operations.tanh(party, z, step.reach, step.fine))
        return z

    def actions(self, opened: Words) -> Array:
        """The actions that the owner has been given."""
        values = signed(opened)
        space = self._space
        if isinstance(space, Box):
            middle, half_width = action_range(space)
            if abs(values).max() <= 1.01 * BOX_SCALE:
                return to_actions(middle + half_width * (values / BOX_SCALE), space)
        elif ((values >= 0) & (values < self._counts)).all():
            chosen: Array = values.reshape(-1, *space.shape or ()) + getattr(space, "start", 0)
            return chosen.astype(space.dtype)
        raise ProtocolError("The result is no action, so a message was damaged or the provider is at fault.")
