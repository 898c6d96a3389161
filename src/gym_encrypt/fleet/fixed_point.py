"""The secret-shared number format and the range that it can hold."""

from typing import Any

import numpy as np

from gym_encrypt.fleet.transitions import Floats

INTEGER_BITS = 56
FRACTION_BITS = 56
SYSTEM_LIMIT = 2.0**28
"""The bound on each entry of the summed system. It leaves half of the fraction bits for accuracy."""


def check_range(what: str, magnitude: float, limit: float) -> None:
    """Refuse a value that would wrap around, or lose its accuracy, once it is shared."""
    if not magnitude <= limit:
        raise ValueError(
            f"These samples are outside the fixed-point range: {what} reaches {magnitude:.3g}, and the limit "
            f"is {limit:.3g}. Raise the prior's noise or change_scales, or use fewer samples."
        )


def share(mpc: Any, sender: int, values: Floats | None, shape: tuple[int, ...]) -> Any:
    """Secret-share the ``values`` of ``sender``. What the other parties pass is ignored."""
    secure = mpc.SecFxp(INTEGER_BITS + FRACTION_BITS, FRACTION_BITS)
    # Left to infer `integral`, each party would do so from its own values, and they would run different
    # protocols.
    return mpc.input(secure.array(values if mpc.pid == sender else np.zeros(shape), integral=False), sender)
