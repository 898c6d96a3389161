"""What the observations give away.

Under a sound cipher, real observations and encryptions of a constant cannot be told apart. So each share
is taken for both, and a difference either way is a leak. Headers and zero bytes are common to both.
"""

from collections.abc import Callable

import numpy as np
from scipy.stats import mannwhitneyu

from gym_encrypt.audit.findings import ALPHA, Measure
from gym_encrypt.audit.positions import position_p_values
from gym_encrypt.audit.probe import Probe, unit_matrix
from gym_encrypt.audit.rollout import Rollout, Stream
from gym_encrypt.audit.statistics import share
from gym_encrypt.transforms import BLOCK, Array


def observation_measures(rollout: Rollout, probe: Probe, figures: dict[str, float]) -> list[Measure]:
    """Every measure of the observations."""
    against_control = [*_equality_measures(rollout, figures), _position_measure(rollout)]
    if not rollout.control_is_constant:
        against_control = [_unless_it_leaks(measure) for measure in against_control]
    return [*against_control, _copy_measure(rollout), _probe_measure(rollout, probe, figures)]


def _unless_it_leaks(measure: Measure) -> Measure:
    """A difference from any control is a leak, but only a constant one can show that there is none."""
    if measure.leak:
        return measure
    reason = "The state kept changing while the env was held still. Audit a simulation or a recording of it."
    return Measure.not_examined(measure.name, measure.channel, reason)


def _seen_before(items: Array) -> Array:
    repeated = np.ones(items.size, bool)
    repeated[np.unique(items, return_index=True)[1]] = False
    return repeated.reshape(items.shape)


def _same_as_previous(items: Array) -> Array:
    return np.concatenate([[False], items[1:] == items[:-1]])


def _repeated_observations(stream: Stream) -> Array:
    return _seen_before(np.array(stream.digests))


def _repeated_blocks(stream: Stream) -> Array:
    repeated = _seen_before(np.concatenate(stream.blocks).view(f"V{BLOCK}").ravel())
    counts = [len(blocks) for blocks in stream.blocks]
    shares: Array = np.bincount(np.repeat(np.arange(len(counts)), counts), repeated) / counts
    return shares


def _equal_neighbours(stream: Stream) -> Array:
    return _same_as_previous(np.array(stream.digests))


def _equality_measures(rollout: Rollout, figures: dict[str, float]) -> list[Measure]:
    episodes = np.array(rollout.episodes)

    def compare(name: str, hits_of: Callable[[Stream], Array], detail: str, whole: bool = True) -> Measure:
        real = hits_of(rollout.real).astype(float)
        control = hits_of(rollout.control).astype(float)
        if whole and control.mean() > 0.5:
            # Shared headers cannot make whole observations match, even if the state hardly changes.
            p_value = 0.0
        elif np.ptp([real, control]) == 0:
            p_value = 1.0
        else:
            p_value = float(mannwhitneyu(real, control).pvalue)
        return Measure(name, *share(real, episodes), float(control.mean()), p_value, detail)

    def kept_histograms(stream: Stream) -> Array:
        return np.array(list(map(bytes.__eq__, stream.histograms, rollout.plain_histograms)))

    distinct = len(set(rollout.real.digests))
    figures["distinct_observations"] = distinct
    unchanged = _same_as_previous(np.array(rollout.state_digests)) & _same_as_previous(episodes)
    noticed = "The state changed at every step."
    if unchanged.any():
        seen = float(_equal_neighbours(rollout.real)[unchanged].mean())
        figures["unchanged_states_seen"] = seen
        noticed = f"{seen:.0%} of the {unchanged.sum()} steps that changed nothing show as such."
    return [
        compare(
            "Repeated observations", _repeated_observations, f"{distinct} of {len(episodes)} are distinct."
        ),
        compare("Repeated blocks", _repeated_blocks, "16-byte blocks that came before.", whole=False),
        compare("Consecutive equality", _equal_neighbours, noticed),
        compare("Histogram", kept_histograms, "Observations with their plaintext's byte counts."),
    ]


def _position_measure(rollout: Rollout) -> Measure:
    p_values = position_p_values(rollout.real.distances, rollout.control.distances)
    # Bonferroni's correction, for the number of positions.
    corrected = np.minimum(p_values * p_values.size, 1)
    telling = np.flatnonzero(corrected < ALPHA)
    detail = f"{telling.size} of {p_values.size} bytes behave otherwise than for a constant"
    detail += f", from byte {telling[0]} to {telling[-1]}." if telling.size else "."
    value = telling.size / p_values.size
    return Measure("Byte positions", value, (value, value), None, float(corrected.min()), detail)


def _copy_measure(rollout: Rollout) -> Measure:
    found = np.array(rollout.holds_plaintext)
    detail = f"{found.sum()} observations hold the state or the plaintext, byte for byte."
    value, interval = share(found, np.array(rollout.episodes))
    return Measure("Plaintext copies", value, interval, None, float(not found.any()), detail)


def _probe_measure(rollout: Rollout, probe: Probe, figures: dict[str, float]) -> Measure:
    figures["probe_majority"] = probe.majority_accuracy()
    guesses = probe.guess(unit_matrix(rollout.real.values))
    control = probe.accuracy(probe.guess(unit_matrix(rollout.control.values)))
    return probe.measure("State probe", "observations", guesses, "observations", control)
