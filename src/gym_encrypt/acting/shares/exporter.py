"""``he.export``: from a trained model to a policy that acts on shares, checked against the model."""

import contextlib
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary, Space
from numpy.typing import ArrayLike

from gym_encrypt.acting.actions import action_range, bits_as_options, count_options, count_scores
from gym_encrypt.acting.features import FeatureMap
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.acting.shares.fixed_point import PRECISIONS, Converter
from gym_encrypt.acting.shares.graph import Graph, Values
from gym_encrypt.acting.shares.models import Model, as_model
from gym_encrypt.acting.shares.plan import Bounds
from gym_encrypt.acting.shares.policy import ExportedPolicy, ExportReport
from gym_encrypt.acting.shares.ranges import Sample, explore, public_bounds, widen
from gym_encrypt.acting.shares.rehearsal import rehearse
from gym_encrypt.acting.shares.stocks import Needs
from gym_encrypt.acting.task import Task, check_task
from gym_encrypt.acting.vec_envs import single_env
from gym_encrypt.errors import RangeError
from gym_encrypt.protocol import MAX_MESSAGE_BYTES, space_to_bytes
from gym_encrypt.transforms import Array, Floats

DEFAULT_STEPS = 5000

_WIDE_MARGIN = 4.0
_NARROW_MARGIN = 2.0
# The check is stricter than the promise of 99.5% and 1e-3, as later observations are not these.
_EQUAL_SHARE = 0.998
_BOX_TOLERANCE = 5e-4
# Two options are a near tie within this share of the usual gap between a choice's best and worst.
_NEAR_TIE = 0.01
_CHECKED_PIECES = 30_000_000
_ENOUGH_OBSERVATIONS = 500
_PIECES_AT_ONCE = 300_000


def _build(model: Model, space: Space[Any]) -> Graph:
    graph = Graph(model.rows.size)
    scores = model.build(graph).rearranged(np.ravel)
    if scores.cells.size != count_scores(space):
        raise ValueError(
            f"The network gives {scores.cells.size} values, but {space} takes {count_scores(space)} scores. "
            "Pass the module that gives the scores, or for a Box the action."
        )
    if isinstance(space, MultiBinary):
        zeros = Values.constant(np.zeros(scores.cells.shape))
        scores = Values(*(np.stack(pair, axis=1).ravel() for pair in zip(zeros, scores, strict=True)))
    if not isinstance(space, Box):
        graph.activate(scores, "choice")
        return graph
    middle, half_width = action_range(space)
    if not np.allclose([middle - half_width, middle + half_width], [space.low.ravel(), space.high.ravel()]):
        raise ValueError(f"The actions of {space} have no finite range to be opened in. Give the env one.")
    graph.clip(scores, middle - half_width, middle + half_width, "box")
    return graph


def _features_with_shared_weights(graph: Graph) -> list[Array]:
    """For each channel that a convolution reads from the observation, its features."""
    columns = [
        column[(column > 0) & (column <= graph.features)] - 1
        for node in graph.needed()
        if node.kind == "matrix" and node.shape[0] > 1
        for column in node.inputs.cells.T
    ]
    columns = [column for column in columns if column.size]
    # Columns overlap in a chain, so their features are gathered under the least that they are linked to.
    group = np.arange(graph.features)
    while any(np.ptp(group[column]) for column in columns):
        for column in columns:
            group[np.isin(group, group[column])] = group[column].min()
    return [np.flatnonzero(group == name) for name in {group[column[0]] for column in columns}]


def _regret(actions: Array, scores: Floats, wanted: Array, space: Space[Any]) -> Floats:
    """For each row, how far ``actions`` are from ``wanted``, as a share of the range or the usual gap."""
    actions, wanted = (np.reshape(each, (len(scores), -1)) for each in (actions, wanted))
    if isinstance(space, Box):
        # A whole action may round either way.
        gaps = abs(actions.astype(np.float64) - wanted) - (space.dtype.kind != "f")
        width = 2 * action_range(space)[1]
        return np.asarray(np.max(gaps / np.where(width > 0, width, 1), axis=1, initial=0))
    if isinstance(space, MultiBinary):
        scores = bits_as_options(scores)
    start = np.ravel(getattr(space, "start", 0))
    regrets = []
    for choice, options in enumerate(np.split(scores, np.cumsum(count_options(space))[:-1], axis=1)):
        taken, best = (
            options[np.arange(len(options)), (each - start)[:, choice]] for each in (actions, wanted)
        )
        regrets.append(abs(best - taken) / (np.ptp(options, axis=1).mean() or 1))
    return np.asarray(np.max(regrets, axis=0))


def _check(policy: ExportedPolicy, model: Model, sample: Sample, precision: int) -> ExportReport:
    """Compare the policy's actions with the model's own, or raise if they are too far apart."""
    space = policy.action_space
    bounds = policy.plan.bounds
    pieces = Needs(policy.plan, space).pieces(1)
    clipped = sample.rows.clip(bounds.floor, bounds.ceiling)
    inside = np.flatnonzero(((clipped >= bounds.low) & (clipped <= bounds.high)).all(axis=1))
    if not inside.size:
        raise ValueError("No observation of the env lies within the bounds. Widen them.")
    chosen = np.random.default_rng(0).permutation(inside)[: max(16, _CHECKED_PIECES // pieces)]
    actions = []
    for rows in np.array_split(chosen, min(len(chosen), 1 + len(chosen) * pieces // _PIECES_AT_ONCE)):
        masks = None if isinstance(space, Box) else sample.masks[rows]
        actions.append(rehearse(policy.plan, policy.weights, space, sample.rows[rows], masks))
    regret = _regret(
        np.concatenate(actions), model.scores(sample.rows[chosen]), sample.actions[chosen], space
    )
    # Options that tie but for the model's own rounding are equal.
    tolerance = _BOX_TOLERANCE if isinstance(space, Box) else 1e-6
    equal = float(np.mean(regret <= tolerance))
    if equal < _EQUAL_SHARE or regret.max() > (_BOX_TOLERANCE if isinstance(space, Box) else _NEAR_TIE):
        raise RangeError(
            f"On shares the network takes only {equal:.1%} of the model's actions. Its worst case within the "
            "bounds leaves too little precision for usual values, or its predict does more than its layers. "
            "Export with a smaller margin or narrower bounds, or train a network with fewer layers."
        )
    return ExportReport(len(chosen), equal, precision)


def _fit(
    graph: Graph,
    bounds: Bounds,
    model: Model,
    sample: Sample,
    space: Space[Any],
    kind: str | None,
    steps: int,
) -> ExportedPolicy:
    """The policy at the lowest level of precision that passes the check."""
    passed = []
    for precision in PRECISIONS:
        try:
            plan, weights = Converter(graph, bounds, space, precision).convert(model.rows.shape)
            if len(plan.to_bytes()) > MAX_MESSAGE_BYTES - 1000:
                raise ValueError("The network's plan does not fit in a message. Export a smaller network.")
            policy = ExportedPolicy(plan, weights, space, kind, ExportReport(0, 0, precision))
            policy.report = _check(policy, model, sample, precision)
            passed.append(policy)
        except RangeError:
            if not passed and precision == PRECISIONS[-1]:
                raise
        # A large network is checked on few observations, which can pass by luck. So it gets a level more.
        if passed and (len(passed) > 1 or passed[0].report.observations >= min(_ENOUGH_OBSERVATIONS, steps)):
            break
    return passed[-1]


def export(
    model: Any,
    env: Any,
    features: FeatureMap | None = None,
    *,
    margin: float | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
) -> ExportedPolicy:
    """Turn a trained model into a policy that acts on shares. All of this happens in the clear.

    Args:
        model: A Stable-Baselines3 PPO, A2C, DQN, SAC or TD3 model; a ``PolynomialPolicy``; or a
            ``torch.nn.Module`` that gives scores or a Box action, or has CleanRL's ``get_action_and_value``
            or ``get_action``. It is left as it is.
        env: The model's env, its id, or a Stable-Baselines3 ``VecEnv``. It is played with the model's actions
            and with random ones, so pass a simulator.
        features: The feature map, if private training made the model.
        margin: How many times as wide as the range seen each feature's public bounds are. By default 4,
            or 2 if the network does not fit then.
        bounds: The least and the most that the flattened features may be, in place of the range seen.
        steps: How many steps the model plays, and how many are played at random.
        seed: The first reset seed.

    Returns:
        The policy, for ``LocalPolicy``, ``PolicyServer`` or a file.

    Raises:
        ValueError: The model has a layer that cannot be exported, or does not fit the env.
        RangeError: Its worst case within the bounds does not fit the arithmetic.
    """
    if (margin is not None and not 1 <= margin < np.inf) or steps < 1:
        raise ValueError(f"margin and steps must be 1 or more, not {margin} and {steps}.")
    source = env
    env, normaliser = single_env(source)
    space = env.action_space
    reader = as_model(model, env, normaliser)
    kind = features.kind if features else None
    if isinstance(model, PolynomialPolicy):
        check_task(Task(reader.rows.size, count_scores(space), kind, actions=space_to_bytes(space)), model)
    graph = _build(reader, space)
    sample = explore(reader, env, features, steps, seed)
    if isinstance(source, str):
        env.close()

    declared = Box(-features.bound, features.bound, features.mean.shape) if features else reader.rows.space
    shared = _features_with_shared_weights(graph)

    def attempt(low: Floats, high: Floats) -> ExportedPolicy:
        return _fit(graph, public_bounds(low, high, reader, shared), reader, sample, space, kind, steps)

    if bounds is not None:
        return attempt(*_given(bounds, reader.rows.shape))
    if margin is None:
        with contextlib.suppress(RangeError):
            return attempt(*widen(sample, declared, _WIDE_MARGIN))
    return attempt(*widen(sample, declared, margin or _NARROW_MARGIN))


def _given(bounds: tuple[ArrayLike, ArrayLike], shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    size = int(np.prod(shape))
    low, high = (np.ravel(each).astype(np.float64) for each in bounds)
    if {low.size, high.size} - {1, size} or not (np.isfinite(low + high) & (low <= high)).all():
        raise ValueError(f"bounds must be a finite low and a high above it, each one number or {size}.")
    return np.resize(low, size), np.resize(high, size)
