"""The same Gaussian process as Loeb et al. state it, over an n×n covariance matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gym_encrypt.fleet.prior import Prior, check_correlations
from gym_encrypt.fleet.transitions import Floats, Transitions

MAX_SAMPLES = 5000


def predict_function_space(
    prior: Prior,
    target: Transitions,
    sources: Sequence[Transitions],
    correlations: Sequence[float],
    states: ArrayLike,
    actions: ArrayLike,
) -> tuple[Floats, Floats]:
    """Return the mean K(X*,X)K(X,X)⁻¹y and the variance of the target's change, in the clear.

    It uses none of the weight-space algebra, so it serves as a check on ``Model.mean`` and ``variance``.

    Args:
        prior: The settings.
        target: The samples of the machine to model.
        sources: The samples of each other machine.
        correlations: One ρ for each source.
        states: The states at which to predict.
        actions: The action in each of those states.
    """
    counts = [len(samples) for samples in (target, *sources)]
    if sum(counts) > MAX_SAMPLES:
        raise ValueError(
            f"The function-space form takes at most {MAX_SAMPLES} samples, as its cost is cubic, but got "
            f"{sum(counts)}. Use fit_clear, which gives the same model."
        )
    regressions = [prior.regression(samples) for samples in (target, *sources)]
    features = np.vstack([own_features for own_features, _ in regressions])
    changes = np.vstack([own_changes for _, own_changes in regressions])
    machine = np.repeat(np.arange(len(counts)), counts)
    rho = np.repeat([1.0, *check_correlations(correlations)], counts)
    similarity = np.where(machine[:, None] == machine, 1.0, np.outer(rho, rho))
    covariance = similarity * (features @ features.T) + prior.noise * np.eye(len(features))
    cross = prior.features(states, actions) @ features.T * rho
    smoother = cross @ np.linalg.inv(covariance)
    mean = smoother @ changes * prior.change_scales
    variance = np.outer(1 - (smoother * cross).sum(axis=1), prior.change_scales**2)
    return mean.reshape(np.shape(states)), variance.reshape(np.shape(states))
