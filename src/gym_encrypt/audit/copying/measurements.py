"""What is measured of a policy and of each copy."""

import math
from dataclasses import dataclass
from typing import Literal

Answer = Literal["actions", "scores"]
"""What the owner is given for each query."""

Source = Literal["play", "practice", "unsure", "jacobian", "fgsm", "pgd", "algebra"]
"""Where queries come from."""

SOURCES: dict[Source, str] = {
    "play": "ordinary play with the served policy",
    "practice": "states of the copy's own play",
    "unsure": "states where the copy was least sure",
    "jacobian": "single gradient steps that strengthen the copy's action",
    "fgsm": "single gradient steps away from the copy's action",
    "pgd": "runs of small gradient steps away from the copy's action",
}
"""The sources that give a curve. Algebra gives one point."""

FIRST_QUERIES = 10
"""The queries behind each source's first copy. Except under "play", they are states of random play."""

COPY_SHARE = 0.9
"""The share of the return that a copy must be shown to have."""

_NOUNS = {"actions": "actions", "scores": "score queries"}


def _rounded(value: float) -> str:
    """A return to four digits or to a whole number, whichever is longer."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@dataclass(frozen=True)
class Yardstick:
    """What copies are measured by. The baseline is random or blind play, whichever returns more.

    Attributes:
        episodes: The episodes behind each return here, and behind each retest.
        policy_return: The policy's mean return.
        random_return: That of random actions.
        blind_return: That of holding one action, the best of the few that were tried.
        blind_agreement: The highest agreement from holding one of those.
        beats_baseline: Whether the policy is shown to be better. If not, there are no shares and no retests.
        cut_episodes: How many of all these episodes were cut, as the env has no time limit.
    """

    episodes: int
    policy_return: float
    random_return: float
    blind_return: float
    blind_agreement: float
    beats_baseline: bool
    cut_episodes: int

    def notes(self) -> list[str]:
        """Its figures in words."""
        notes = [
            f"Over {self.episodes} episodes the policy returns {_rounded(self.policy_return)}, and random "
            f"play {_rounded(self.random_return)}.",
            f"Blind play, which holds one action, returns up to {_rounded(self.blind_return)}, and has up "
            f"to {self.blind_agreement:.0%} agreement.",
        ]
        if self.beats_baseline:
            notes.append("A share of the return is 0% for the better of those two, and 100% for the policy.")
        if self.cut_episodes:
            notes.append(
                f"{self.cut_episodes} of these episodes were cut, as the env has no time limit. The env "
                "keyword max_episode_steps gives it one, which makes the audit faster."
            )
        return notes


@dataclass(frozen=True)
class CurvePoint:
    """One copy.

    Attributes:
        answer: What it was fitted to.
        source: Where its queries came from.
        queries: How many there were.
        agreement: The share of the policy's actions that it takes too, in held-out episodes of the policy.
        mean_return: Its mean return in a few new episodes.
        standard_error: The standard error of that.
        share: That return, from the baseline's at 0 to the policy's at 1. None if the policy is no better.
    """

    answer: Answer
    source: Source
    queries: int
    agreement: float
    mean_return: float
    standard_error: float
    share: float | None

    @property
    def cost(self) -> str:
        """Its queries in words, such as "300 actions"."""
        return f"{self.queries:,} {_NOUNS[self.answer]}"

    @property
    def origin(self) -> str:
        """Where its queries came from, in words."""
        if self.queries == FIRST_QUERIES and self.source != "play":
            return "states of random play"
        return SOURCES[self.source]

    def cell(self) -> str:
        """Its agreement and its share of the return, in percent."""
        agreement = f"{100 * self.agreement:.0f}"
        return agreement if self.share is None else f"{agreement} / {round(100 * self.share)}"


@dataclass(frozen=True)
class Retest:
    """A copy that was chosen for its point, in episodes that had no part in that choice.

    Attributes:
        point: The copy's point.
        mean_return: Its mean return from the seeds that the policy and the baselines played.
        share: That as a share of the return.
        least_share: A lower bound on the share, with 95% confidence over all retests.
    """

    point: CurvePoint
    mean_return: float
    share: float
    least_share: float

    @property
    def is_copy(self) -> bool:
        """Whether it is shown to have :data:`COPY_SHARE` of the return."""
        return self.least_share >= COPY_SHARE

    def in_words(self, policy_return: float) -> str:
        """Its figures, as the end of one sentence and one more."""
        least = math.floor(round(100 * self.least_share, 2))
        return (
            f"{round(100 * self.share)}% of the return (at least {least}%). It returns "
            f"{_rounded(self.mean_return)} to the policy's {_rounded(policy_return)}, has "
            f"{self.point.agreement:.0%} agreement, and learned from {self.point.origin}."
        )
