"""Passes with no SEAL and no secrecy, in one process: to count what a batch needs, and to check an export."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from gym_encrypt.acting.actions import Masks
from gym_encrypt.acting.shares.field import PRIME, Words, multiply, reduce
from gym_encrypt.acting.shares.network import Pass, Weights
from gym_encrypt.acting.shares.plan import GROUP, Layer, Plan
from gym_encrypt.acting.shares.secrecy import Party
from gym_encrypt.protocol import Turns
from gym_encrypt.transforms import Array, Floats


class _Understudy(Party):
    """Hands each operation's input to whoever drives it, and takes the result from there."""

    def linear(self, layer: Layer, x: Words, matrix: Words | None) -> Turns[Words]:
        return (yield from self._ask("linear", layer.patches(x), matrix)).reshape(len(x), -1)

    def dot(self, *vectors: Words) -> Turns[list[Words]]:
        results = []
        for own in vectors:
            results.append((yield from self._ask("dot", own)))
        return results

    def open(self, shares: Words, step: int) -> Turns[Words]:
        return (
            yield from self._ask(
                "open", shares if self.is_owner else reduce(shares) // step * step + step // 2
            )
        )

    def _ask(self, operation: str, values: Words, matrix: Words | None = None) -> Turns[Words]:
        request: Any = operation, values, matrix
        result: Words = yield request
        return result


def count_pieces(plan: Plan, action_space: Space[Any], rows: int) -> int:
    """How many prepared pieces of inner products a batch of ``rows`` observations takes."""
    turns: Any = Pass(_Understudy(plan, True), action_space, None)(
        np.zeros((rows, len(plan.bounds.low)), np.int64)
    )
    layers = iter(plan.matrix_layers)
    pieces = 0
    operation, values, _ = next(turns)
    while operation != "open":
        if operation == "dot":
            pieces += values.size // GROUP
        shape = values.shape[:-1] if operation == "dot" else (rows, next(layers).size)
        operation, values, _ = turns.send(np.zeros(shape, np.int64))
    return pieces


def rehearse(
    plan: Plan, weights: Sequence[Weights], action_space: Space[Any], rows: Floats, masks: Masks | None = None
) -> Array:
    """The actions that the two parties would reach, by their own code on random shares."""
    random = np.random.default_rng(0)
    features = plan.bounds.encode(rows)
    owner = Pass(_Understudy(plan, True), action_space, None)
    provider = Pass(_Understudy(plan, False), action_space, weights)
    owner_turns: Any = owner(features, masks)
    provider_turns: Any = provider(np.zeros_like(features))
    owner_share = None
    provider_share = None
    while True:
        operation, ours, _ = owner_turns.send(owner_share)
        _, theirs, matrix = provider_turns.send(provider_share)
        if operation == "open":
            return owner.actions(ours + theirs)
        if operation == "dot":
            result = multiply(ours, theirs, np.vecdot)
        else:
            result = multiply(reduce(ours + theirs), matrix, np.matmul)
        owner_share = random.integers(PRIME, size=result.shape)
        provider_share = reduce(result - owner_share)
