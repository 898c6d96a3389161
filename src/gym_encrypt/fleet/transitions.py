"""One machine's private samples."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]


class Transitions:
    """Samples of (state, action, next state), one along the first axis of each array.

    Example:
        >>> Transitions(states=[[0.0, 0.1]], actions=[[1.0]], next_states=[[0.1, 0.2]])
        Transitions(1 samples)
    """

    def __init__(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> None:
        self.states: Floats = np.array(states, dtype=np.float64, ndmin=1)
        self.actions: Floats = np.array(actions, dtype=np.float64, ndmin=1)
        self.next_states: Floats = np.array(next_states, dtype=np.float64, ndmin=1)
        if not 0 < len(self.states) == len(self.actions) or self.states.shape != self.next_states.shape:
            raise ValueError(
                "Transitions needs one action and one next state for each of at least one state, but got "
                f"shapes {self.states.shape}, {self.actions.shape} and {self.next_states.shape}. "
                "Put the samples along the first axis."
            )
        if not np.isfinite(self.rows()).all():
            raise ValueError("The transitions hold NaN or infinity. Drop those samples.")

    def __len__(self) -> int:
        return len(self.states)

    def __repr__(self) -> str:
        return f"Transitions({len(self)} samples)"

    def rows(self) -> Floats:
        """Return each sample as one flat row."""
        parts = (self.states, self.actions, self.next_states)
        return np.hstack([part.reshape(len(self), -1) for part in parts])
