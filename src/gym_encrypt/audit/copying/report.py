"""What an audit of a policy returns, and its verdict in words."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from gym_encrypt.audit.copying.measurements import (
    COPY_SHARE,
    SOURCES,
    Answer,
    CurvePoint,
    Retest,
    Source,
    Yardstick,
)

CAVEAT = (
    "A failed attack proves no safety: these are a few simple ones, and a better one needs fewer queries."
)

# Rounding can tip a near tie, also for an exact copy.
_EXACT_AGREEMENT = 0.999

_IF_GIVEN = {
    "scores": "Under CKKS the owner gets scores.",
    "actions": "On shares the owner gets actions alone.",
}
_IF_NOT_GIVEN = {
    "scores": "For comparison, suppose that the owner got scores too.",
    "actions": "For comparison, suppose that the owner got actions alone, as it does from an export.",
}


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
        # To overstate the queries would reassure falsely, so a copy that lacks only the proof is named too.
        likely = [retest for retest in retests if retest.share >= COPY_SHARE and not retest.is_copy]
        policy_return = self.yardstick.policy_return
        sentences = []
        if shown:
            sentences.append(f"{shown[0].point.cost} give a copy with {shown[0].in_words(policy_return)}")
        if likely:
            sentences.append(
                f"{likely[0].point.cost} may be enough, which more episodes would tell: that copy has "
                f"{likely[0].in_words(policy_return)}"
            )
        if sentences or self._exact_copies(answer):
            return sentences
        if retests:
            return [
                f"No copy was shown to have {COPY_SHARE:.0%} of the return within {retests[-1].point.cost}.",
                f"The last one has {retests[-1].in_words(policy_return)}",
            ]
        points = [point for point in self.points if point.answer == answer]
        best = max(points, key=lambda point: (round(point.agreement, 2), -point.queries))
        return [f"The highest agreement is {best.agreement:.0%}, from {best.cost}."]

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
