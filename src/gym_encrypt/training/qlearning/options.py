"""The owner's settings for Q-learning, and their limits."""

import math
from dataclasses import dataclass

from gym_encrypt.lattice.tiling import MAX_COLUMNS
from gym_encrypt.training.qlearning.replay import DEFAULT_CAPACITY, check_count

_MOST_VALIDATION_EPISODES = 1024


@dataclass(frozen=True)
class QOptions:
    """The owner's settings for Q-learning. The provider learns ``units`` and ``capacity``.

    Attributes:
        steps: The most steps of training. Those of the survey and of validation are counted apart.
        target: The mean return at which to stop. Defaults to the threshold that the env registers. With
            neither, training stops when it has brought no gain for a while.
        seed: Fixes the random units and which chunks are drawn. It says nothing of the env.
        validation_episodes: Episodes in each full validation, and behind the final mean return.
        units: How many random units there are. By default that follows from the size of the observation.
        discount: The discount for each decision.
        capacity: How many chunks of 63 decisions the replay keeps.
    """

    steps: int = 100_000
    target: float | None = None
    seed: int | None = None
    validation_episodes: int = 100
    units: int | None = None
    discount: float = 0.99
    capacity: int = DEFAULT_CAPACITY

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("validation_episodes", self.validation_episodes, _MOST_VALIDATION_EPISODES)
        check_count("capacity", self.capacity)
        if self.units is not None:
            check_count("units", self.units, MAX_COLUMNS)
        if not 0 <= self.discount < 1:
            raise ValueError(f"discount must be at least 0 and below 1, not {self.discount}.")
        if self.seed is not None and self.seed < 0:
            raise ValueError(f"seed must not be negative, but is {self.seed}.")
        if self.target is not None and math.isnan(self.target):
            raise ValueError("The target is NaN. Pass a return, or inf to run every step.")
