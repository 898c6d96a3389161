"""The fit with all samples in one place, for trying out settings and for comparison."""

from collections.abc import Sequence

import numpy as np

from gym_encrypt.fleet.evidence import Evidence
from gym_encrypt.fleet.model import Model
from gym_encrypt.fleet.prior import Prior, check_correlations
from gym_encrypt.fleet.transitions import Transitions


def choose_correlations(prior: Prior, target: Transitions, sources: Sequence[Transitions]) -> list[float]:
    """Return, for each source, the ρ of the prior's grid that makes the target's samples most likely."""
    vectors = Evidence(prior, target).target_vectors()
    scores = (vectors @ Evidence(prior, source).source_vector() for source in sources)
    return [prior.correlations[score.argmin()] for score in scores]


def fit_clear(
    prior: Prior,
    target: Transitions,
    sources: Sequence[Transitions] = (),
    correlations: Sequence[float] | None = None,
) -> Model:
    """Fit the model that ``fit_target`` gives, with no secrecy.

    Args:
        prior: The settings.
        target: The samples of the machine to model.
        sources: The samples of each other machine.
        correlations: One ρ for each source; 1 pools its samples with the target's. By default each is
            chosen from the prior's grid.

    Example:
        >>> from gymnasium.spaces import Box
        >>> prior = Prior(Box(-1, 1), Box(-1, 1), length_scales=2.0, change_scales=0.1)
        >>> states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 50, 1))
        >>> source = Transitions(states, actions, states + 0.1 * actions)
        >>> target = Transitions(states[:3], actions[:3], states[:3] + 0.1 * actions[:3])
        >>> fit_clear(prior, target, [source]).mean([0.0], [0.5]).round(2)
        array([0.05])
    """
    if correlations is None:
        correlations = choose_correlations(prior, target, sources)
    if len(correlations) != len(sources):
        raise ValueError(f"Got {len(correlations)} correlations for {len(sources)} sources. Give one each.")
    system = np.eye(prior.size, prior.size + prior.outputs)
    for samples, rho in zip([target, *sources], [1.0, *check_correlations(correlations)], strict=True):
        system += Evidence(prior, samples).system(rho)
    precision, right = np.hsplit(system, [prior.size])
    return Model(prior, np.linalg.solve(precision, right).astype(np.float64), precision)
