"""What a provider without the key could learn from an env, and what an owner could of a served policy.

Finding nothing proves nothing.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gym_encrypt.extras import needs_extra
from gym_encrypt.transforms import Array
from gym_encrypt.wrappers.base import name_of
from gym_encrypt.wrappers.undo import layers_of

with needs_extra("audit"):
    from gym_encrypt.audit.bypasses import final_measure, info_measure, spec_measure
    from gym_encrypt.audit.copying.report import CopyReport
    from gym_encrypt.audit.copying.run import audit_policy
    from gym_encrypt.audit.findings import CHANNELS, AuditReport, Channel, Measure, choose_channels
    from gym_encrypt.audit.history import HISTORY_STEPS, action_and_reward_measures, episode_end_measure
    from gym_encrypt.audit.observations import observation_measures
    from gym_encrypt.audit.page import to_html
    from gym_encrypt.audit.probe import Probe
    from gym_encrypt.audit.rollout import MAX_STEPS, MIN_STEPS, StateFunction, Stream, roll_out
    from gym_encrypt.audit.statistics import holm

__all__ = [
    "CHANNELS",
    "AuditReport",
    "Channel",
    "CopyReport",
    "Measure",
    "Report",
    "StateFunction",
    "audit",
    "audit_policy",
    "to_html",
]

Report = AuditReport
"""Another name for :class:`AuditReport`."""

_PICTURED_STEPS = 64
_PICTURED_BYTES = 256


def audit(
    env: Any,
    steps: int | None = None,
    labelled: int = 100,
    seed: int | None = None,
    state: StateFunction | None = None,
    *,
    channels: str | Iterable[str] | None = None,
) -> AuditReport:
    """Play ``env`` at random, and try simple attacks on what crosses to the provider.

    Args:
        env: Any wrapped env, with this library's ciphers or your own; or a vector env in this process.
        steps: How many observations to examine. The default is 10,000, or as many as make 1 GB if that
            is fewer, but at least 200.
        labelled: How many true states each probe is told.
        seed: Fixes the actions and episodes. A cipher's own randomness stays fresh.
        state: From the unwrapped env to the numbers that must stay secret. By default they are its
            observation, or the agent's place in MiniGrid.
        channels: Which of :data:`CHANNELS` to examine. The default is all.

    Example:
        >>> import gym_encrypt as ge
        >>> env = ge.make("MiniGrid-Empty-5x5-v0", cipher="ecb", key=ge.Key(bytes(range(16))))
        >>> report = audit(env, steps=1000, seed=0, channels=["observations", "info"])
        >>> list(report.leaks_by_channel), report.leaks[:2]
        (['observations'], ['Repeated observations', 'Repeated blocks'])
    """
    chosen = choose_channels(channels)
    if steps is not None and not MIN_STEPS <= steps <= MAX_STEPS:
        raise ValueError(f"steps must be from {MIN_STEPS} to {MAX_STEPS}, not {steps}.")
    if labelled < 2:
        raise ValueError(f"labelled must be 2 or more for a probe to learn anything, not {labelled}.")
    rollout = roll_out(env, steps, seed, state, needs_an_end="final_observations" in chosen)
    probe = Probe(rollout, labelled, seed)

    figures: dict[str, float] = {}
    measures = []
    if "observations" in chosen:
        measures += observation_measures(rollout, probe, figures)
    if "actions" in chosen or "rewards" in chosen:
        early_probe = Probe(rollout, labelled, seed, first=HISTORY_STEPS)
        measures += action_and_reward_measures(rollout, probe, early_probe, figures)
    if "episode_ends" in chosen:
        measures.append(episode_end_measure(rollout, probe))
    if "info" in chosen:
        measures.append(info_measure(rollout, probe))
    measures += [final_measure(rollout), spec_measure(env)]
    measures = holm([measure for measure in measures if measure.channel in chosen])

    # Class names and the id only, as a foreign wrapper's repr may hold its key.
    *outer, core = layers_of(env)
    name = " < ".join([*(type(layer).__name__ for layer in outer), name_of(core)])
    samples = _picture(rollout.real), _picture(rollout.control)
    return AuditReport(name, len(rollout.episodes), measures, figures, samples)


def _picture(stream: Stream) -> Array:
    """The first kept bytes of the first observations, one to a row."""
    rows = [blocks.ravel() for blocks in stream.blocks[:_PICTURED_STEPS]]
    width = min(_PICTURED_BYTES, *map(len, rows))
    return np.array([row[:width] for row in rows])
