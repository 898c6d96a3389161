"""Compares copies with the policy, in episodes from which no query came."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box
from scipy import stats

from gym_encrypt.acting.actions import action_range
from gym_encrypt.audit.copying.arena import Arena, Player
from gym_encrypt.audit.copying.attacker import Attempt
from gym_encrypt.audit.copying.choices import Choices
from gym_encrypt.audit.copying.measurements import COPY_SHARE, CurvePoint, Retest, Yardstick
from gym_encrypt.transforms import Floats

# A Box action agrees within this share of its range.
_CLOSE = 0.05
# The chance, for each kind of answer, of claiming a copy that has less than COPY_SHARE.
_RISK = 0.05
# So many actions are tried for blind play, each for so many episodes.
_BLIND_ACTIONS = 6
_TRIAL_EPISODES = 4


def least_ratio(gains: Floats, policy_gains: Floats, risk: float) -> float | None:
    """A lower bound on the ratio of two paired means, which fails with a chance of ``risk``.

    It is Fieller's: the least r for which a t-test does not find ``gains - r * policy_gains`` above 0.
    There is none unless the same test finds ``policy_gains`` above 0.
    """
    if policy_gains.mean() <= 0:
        return None
    pairs = np.array([gains, policy_gains]) / policy_gains.mean()
    means = pairs.mean(axis=1)
    critical = stats.t.isf(risk, len(gains) - 1)
    # The bound is the lower root of a r² - 2 b r + c.
    (c, b), (_, a) = np.outer(means, means) - critical**2 * np.cov(pairs) / len(gains)
    if a <= 0:
        return None
    return float((b - np.sqrt(max(b * b - a * c, 0))) / a)


@dataclass(frozen=True)
class _BlindPlayer:
    """Gives the same row of scores, whatever the features."""

    row: Floats

    def scores(self, rows: Floats) -> Floats:
        return np.tile(self.row, (len(rows), 1))


class Judge:
    """Plays the policy and two baselines from the same seeds, and measures copies by them.

    Args:
        policy: The policy.
        arena: The env.
        episodes: How many episodes each of them plays, as does a copy in its retest.
        most_retests: Among how many retests the risk of a false claim is divided.

    Attributes:
        yardstick: What the policy and the baselines achieve.
    """

    def __init__(self, policy: Player, arena: Arena, episodes: int, most_retests: int) -> None:
        self._arena = arena
        self._risk = _RISK / most_retests
        self._seeds = arena.new_seeds(episodes)
        own = arena.play(policy, self._seeds)
        self._held_out = own.states
        self._actions = arena.actions(policy, own.states)
        blind_players = self._blind_players()
        trials = arena.new_seeds(_TRIAL_EPISODES)
        best = max(blind_players, key=lambda player: arena.play(player, trials).returns.mean())
        blind = arena.play(best, self._seeds)
        random = arena.play(arena.random_player, self._seeds)
        # Where random play is heavily punished, a copy that only stands still would seem to have most of
        # the return.
        self._baseline = max(random.returns, blind.returns, key=np.mean)
        self._gains = own.returns - self._baseline
        self.yardstick = Yardstick(
            episodes=episodes,
            policy_return=float(own.returns.mean()),
            random_return=float(random.returns.mean()),
            blind_return=float(blind.returns.mean()),
            blind_agreement=max(map(self._agreement, blind_players)),
            beats_baseline=least_ratio(self._gains, self._gains, self._risk) is not None,
            cut_episodes=own.cut + random.cut + blind.cut,
        )

    def _blind_players(self) -> list[Player]:
        """Players that each hold one of the policy's usual actions, or the middle of a Box."""
        space = self._arena.space
        if isinstance(space, Box):
            middle, _ = action_range(space)
            return [_BlindPlayer(np.median(self._actions, axis=0).ravel()), _BlindPlayer(middle)]
        choices = Choices(space)
        taken = choices.from_actions(self._actions)
        distinct, counts = np.unique(taken, axis=0, return_counts=True)
        usual = distinct[np.argsort(-counts)[:_BLIND_ACTIONS]]
        # Where a mask forbids its action, a player takes the most usual one that is allowed.
        return [_BlindPlayer(row) for row in choices.to_scores(2 * usual + taken.mean(axis=0))]

    def _agreement(self, player: Player) -> float:
        """The share of the parts of ``player``'s actions that are the policy's, in the held-out states."""
        space = self._arena.space
        actions = self._arena.actions(player, self._held_out)
        if not isinstance(space, Box):
            return float(np.mean(actions == self._actions))
        gaps = abs(actions.astype(np.float64) - self._actions).reshape(len(actions), -1)
        _, half_width = action_range(space)
        return float(np.mean(gaps <= _CLOSE * 2 * half_width))

    def _share(self, returns: Floats) -> float:
        return float((returns.mean() - self._baseline.mean()) / self._gains.mean())

    def point(self, attempt: Attempt) -> CurvePoint:
        """The attempt's place on its curve."""
        return CurvePoint(
            answer=attempt.answer,
            source=attempt.source,
            queries=attempt.queries,
            agreement=self._agreement(attempt.copy),
            mean_return=float(attempt.returns.mean()),
            standard_error=float(stats.sem(attempt.returns)),
            share=self._share(attempt.returns) if self.yardstick.beats_baseline else None,
        )

    def _retest(self, attempt: Attempt) -> Retest:
        returns = self._arena.play(attempt.copy, self._seeds).returns
        least_share = least_ratio(returns - self._baseline, self._gains, self._risk)
        assert least_share is not None
        return Retest(self.point(attempt), float(returns.mean()), self._share(returns), least_share)

    def retests(self, attempts: Sequence[Attempt]) -> Iterator[Retest]:
        """Retest each budget's best attempt if it looks like a copy, until one is. The last is always due."""
        if not self.yardstick.beats_baseline:
            return
        for queries in sorted({attempt.queries for attempt in attempts}):
            rivals = [attempt for attempt in attempts if attempt.queries == queries]
            best = max(rivals, key=lambda attempt: attempt.returns.mean())
            is_last = all(attempt.queries <= queries for attempt in attempts)
            if is_last or self._share(best.returns) >= COPY_SHARE:
                retest = self._retest(best)
                yield retest
                if retest.is_copy:
                    return
