"""Small fleets, and the roles that tests run in other processes."""

import os
from unittest import mock

import numpy as np
from gymnasium.spaces import Box

from gym_encrypt import fleet
from gym_encrypt.fleet import fixed_point, protocol, solve
from gym_encrypt.fleet.session import run_session


def make_prior(**changes):
    settings = {
        "length_scales": 4.0,
        "change_scales": (0.1, 0.2),
        "features": 6,
        "correlations": (-0.9, 0, 0.99),
    }
    return fleet.Prior(Box(-2, 2, (2,)), Box(-1, 1, (1,)), **settings | changes)


def make_samples(count, gain=1.0, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    states, actions = spread * rng.uniform(-2, 2, (count, 2)), spread * rng.uniform(-1, 1, (count, 1))
    return fleet.Transitions(states, actions, states + gain * 0.1 * (np.cos(states / 2) + actions))


def make_fleet():
    return [make_samples(10, seed=1), make_samples(60, 0.95, seed=2), make_samples(40, -1.0, seed=3)]


def assert_equals_clear(model, samples):
    clear = fleet.fit_clear(model.prior, samples[0], samples[1:])
    # No feature vector is longer than 1, so this bounds the error of the mean everywhere.
    assert np.linalg.norm(model.weights - clear.weights, axis=0).max() < 1e-4


def take_part(network, prior, samples, ledger=None, variance=False):
    if network.index == 0:
        return fleet.fit_target(prior, samples, network, variance=variance)
    return fleet.serve_source(prior, samples, network, ledger=ledger, allow_variance=variance)


def in_process(role, parties, index, options, arguments):
    """Build the Network where it is used, since TLS contexts cannot move between processes."""
    return role(fleet.Network(parties, index, **{"timeout": 600} | options), *arguments)


def die_while_solving(network, *arguments):
    with mock.patch.object(protocol, "solve", lambda *_: os.kill(os.getpid(), 9)):
        take_part(network, *arguments)


def apply(network, operation, values):
    """Run an operation on ``values``, which party 0 shares."""

    async def compute(session):
        secret = fixed_point.share(session.mpc, 0, values, values.shape)
        return await session.mpc.output(await operation(session.mpc, secret))

    return run_session(network, compute)


async def reciprocals(mpc, secret):
    return np.concatenate([solve._reciprocal(mpc, secret[i : i + 1]) for i in range(secret.size)])


async def product(mpc, secret):
    return secret[0] * secret[1]


def wait_for_a_silent_party(network):
    """Party 0 waits briefly for party 2, and the others patiently for party 0. None sends anything."""

    async def compute(session):
        # After this exchange nothing is on its way to party 0, so its short timeout cannot strike early.
        await session.announce(b"")
        if network.index == 0:
            network.timeout = 0.1
        await session.mpc._receive_message(0 if network.index else 2)

    run_session(network, compute)


async def product_with_short_messages(mpc, secret):
    send = mpc._send_message
    mpc._send_message = lambda peer, _: send(peer, b"")
    return await product(mpc, secret)
