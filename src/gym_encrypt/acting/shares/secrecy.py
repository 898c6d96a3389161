"""All that the secrecy of an exported policy rests on. Both parties are assumed to follow it.

Every value is split into two shares that add up to it modulo a prime T. The parties talk only through the
three operations below. The rest of the package computes on a party's own shares, and decides which operation
comes next from the public plan alone. A mistake there costs accuracy, and cannot show either party a value.

linear
    Shares of xW for the provider's matrix W, as in MiniONN (Liu, Juuti, Lu and Asokan, CCS 2017) and Delphi
    (Mishra, Lehmkuhl, Srinivasan, Zheng and Popa, USENIX Security 2020). Ahead of time the owner draws a mask
    r, and both get shares of rW. The owner then sends its share of x less r, which is uniform.
dot
    Shares of the inner product of an owner's vector v and a provider's vector w (Beaver, CRYPTO 1991). Ahead
    of time the owner draws a, the provider draws b, and both get shares of their inner product. They then
    send v - a and w - b, which are uniform.
open
    The provider sends its share of the action. Nothing else is ever opened.

Ahead of time, the owner sends its masks under BFV, which hides them by Ring-LWE. The provider multiplies them
by W or by b, and makes its reply safe as de Castro, Juvekar and Vaikuntanathan do (WAHC 2021):

1. It adds a new public-key encryption of uniform slots, which are its own shares. The plaintext is then
   uniform. By Ring-LWE the ciphertext's second polynomial looks uniform too, even to the key's holder.
2. It switches down to the last prime, which divides by Q > 2**119.9 and rounds. The first polynomial is fixed
   by the second, the key and the plaintext, but for the noise e, which is all that still depends on W or b.
   Rounding gives the same words without e, unless a coefficient lies within |e| of one of its steps.

The bound on what a reply shows follows. SEAL's fresh noise is at most 21 in each of N = 8192 coefficients,
and encoding adds 1/2. A plaintext's coefficients are at most T/2 < 2**46. So for any weights, each product
adds at most 21.5 N T/2 < 2**63.5 to |e|, and step 1 adds under 2**14. A reply therefore differs from one made
without W or b with a chance of at most 2N|e|/Q, which is under 2**-42 for each product in it.

A mask that served twice would show the difference of two values. So masks live in a ``_Stock``, which gives
each out once, and a party is dropped with its connection at any error.
"""

import collections
import math
import os
from typing import Any

import numpy as np

from gym_encrypt.acting.shares.exchange import Exchange
from gym_encrypt.acting.shares.field import PRIME, Words, add_up, multiply, reduce
from gym_encrypt.acting.shares.plan import GROUP, Layer, Plan
from gym_encrypt.acting.shares.tiles import SLOTS
from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.extras import require
from gym_encrypt.lattice import Material, Parameters, backends, hazmat
from gym_encrypt.protocol import Message, Turns, receive

# 214 bits at N = 8192 give 128-bit security by the guidelines of Bossuat et al. (2024).
PARAMETERS = Parameters(
    5,
    "bfv",
    SLOTS,
    (0xFFFFFFFFFFD8001, 0xFFFFFFFFFFE8001, 0xFFFFFFFFFFFC001, 0x3FFFE4001),
    plain_modulus=PRIME,
)
# SEAL refuses to multiply by 0, and skipping a block of zeros would show in the time. So this public number
# is added to every weight, and the owner takes it off again.
_NOT_ZERO = PRIME // 2


class Ciphertexts(Message, frozen=True):
    """SEAL's payloads, end to end."""

    payloads: bytes


def uniform(*shape: int) -> Words:
    """Uniform words from the operating system. Those beyond the prime are drawn again."""
    words: Words = np.frombuffer(os.urandom(8 * math.prod(shape)), np.int64) & (2 ** PRIME.bit_length() - 1)
    beyond = words >= PRIME
    if beyond.any():
        words[beyond] = uniform(int(beyond.sum()))
    return words.reshape(shape)


class _Stock:
    """Rows of masks, or of the shares that go with them. Each is given out once, to one process."""

    def __init__(self) -> None:
        self._blocks: collections.deque[Words] = collections.deque()
        self._process = os.getpid()
        self.rows = 0

    def add(self, block: Words) -> None:
        self._blocks.append(block)
        self.rows += len(block)

    def take(self, count: int) -> Words:
        if count > self.rows or os.getpid() != self._process:
            raise ProtocolError("Too few masks are prepared, or they belong to another process.")
        self.rows -= count
        taken = []
        while count > len(self._blocks[0]):
            count -= len(self._blocks[0])
            taken.append(self._blocks.popleft())
        last = self._blocks[0][:count]
        self._blocks[0] = self._blocks[0][count:]
        return np.concatenate([*taken, last]) if taken else last

    def __reduce__(self) -> Any:
        raise TypeError("Masks serve once, so they cannot be copied or pickled.")


class Party:
    """What the owner and the provider have in common. Each lasts for one connection."""

    exchange: Exchange

    def __init__(self, plan: Plan, is_owner: bool) -> None:
        self.plan = plan
        self.is_owner = is_owner
        self.dot_masks = _Stock()
        self.dot_shares = _Stock()
        self.layer_masks = {layer: _Stock() for layer in plan.matrix_layers}
        self.layer_shares = {layer: _Stock() for layer in plan.matrix_layers}

    def linear(self, layer: Layer, x: Words, matrix: Words | None) -> Turns[Words]:
        """Shares of the layer's patches times ``matrix``, from shares of the cells that it reads."""
        prepared = self.layer_shares[layer].take(len(x))
        if matrix is None:
            self.exchange.send(reduce(x - self.layer_masks[layer].take(len(x))))
            return prepared
        masked = x + (yield from self.exchange.receive(x.shape))
        return prepared + multiply(layer.patches(masked), matrix, np.matmul).reshape(prepared.shape)

    def dot(self, *vectors: Words) -> Turns[list[Words]]:
        """For each array, shares of the inner products of its rows with the other party's."""
        masks = [self.dot_masks.take(own.size // GROUP).reshape(own.shape) for own in vectors]
        for own, mask in zip(vectors, masks, strict=True):
            self.exchange.send(reduce(own - mask))
        results = []
        for own, mask in zip(vectors, masks, strict=True):
            theirs = yield from self.exchange.receive(own.shape)
            prepared = add_up(self.dot_shares.take(own.size // GROUP).reshape(*own.shape[:-1], -1))
            # v(w - b) + (v - a)b + ab = vw
            results.append(reduce(multiply(own if self.is_owner else mask, theirs, np.vecdot) + prepared))
        return results

    def open(self, shares: Words, step: int) -> Turns[Words]:
        """Give the owner a value, rounded at random to within ``step``. The provider gets its share back."""
        if self.is_owner:
            return shares + (yield from self.exchange.receive(shares.shape)) + step // 2
        self.exchange.send(reduce(shares) // step * step)
        yield from self.exchange.flush()
        return shares


class _Seal:
    """SEAL's objects under our parameters."""

    def __init__(self) -> None:
        self.seal = require("seal", "he")
        self.context = require("gym_encrypt.lattice.backends.seal_binding", "he").make_context(PARAMETERS)
        self.encoder = self.seal.BatchEncoder(self.context)

    def encode(self, slots: Words) -> Any:
        return self.encoder.encode(slots.view(np.uint64))

    def receive(self, count: int, primes: int) -> Turns[list[Any]]:
        payloads = (yield from receive(Ciphertexts)).payloads
        size = hazmat.ciphertext_bytes(PARAMETERS, primes)
        if len(payloads) != count * size:
            raise FormatError(f"{len(payloads)} bytes are not the {count} ciphertexts that were due.")
        with backends.reading("ciphertext"):
            return [
                self.context.from_cipher_str(payloads[at : at + size]) for at in range(0, count * size, size)
            ]


class OwnerPreparation(_Seal):
    """Fills the owner's stocks, under a new key that never leaves this object."""

    def __init__(self, party: Party) -> None:
        super().__init__()
        generator = self.seal.KeyGenerator(self.context)
        self.public_key: bytes = generator.create_public_key().to_string()
        self._encryptor = self.seal.Encryptor(self.context, generator.secret_key())
        self._decryptor = self.seal.Decryptor(self.context, generator.secret_key())
        self._party = party

    def _ask(self, masks: Words, replies: int) -> Turns[Words]:
        encrypted = (self._encryptor.encrypt_symmetric(self.encode(slots)) for slots in masks)
        yield Ciphertexts(b"".join(ciphertext.to_string() for ciphertext in encrypted))
        ciphertexts = yield from self.receive(replies, 1)
        with backends.reading("ciphertext"):
            return np.array([self.encoder.decode(self._decryptor.decrypt(each)) for each in ciphertexts])

    def dots(self) -> Turns[None]:
        """Prepare one inner product of ``GROUP`` terms in each slot."""
        masks = uniform(GROUP, SLOTS)
        (shares,) = yield from self._ask(masks, 1)
        self._party.dot_masks.add(masks.T.copy())
        self._party.dot_shares.add(shares)

    def layer(self, layer: Layer) -> Turns[None]:
        """Prepare a layer for a block of actions."""
        actions = self._party.plan.block
        tiling = self._party.plan.tilings[layer]
        masks = uniform(actions, len(layer.cells))
        rows = layer.patches(masks)
        sums = []
        for first in range(0, len(rows), tiling.rows):
            replies = yield from self._ask(tiling.spread_rows(rows[first : first + tiling.rows]), tiling.down)
            sums.append(tiling.collect(replies))
        added = multiply(reduce(rows.sum(axis=1, keepdims=True)), np.array(_NOT_ZERO))
        shares = np.concatenate(sums)[: len(rows), : layer.outputs] - added
        self._party.layer_masks[layer].add(masks)
        self._party.layer_shares[layer].add(reduce(shares).reshape(actions, -1))


class Factors(_Seal):
    """The provider's plaintexts. Those of the weights are encoded once, and serve every owner."""

    def __init__(self, plan: Plan, matrices: dict[Layer, Words]) -> None:
        super().__init__()
        self.evaluator = self.seal.Evaluator(self.context)
        self.weights = {}
        for layer, matrix in matrices.items():
            replies = plan.tilings[layer].spread_matrix(matrix)
            self.weights[layer] = [self.of(reduce(factors + _NOT_ZERO)) for factors in replies]

    def of(self, factors: Words) -> list[Any]:
        """Rows of slots as plaintexts to multiply by."""
        level = self.context.first_parms_id()
        return [self.evaluator.transform_to_ntt(self.encode(slots), level) for slots in factors]


class ProviderPreparation:
    """Fills the provider's stocks for one owner. It has that owner's public key, and no other."""

    def __init__(self, party: Party, factors: Factors, public_key: bytes) -> None:
        checked = hazmat.portable_keys(Material(public_key), PARAMETERS, 0).public
        with backends.reading("key"):
            self._encryptor = factors.seal.Encryptor(
                factors.context, factors.context.from_public_str(checked)
            )
        self._factors = factors
        self._party = party

    def _answer(self, replies: list[list[Any]]) -> Turns[Words]:
        """Reply with the sum of products for each list of factors, and return the provider's shares."""
        evaluator = self._factors.evaluator
        ciphertexts = yield from self._factors.receive(len(replies[0]), PARAMETERS.levels)
        masks = uniform(len(replies), SLOTS)
        payloads = []
        with backends.reading("ciphertext"):
            for ciphertext in ciphertexts:
                evaluator.transform_to_ntt_inplace(ciphertext)
            for factors, mask in zip(replies, masks, strict=True):
                products = map(evaluator.multiply_plain, ciphertexts, factors)
                total = next(products)
                for product in products:
                    evaluator.add_inplace(total, product)
                evaluator.transform_from_ntt_inplace(total)
                payloads.append(self._make_safe(total, mask))
        yield Ciphertexts(b"".join(payloads))
        return -masks

    def _make_safe(self, reply: Any, mask: Words) -> bytes:
        """Steps 1 and 2 above."""
        factors = self._factors
        factors.evaluator.add_inplace(reply, self._encryptor.encrypt(factors.encode(mask)))
        factors.evaluator.mod_switch_to_inplace(reply, factors.context.last_parms_id())
        payload: bytes = reply.to_string()
        return payload

    def dots(self) -> Turns[None]:
        """Prepare one inner product of ``GROUP`` terms in each slot."""
        masks = uniform(GROUP, SLOTS)
        (shares,) = yield from self._answer([self._factors.of(masks)])
        self._party.dot_masks.add(masks.T.copy())
        self._party.dot_shares.add(shares)

    def layer(self, layer: Layer) -> Turns[None]:
        """Prepare a layer for a block of actions."""
        actions = self._party.plan.block
        tiling = self._party.plan.tilings[layer]
        rows = actions * len(layer.gather)
        sums = []
        for _ in range(0, rows, tiling.rows):
            sums.append(tiling.collect((yield from self._answer(self._factors.weights[layer]))))
        shares = np.concatenate(sums)[:rows, : layer.outputs]
        self._party.layer_shares[layer].add(reduce(shares).reshape(actions, -1))
