"""The provider's settings for private training, and their limits."""

import math
from dataclasses import dataclass

from gym_encrypt.acting.polynomial.policy import count_weights
from gym_encrypt.acting.polynomial.settings import check_layers

MAX_EPISODES = 1024
"""The most episodes in one round."""

MAX_WEIGHTS = 20_000


@dataclass(frozen=True)
class Options:
    """The provider's settings.

    Attributes:
        hidden: Sizes of hidden layers. The default, a linear policy, is over ten times cheaper to encrypt.
        population: Candidates per generation.
        episodes: Episodes per candidate and generation, shared out between the owners in pairs.
        sigma: The first step size, for features of deviation 1 and actions from -1 to 1.
        generations: The most generations to run.
        target: The mean return at which to stop. Defaults to the threshold that the first owner's env
            registers. With neither, training stops when three validations in a row bring no gain.
        seed: The seed of the candidates. It says nothing of any env.
        validation_episodes: Episodes in each validation, and behind the final mean return.
    """

    hidden: tuple[int, ...] = ()
    population: int = 64
    episodes: int = 4
    sigma: float = 0.5
    generations: int = 150
    target: float | None = None
    seed: int | None = None
    validation_episodes: int = 100

    def __post_init__(self) -> None:
        check_layers([1, *self.hidden, 1])
        in_pairs = self.episodes >= 2 and self.episodes % 2 == 0
        if self.population < 4 or not in_pairs or self.population * self.episodes > MAX_EPISODES:
            raise ValueError(
                f"population={self.population} and episodes={self.episodes} cannot work. Pass a population "
                f"of 4 or more and an even number of episodes, with a product of at most {MAX_EPISODES}."
            )
        if not 1 <= self.validation_episodes <= MAX_EPISODES:
            raise ValueError(
                f"validation_episodes must be from 1 to {MAX_EPISODES}, not {self.validation_episodes}."
            )
        if self.generations < 1 or not 0 < self.sigma < 1e6 or (self.seed or 0) < 0:
            raise ValueError(
                "generations must be above 0, sigma between 0 and a million, and a seed must not be negative."
            )
        if self.target is not None and math.isnan(self.target):
            raise ValueError("The target is NaN. Pass a return, or inf to run every generation.")


def trainable_layers(features: int, hidden: tuple[int, ...], scores: int) -> tuple[int, ...]:
    """The layers of a policy, unless it is too large to train."""
    layers = features, *hidden, scores
    if count_weights(layers) > MAX_WEIGHTS:
        raise ValueError(
            f"layers={layers} has {count_weights(layers)} weights, and an evolution strategy is limited to "
            f"{MAX_WEIGHTS}. Shrink the observation, or distil a trained agent instead."
        )
    return check_layers(layers)
