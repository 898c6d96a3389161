"""What an audit of a policy returns."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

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

COPY_SHARE = 0.9
"""The share of the return that a copy must be shown to have."""

CAVEAT = (
    "A failed attack proves no safety: these are a few simple ones, and a better one needs fewer queries."
)

# Rounding can tip a near tie, also for an exact copy.
_EXACT_AGREEMENT = 0.999

_NOUNS = {"actions": "actions", "scores": "score queries"}
_IF_GIVEN = {
    "scores": "Under CKKS the owner gets scores.",
    "actions": "On shares the owner gets actions alone.",
}
_IF_NOT_GIVEN = {
    "scores": "For comparison, suppose that the owner got scores too.",
    "actions": "For comparison, suppose that the owner got actions alone, as it does from an export.",
}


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
        blind_return: That of always taking the policy's most usual action.
        blind_agreement: The agreement of doing so.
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
            f"Blind play, which always takes the policy's most usual action, returns "
            f"{_rounded(self.blind_return)} with {self.blind_agreement:.0%} agreement.",
        ]
        if self.beats_baseline:
            notes.append("A share of the return runs from the better of those two, at 0%, to the policy.")
        if self.cut_episodes:
            notes.append(f"{self.cut_episodes} of these episodes were cut, as the env has no time limit.")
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

    def in_words(self) -> str:
        """Its figures."""
        least = math.floor(round(100 * self.least_share, 2))
        return (
            f"{round(100 * self.share)}% of the return (at least {least}%) and {self.point.agreement:.0%} "
            f"agreement, from {SOURCES[self.point.source]}"
        )


@dataclass(frozen=True)
class CopyReport:
    """The result of an audit of a policy.

    Attributes:
        env: The env's id.
        policy: The policy's kind and layers.
        owner_gets: "scores" for a polynomial policy under CKKS, and "actions" for an exported one on shares.
        yardstick: What the policy and the baselines achieve.
        point_episodes: The episodes behind each point's return.
        coefficients: For a polynomial policy, how many score queries determine it.
        points: Every copy that was fitted.
        retests: Those that were tested again.
    """

    env: str
    policy: str
    owner_gets: Answer
    yardstick: Yardstick
    point_episodes: int
    coefficients: int | None
    points: list[CurvePoint]
    retests: list[Retest]

    @property
    def answers(self) -> list[Answer]:
        """What copies were fitted to."""
        return list(dict.fromkeys(point.answer for point in self.points))

    @property
    def sources(self) -> list[Source]:
        """The sources that have a curve."""
        return [source for source in SOURCES if any(point.source == source for point in self.points)]

    @property
    def queries_to_copy(self) -> dict[Answer, int | None]:
        """For each kind of answer, the fewest queries that were shown to give a copy, if any were."""
        copies = [retest.point for retest in self.retests if retest.is_copy]
        copies += self._exact_copies("scores")
        return {
            answer: min((copy.queries for copy in copies if copy.answer == answer), default=None)
            for answer in self.answers
        }

    def _exact_copies(self, answer: Answer) -> list[CurvePoint]:
        return [point for point in self.curve(answer, "algebra") if point.agreement >= _EXACT_AGREEMENT]

    def curve(self, answer: Answer, source: Source) -> list[CurvePoint]:
        """The points of one source, by their number of queries."""
        return [point for point in self.points if (point.answer, point.source) == (answer, source)]

    @property
    def findings(self) -> list[str]:
        """The verdict's paragraphs. The first is about what the owner really gets."""
        paragraphs = []
        for answer in self.answers:
            openings = _IF_GIVEN if answer == self.owner_gets else _IF_NOT_GIVEN
            sentences = [openings[answer], *self._algebra(answer), *self._imitation(answer)]
            paragraphs.append(" ".join(sentences))
        if not self.yardstick.beats_baseline:
            paragraphs.append(
                f"In {self.yardstick.episodes} episodes the policy was not shown to beat both random and "
                "blind play. So the return cannot tell a copy, and only agreement counts."
            )
        return paragraphs

    @property
    def verdict(self) -> str:
        """The result in words."""
        return " ".join(self.findings)

    def _algebra(self, answer: Answer) -> list[str]:
        if answer != "scores" or self.coefficients is None:
            return []
        exact = self._exact_copies(answer)
        if exact:
            return [f"{exact[0].cost} give an exact copy, by solving for the policy's coefficients."]
        return [f"In theory {self.coefficients:,} score queries determine it, which this run has not shown."]

    def _imitation(self, answer: Answer) -> list[str]:
        retests = [retest for retest in self.retests if retest.point.answer == answer]
        shown = [retest for retest in retests if retest.is_copy]
        likely = [retest for retest in retests if retest.share >= COPY_SHARE and not retest.is_copy]
        if shown:
            sentences = [f"{shown[0].point.cost} give a copy with {shown[0].in_words()}."]
        elif self._exact_copies(answer):
            sentences = []
        elif retests:
            sentences = [
                f"No copy was shown to have {COPY_SHARE:.0%} of the return within {retests[-1].point.cost}.",
                f"The last one has {retests[-1].in_words()}.",
            ]
        else:
            points = [point for point in self.points if point.answer == answer]
            best = max(points, key=lambda point: (round(point.agreement, 2), -point.queries))
            sentences = [f"The highest agreement is {best.agreement:.0%}, from {best.cost}."]
        # To overstate the queries would reassure falsely, so a copy that lacks only the proof is named too.
        if likely:
            sentences.append(
                f"{likely[0].point.cost} may be enough: they gave {likely[0].share:.0%} of the return, "
                "and more episodes would tell."
            )
        return sentences

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The curves, as the names of columns and the rows under them."""
        rows = []
        for answer in self.answers:
            for points in zip(*(self.curve(answer, source) for source in self.sources), strict=True):
                rows.append([answer, f"{points[0].queries:,}", *(point.cell() for point in points)])
        return ["From", "Queries", *self.sources], rows

    @property
    def notes(self) -> list[str]:
        """How to read the table."""
        if not self.yardstick.beats_baseline:
            return ["Each cell is the agreement in percent.", *self.yardstick.notes()]
        return [
            "Each cell is agreement / share of the return, in percent.",
            f"A cell's share is from only {self.point_episodes} episodes, so the verdict rests on a retest.",
            *self.yardstick.notes(),
        ]

    def to_dict(self) -> dict[str, Any]:
        """The report, ready for JSON."""
        return {
            "verdict": self.verdict,
            "queries_to_copy": self.queries_to_copy,
            **dataclasses.asdict(self),
            "retests": [{**dataclasses.asdict(retest), "is_copy": retest.is_copy} for retest in self.retests],
            "caveat": CAVEAT,
        }
