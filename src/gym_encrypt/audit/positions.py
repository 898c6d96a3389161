"""Plaintext beside ciphertext: every byte position is followed, however long the observation."""

import numpy as np

from gym_encrypt.transforms import Array

# A counter or a clock in a header moves forwards only, but for a rare long jump.
_LEAST_MOVES_BACK = 3


class Distances:
    """Running sums, for each position, of how far a stream's byte is from that of ``reference``."""

    def __init__(self, reference: Array) -> None:
        self._reference = reference
        self._previous = reference
        self.sums = np.zeros(reference.size, np.uint32)
        self.squares = np.zeros(reference.size, np.uint64)
        self.moves_back = np.zeros(reference.size, np.uint32)

    def add(self, data: Array) -> None:
        """Count one observation. One of another length is cut or padded."""
        size = self._reference.size
        if data.size != size:
            data = np.pad(data, (0, size))[:size]
        distance = np.maximum(data, self._reference) - np.minimum(data, self._reference)
        self.sums += distance
        self.squares += np.square(distance, dtype=np.uint16)
        self.moves_back += (data - self._previous).view(np.int8) < 0
        self._previous = data


def position_p_values(real: Distances, control: Distances) -> Array:
    """For each position, a bound on the chance that a sound cipher leaves the two streams so far apart.

    Under a sound cipher, the difference between a real distance and a control's is as often positive as
    negative. Hoeffding's inequality then bounds their sum, whatever the bytes' distribution.
    """
    difference = real.sums.astype(np.float64) - control.sums
    spread = np.maximum(real.squares + control.squares, 1)
    bound = 2 * np.exp(-(difference**2) / (2 * spread))
    return np.where(real.moves_back >= _LEAST_MOVES_BACK, bound, 1.0)
