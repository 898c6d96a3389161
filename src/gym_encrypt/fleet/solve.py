"""A linear solver over MPyC's secret-shared arrays."""

import math
from typing import Any

import numpy as np

from gym_encrypt.fleet.fixed_point import FRACTION_BITS, SYSTEM_LIMIT

# A pivot lies between a power of 1/16 and the next. The guess for that range is off by at most 15/17, and
# each Newton step squares the error.
_RADIX = 16
_RANGE_TOPS = float(_RADIX) ** -np.arange(math.ceil(math.log2(SYSTEM_LIMIT) / math.log2(_RADIX)))
_GUESSES = 2 * _RADIX / (_RADIX + 1) / _RANGE_TOPS
_NEWTON_STEPS = math.ceil(math.log2(FRACTION_BITS / math.log2((_RADIX + 1) / (_RADIX - 1))))


async def solve(mpc: Any, system: Any) -> Any:
    """Return A⁻¹B for the secret [A | B], of which only the upper triangle is read.

    A must be positive definite, with entries of at most 1 and eigenvalues of at least 1 / SYSTEM_LIMIT.

    Truncation is what costs, and MPyC truncates an inner product once however long it is. So this is
    A = LDLᵀ a row at a time: about n² truncations, where elimination takes n³/6 and one Newton step towards
    the inverse 2n². It needs no pivoting and no test of convergence, either of which would leak.
    """
    size = system.shape[0]
    # The rows so far of DLᵀ and of Lᵀ, each with B's columns, from the current column on.
    upper = unit = system[:0]
    multipliers = []
    for i in range(size):
        row = system[i, i:]
        if i:
            row = row - unit[:, 0] @ upper
        multipliers.append(row[1:] * _reciprocal(mpc, row[:1]))
        upper = np.vstack((upper[:, 1:], row[1:]))
        unit = np.vstack((unit[:, 1:], multipliers[i]))
        # MPyC would otherwise draw the random bits of all rows at once, in silence and in memory.
        await mpc.gather(unit)

    solution = multipliers.pop().reshape(1, -1)
    for known, row in enumerate(reversed(multipliers), start=1):
        solution = np.vstack((row[known:] - row[:known] @ solution, solution))
    return solution


def _reciprocal(mpc: Any, pivot: Any) -> Any:
    """Return 1 / ``pivot``, an array of one value from 1 / SYSTEM_LIMIT to 1.

    Knowing that range saves the bit decomposition in MPyC's general division, and with it half of the cost.
    """
    secret = type(pivot)
    below = mpc.np_sgn(pivot - secret(_RANGE_TOPS[1:]), l=FRACTION_BITS + 2, LT=True)
    estimate = below @ np.diff(_GUESSES)[:, None] + secret(_GUESSES[:1])
    for _ in range(_NEWTON_STEPS):
        estimate = estimate * (2 - pivot * estimate)
    return estimate
