"""What an audit returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from gym_encrypt.transforms import Array

Channel = Literal["observations", "actions", "rewards", "episode_ends", "info", "final_observations", "spec"]
"""A way by which something can reach the provider."""

CHANNELS: tuple[Channel, ...] = get_args(Channel)

ALPHA = 0.001
"""The chance of any false alarm in one audit."""

CAVEAT = "Finding nothing proves nothing: these are a few simple attacks on one random rollout."

COLUMNS = ("Channel", "Measure", "Verdict", "Share (95% interval)", "For a constant", "Detail")


def choose_channels(names: str | Iterable[str] | None) -> tuple[Channel, ...]:
    """The channels that ``names`` asks for, or all for ``None``."""
    if names is None:
        return CHANNELS
    wanted = [names] if isinstance(names, str) else list(names)
    advice = f"Pass one or more of {', '.join(CHANNELS)}."
    if not wanted:
        raise ValueError(f"Got no channel, so the audit would examine nothing. {advice}")
    for name in wanted:
        if name not in CHANNELS:
            raise ValueError(f"There is no channel {name!r}. {advice}")
    return tuple(channel for channel in CHANNELS if channel in wanted)


@dataclass(frozen=True)
class Measure:
    """One question about one channel, and its answer.

    Attributes:
        name: What was measured.
        value: A share from 0 to 1.
        interval: Its 95% interval.
        control: The same share for encryptions of a constant, where that applies.
        p_value: The chance of such a result if nothing leaks; in a report, after Holm's correction.
        detail: The figures in words.
        channel: The way by which this would reach the provider.
        examined: False if the question could not be answered. The detail then says why.
    """

    name: str
    value: float
    interval: tuple[float, float]
    control: float | None
    p_value: float
    detail: str
    channel: Channel = "observations"
    examined: bool = True

    @classmethod
    def not_examined(cls, name: str, channel: Channel, reason: str) -> Measure:
        """A question that could not be answered, for ``reason``."""
        return cls(name, 0.0, (0.0, 1.0), None, 1.0, reason, channel, examined=False)

    @property
    def leak(self) -> bool:
        """Whether the provider learns something here."""
        return self.p_value < ALPHA

    def cells(self) -> list[str]:
        """The measure as a row under :data:`COLUMNS`."""
        if not self.examined:
            return [self.channel, self.name, "NOT EXAMINED", "", "", self.detail]
        low, high = self.interval
        share = f"{self.value:.1%} ({low:.1%} to {high:.1%})"
        control = "" if self.control is None else f"{self.control:.1%}"
        verdict = "LEAK" if self.leak else "nothing found"
        return [self.channel, self.name, verdict, share, control, self.detail]


@dataclass(frozen=True)
class AuditReport:
    """The result of an audit.

    Attributes:
        env: The env's wrappers.
        steps: How many observations were examined.
        measures: The measures of the chosen channels.
        figures: Counts and baselines that the details quote.
        samples: The first bytes of the first observations, real and constant, for pictures.
    """

    env: str
    steps: int
    measures: list[Measure]
    figures: dict[str, float]
    samples: tuple[Array, Array] = field(repr=False)

    @property
    def channels(self) -> list[Channel]:
        """The channels that were chosen."""
        return list(_by_channel(self.measures))

    @property
    def leaks(self) -> list[str]:
        """The names of the measures that found a leak."""
        return [measure.name for measure in self.measures if measure.leak]

    @property
    def leaks_by_channel(self) -> dict[Channel, list[str]]:
        """Each channel that leaks, with the names of the measures that found it."""
        return _by_channel(measure for measure in self.measures if measure.leak)

    @property
    def not_examined(self) -> dict[Channel, list[str]]:
        """Each channel with questions that could not be answered, with the names of those measures."""
        return _by_channel(measure for measure in self.measures if not measure.examined)

    @property
    def verdict(self) -> str:
        """The result in words: what leaks, what could not be examined, and what was left out."""
        sentences = []
        if self.leaks:
            sentences.append(f"Leaks through {_in_words(self.leaks_by_channel)}.")
        elif self.not_examined:
            sentences.append("The audit is incomplete.")
        else:
            sentences.append("No leak found.")
        if self.not_examined:
            sentences.append(f"Not examined: {_in_words(self.not_examined)}.")
        left_out = [channel for channel in CHANNELS if channel not in self.channels]
        if left_out:
            sentences.append(f"Channels left out: {', '.join(left_out)}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """The report, ready for JSON."""
        return {
            "env": self.env,
            "steps": self.steps,
            "channels": self.channels,
            "verdict": self.verdict,
            "leaks": self.leaks,
            "leaks_by_channel": self.leaks_by_channel,
            "not_examined": self.not_examined,
            "measures": [{**dataclasses.asdict(measure), "leak": measure.leak} for measure in self.measures],
            "figures": self.figures,
            "caveat": CAVEAT,
        }


def _by_channel(measures: Iterable[Measure]) -> dict[Channel, list[str]]:
    names: dict[Channel, list[str]] = {}
    for measure in measures:
        names.setdefault(measure.channel, []).append(measure.name)
    return names


def _in_words(by_channel: dict[Channel, list[str]]) -> str:
    return "; ".join(f"{channel} ({', '.join(names)})" for channel, names in by_channel.items())
