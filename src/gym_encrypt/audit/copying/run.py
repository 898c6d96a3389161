"""An audit of a policy, from its arguments to its report."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gym_encrypt.acting.features import FeatureMap
from gym_encrypt.acting.task import Policy, check_task
from gym_encrypt.audit.copying.arena import Arena
from gym_encrypt.audit.copying.attacker import Attacker
from gym_encrypt.audit.copying.interpolation import count_coefficients
from gym_encrypt.audit.copying.judge import Judge
from gym_encrypt.audit.copying.measurements import FIRST_QUERIES, SOURCES, Retest, Source
from gym_encrypt.audit.copying.report import CopyReport
from gym_encrypt.audit.copying.served import ServedPolicy, feature_file_beside
from gym_encrypt.container import StrPath
from gym_encrypt.pipelines import EnvSource

_MOST_QUERIES = 100_000
_FEWEST_EPISODES = 20
_FEWEST_POINT_EPISODES = 4


def audit_policy(
    env: EnvSource,
    policy: Policy | StrPath,
    features: FeatureMap | StrPath | None = None,
    *,
    queries: int = 3000,
    episodes: int = 100,
    sources: str | Iterable[str] | None = None,
    seed: int | None = None,
    envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    on_progress: Callable[[float, str], None] | None = None,
) -> CopyReport:
    """Play a curious owner against ``policy``, in the clear, and report how many queries give it a copy.

    Args:
        env: An id, a function that makes the env, or the env itself, which is slower. It has no cipher.
        policy: A polynomial or an exported policy, or its file.
        features: The feature map or its file, if private training made the policy. By default it is the
            ``features.bin`` beside the policy's file.
        queries: The most queries for one copy. Copies are fitted at 10, 30, 100, 300 and so on up to it.
        episodes: The episodes behind the verdict. Each point of a curve takes an eighth as many.
        sources: Which of "play", "practice", "unsure", "jacobian", "fgsm" and "pgd" to try. The default
            is all.
        seed: Makes the result repeatable.
        envs: The most copies of the env.
        env_kwargs: Keywords for the env.
        on_progress: Called with the share of the work that is done, and a line about the last of it.

    Returns:
        The curves and the verdict.

    Raises:
        ValueError: The policy does not fit the env or has too many features, or a setting is out of range.

    Example:
        >>> from gym_encrypt import he
        >>> policy = he.PolynomialPolicy([[[0, 0, 0, 0], [0.1, 0.5, 10, 2]]])
        >>> report = audit_policy("CartPole-v1", policy, queries=10, episodes=20, sources="play", seed=0)
        >>> report.owner_gets, report.queries_to_copy["scores"]
        ('scores', 5)
    """
    chosen = _choose_sources(sources)
    if not FIRST_QUERIES <= queries <= _MOST_QUERIES:
        raise ValueError(f"queries must be from {FIRST_QUERIES} to {_MOST_QUERIES}, not {queries}.")
    if episodes < _FEWEST_EPISODES:
        raise ValueError(f"episodes must be {_FEWEST_EPISODES} or more for a sound verdict, not {episodes}.")
    served = ServedPolicy(policy)
    if served.policy.features and features is None:
        features = feature_file_beside(policy)
    with contextlib.closing(Arena(env, features, envs, env_kwargs, seed)) as arena:
        check_task(arena.task, served.policy)
        return _run(served, arena, chosen, _budgets(queries), episodes, on_progress or (lambda *_: None))


def _choose_sources(names: str | Iterable[str] | None) -> list[Source]:
    if names is None:
        return list(SOURCES)
    wanted = [names] if isinstance(names, str) else list(names)
    if not wanted or set(wanted) - set(SOURCES):
        raise ValueError(f"Got the sources {wanted}. Pass one or more of {', '.join(SOURCES)}.")
    return [source for source in SOURCES if source in wanted]


def _budgets(most: int) -> list[int]:
    steps = (digit * 10**power for power in itertools.count(1) for digit in (1, 3))
    return [*itertools.takewhile(lambda budget: budget < most, steps), most]


def _run(
    policy: ServedPolicy,
    arena: Arena,
    sources: Sequence[Source],
    budgets: Sequence[int],
    episodes: int,
    on_progress: Callable[[float, str], None],
) -> CopyReport:
    on_progress(0, "playing the policy and the baselines")
    judge = Judge(policy, arena, episodes, most_retests=len(budgets))
    point_episodes = max(episodes // 8, _FEWEST_POINT_EPISODES)
    attacker = Attacker(policy, arena, point_episodes)
    solution = attacker.solution(budgets[-1])
    points = [judge.point(solution)] if solution else []
    retests: list[Retest] = []
    stages = len(policy.answers) * (len(sources) * len(budgets) + 1)
    done = itertools.count(1)
    for answer in policy.answers:
        attempts = []
        for source in sources:
            for attempt in attacker.imitations(answer, source, budgets):
                attempts.append(attempt)
                points.append(judge.point(attempt))
                on_progress(next(done) / stages, f"{source}: {points[-1].cost}")
        if solution and answer == "scores":
            # An imitation is news only if it takes fewer queries than the exact copy.
            attempts = [attempt for attempt in attempts if attempt.queries < solution.queries]
        retests += judge.retests(attempts)
        on_progress(next(done) / stages, f"retested the best copies from {answer}")
    return CopyReport(
        env=arena.name,
        policy=repr(policy.policy).strip("<>"),
        owner_gets=policy.answers[0],
        yardstick=judge.yardstick,
        point_episodes=point_episodes,
        coefficients=policy.degree and count_coefficients(arena.task.features, policy.degree),
        points=points,
        retests=retests,
    )
