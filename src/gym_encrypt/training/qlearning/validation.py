"""Which weights are the best so far, and when training may stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gym_encrypt.training.curve import margin, reaches
from gym_encrypt.transforms import Floats

Play = Callable[[str, int], Floats]
"""Plays so many episodes on new seeds, for a point of the curve of that kind, and gives their returns."""

_TRIAL_EPISODES = 10
# Weights that are not promising get a full validation only this seldom, in case none ever are.
_FULL_EVERY = 8
_PATIENCE = 6


@dataclass
class Standing:
    """How the best weights so far did.

    Attributes:
        validations: How many validations there have been.
        assured: The best weights' mean return, less a margin for luck.
        level: What ``assured`` was when it last rose by more than that margin.
        gains: How often it has done so, from the first validation on.
        gained_at: The validation at which it last did.
    """

    validations: int = 0
    assured: float = -math.inf
    level: float = -math.inf
    gains: int = 0
    gained_at: int = 0

    def is_done(self, target: float | None) -> bool:
        """Whether the target is reached, or without one, whether the last third of the run gained nothing."""
        if target is not None:
            return bool(reaches(self.assured, target)) and self.gains > 0
        waited = self.validations - self.gained_at
        # With sparse rewards nothing happens for long, and that is no sign that nothing will.
        return self.gains > 1 and waited >= max(_PATIENCE, self.gained_at / 2)

    def validate(self, play: Play, episodes: int, target: float | None, is_last: bool) -> bool:
        """Measure new weights, briefly unless they are promising. Return whether they are the best."""
        self.validations += 1
        trial = play("validate", min(_TRIAL_EPISODES, episodes))
        if trial.mean() + margin(trial) < self.assured:
            return False
        is_due = is_last or self.validations % _FULL_EVERY == 0
        is_promising = trial.mean() > self.assured if target is None else reaches(trial.mean(), target)
        if not (is_due or is_promising):
            return False

        returns = play("confirm", episodes)
        assured = _assured(returns)
        if reaches(assured, target):
            # Of many validations one is bound to be lucky, so the one that would end the run is played again.
            again = play("confirm", episodes)
            assured = min(_assured(np.concatenate([returns, again])), float(again.mean()))
        if assured < self.assured:
            return False
        self.assured = assured
        if assured > self.level + margin(returns):
            self.level = assured
            self.gains += 1
            self.gained_at = self.validations
        return True


def _assured(returns: Floats) -> float:
    return float(returns.mean()) - margin(returns)
