"""Records what one party sees of a fit, while it follows the protocol."""

import asyncio
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest import mock

from fleet.support import take_part

from gym_encrypt.fleet import protocol
from gym_encrypt.fleet.runtime import _import_mpyc


@dataclass
class Opening:
    """An array that was opened to a party.

    Attributes:
        opener: The function that opened it.
        shares: The shares that the party got, by the x of their sender.
        values: What they open to.
        secret_share: In a zero test, the party's own share of the secret.
    """

    opener: str
    shares: dict[int, list[int]]
    values: list[int]
    secret_share: list[int] | None


@dataclass
class View:
    """A party's result, its openings by label, its shares of the inputs, and the sizes of its messages."""

    result: object = None
    prime: int = 0
    openings: dict[int, Opening] = field(default_factory=dict)
    input_shares: list[list[int]] = field(default_factory=list)
    own_inputs: dict[int, list[float]] = field(default_factory=dict)
    sizes_sent: list[int] = field(default_factory=list)

    def opened_by(self, opener):
        return {label: opening for label, opening in self.openings.items() if opening.opener == opener}


def integers(values):
    return [int(value) for value in values]


def record_view(network, *arguments):
    """Take part in a fit, with no way to unpickle, and return the view."""
    mpyc = _import_mpyc()
    view = View()
    inputs = []
    recombine = mpyc.thresha.recombine
    send = mpyc.asyncoro.MessageExchanger.send
    share = protocol.share

    def recorded_recombine(prime_field, points, *rest):
        values = recombine(prime_field, points, *rest)
        if sys._getframe(1).f_code.co_name == "output":
            caller = asyncio.current_task().f_back
            opener = caller.f_code.co_name
            secret_share = integers(caller.f_locals["a"].value) if opener == "np_is_zero_public" else None
            view.prime = int(prime_field.order)
            shares = {x: integers(row) for x, row in points}
            opened = [int(value) % view.prime for value in values]
            view.openings[mpyc.asyncoro.runtime._program_counter[0]] = Opening(
                opener, shares, opened, secret_share
            )
        return values

    def recorded_send(exchanger, label, payload):
        view.sizes_sent.append(len(payload))
        send(exchanger, label, payload)

    def recorded_share(mpc, sender, values, shape):
        if sender == mpc.pid:
            view.own_inputs[len(inputs)] = values.ravel().tolist()
        inputs.append(share(mpc, sender, values, shape))
        return inputs[-1]

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(mpyc.runtime, "pickle", None))
        stack.enter_context(mock.patch.object(mpyc.thresha, "recombine", recorded_recombine))
        stack.enter_context(mock.patch.object(mpyc.asyncoro.MessageExchanger, "send", recorded_send))
        stack.enter_context(mock.patch.object(protocol, "share", recorded_share))
        view.result = take_part(network, *arguments)
    for secret in inputs:
        array = secret.share.result() if asyncio.isfuture(secret.share) else secret.share
        view.input_shares.append(integers(array.value.ravel()))
    return view
