"""The computation on shares, which every party runs in step."""

from typing import Any, NamedTuple

import numpy as np

from gym_encrypt.fleet.evidence import Evidence, pack, unpack
from gym_encrypt.fleet.fixed_point import SYSTEM_LIMIT, check_range, share
from gym_encrypt.fleet.model import Model
from gym_encrypt.fleet.network import TARGET, Network
from gym_encrypt.fleet.prior import Prior
from gym_encrypt.fleet.solve import solve
from gym_encrypt.fleet.transitions import Floats, Transitions

# By Cauchy-Schwarz, a score and the difference of two then fit the integer bits.
_TARGET_VECTOR_LIMIT = 2.0**31
_SOURCE_VECTOR_LIMIT = 2.0**22


class Contribution(NamedTuple):
    """All that one party secret-shares.

    Attributes:
        systems: Packed and scaled [P | h]: the target's one, with I added, or a source's for each ρ.
        vectors: Its side of the scores.
    """

    systems: Floats
    vectors: Floats


def contribute(prior: Prior, samples: Transitions, network: Network) -> Contribution:
    """Reduce ``samples`` to what this party shares, and refuse what is out of range."""
    evidence = Evidence(prior, samples)
    if network.index == TARGET:
        systems = pack(evidence.system(1.0) + np.eye(prior.size, prior.size + prior.outputs))
        vectors = evidence.target_vectors()
        limit = _TARGET_VECTOR_LIMIT
    else:
        systems = np.array([pack(evidence.system(rho)) for rho in prior.correlations])
        vectors = evidence.source_vector()
        limit = _SOURCE_VECTOR_LIMIT
    check_range("an entry of P or h", np.abs(systems).max(), SYSTEM_LIMIT / len(network.parties))
    check_range("the norm of a score vector", np.linalg.norm(vectors, axis=-1).max(), limit)
    return Contribution(systems / SYSTEM_LIMIT, vectors)


async def fit_shares(mpc: Any, prior: Prior, own: Contribution, variance: bool) -> Model | None:
    """Choose each ρ, solve for the weights, and open them to the target. The sources get ``None``."""
    grid = len(prior.correlations)
    length = own.systems.shape[-1]
    total = share(mpc, TARGET, own.systems, (length,))
    target_vectors = share(mpc, TARGET, own.vectors, (grid, length + 1))
    for source in range(TARGET + 1, len(mpc.parties)):
        scores = target_vectors @ share(mpc, source, own.vectors, (length + 1,))
        choice = mpc.np_argmin(scores, arg_unary=True)
        total = total + choice @ share(mpc, source, own.systems, (grid, length))

    positions = unpack(np.arange(length, dtype=np.float64), prior.size, prior.outputs).astype(int)
    system = total[positions]
    weights = await mpc.output(await solve(mpc, system), TARGET)
    precision = await mpc.output(system[:, : prior.size], TARGET) if variance else None
    if mpc.pid != TARGET:
        return None
    return Model(prior, weights, None if precision is None else precision * SYSTEM_LIMIT)
