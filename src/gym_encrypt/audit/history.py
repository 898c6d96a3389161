"""What actions, rewards and episode ends tell. They reach the provider under any cipher."""

import dataclasses

import numpy as np

from gym_encrypt.audit.findings import Channel, Measure
from gym_encrypt.audit.probe import Probe, unit_matrix
from gym_encrypt.audit.rollout import Rollout
from gym_encrypt.audit.statistics import groups_in_order, swap_test
from gym_encrypt.transforms import Array

HISTORY_STEPS = 8
"""How many past actions or rewards a probe sees one by one."""

_NOTHING = -1


def _history(values: Array, probe: Probe) -> Array:
    """For each step: the next of ``values``, the last few from the latest back, their sum, and its number."""
    # The row of a reset holds no action and no reward.
    played = probe.step_numbers > 0
    scaled = np.zeros(values.shape)
    scaled[played] = unit_matrix(values[played])
    steps = np.arange(len(scaled))
    # A last step gets another step's value as its next, as a gap there would show that the episode ends.
    any_step = np.random.default_rng(0).choice(steps[played], len(steps))
    columns = [scaled[np.where(np.roll(played, -1), steps + 1, any_step)]]
    for age in range(HISTORY_STEPS):
        columns.append(np.where((probe.step_numbers > age)[:, None], scaled[steps - age], _NOTHING))
    columns.append(np.concatenate([scaled[episode].cumsum(axis=0) for episode in probe.episodes]))
    return np.column_stack([*columns, probe.step_numbers])


def _strongest(measures: list[Measure]) -> Measure:
    """The measure with the most evidence of a leak, corrected for that choice; or else the first."""
    best = min(measures, key=lambda measure: measure.p_value)
    shown = best if best.leak else measures[0]
    return dataclasses.replace(shown, p_value=min(1.0, len(measures) * best.p_value))


def action_and_reward_measures(
    rollout: Rollout, probe: Probe, early_probe: Probe, figures: dict[str, float]
) -> list[Measure]:
    """What actions tell, and what rewards tell.

    The features hold the whole history of an episode's first steps only, so ``early_probe`` tries those.
    """

    def read_state(channel: Channel, features: Array, source: str) -> list[Measure]:
        name = f"State from {channel}"
        return [each.measure(name, channel, each.guess(features), source) for each in (probe, early_probe)]

    actions = unit_matrix(rollout.actions)
    rewards = np.array(rollout.rewards)[:, None]
    action_history = _history(actions, probe)
    reward_history = _history(rewards, probe)
    from_actions = read_state("actions", action_history, "actions")
    from_rewards = read_state("rewards", reward_history, "rewards")
    figures["probe_without_observations"] = max(from_actions[0].value, from_rewards[0].value)

    # Rewards may tell the state only together with the actions, as in "1 if the action is the state".
    # That is their doing if they vary, and if the actions alone tell nothing.
    rewards_vary = len(np.unique(rewards[probe.step_numbers > 0])) > 1
    if rewards_vary and not any(measure.leak for measure in from_actions):
        # Few samples can show an interplay only among few columns: here the next and the latest of each.
        nearest = np.hstack([action_history[:, : 2 * actions.shape[1]], reward_history[:, :2]])
        from_rewards += read_state("rewards", nearest, "rewards with their actions")
    return [_strongest(from_actions), _strongest(from_rewards)]


def episode_end_measure(rollout: Rollout, probe: Probe) -> Measure:
    """The probe on each step's number, the steps that are left, and the way in which the episode ends."""
    features = np.full((len(probe.labels), 4), _NOTHING)
    features[:, 0] = probe.step_numbers
    for episode in probe.episodes:
        end_flags = rollout.end_flags[episode[-1]]
        # An episode that the audit cut short has no end of its own.
        if any(end_flags):
            features[episode, 1] = np.arange(len(episode))[::-1]
            features[episode, 2:] = end_flags
    guesses = probe.guess(features)
    measure = probe.measure("State from episode ends", "episode_ends", guesses, "the episode's timing")
    if _is_a_clock(probe):
        return dataclasses.replace(measure, p_value=0.0)
    # The length is the very thing that may tell, so episodes of any lengths are swapped.
    p_value = swap_test(guesses, probe.labels, groups_in_order(probe.test_episodes))
    return dataclasses.replace(measure, p_value=p_value)


def _is_a_clock(probe: Probe) -> bool:
    """Whether the state changes, and does so alike in every episode. Swapping episodes cannot show that."""
    common = probe.step_numbers < np.median([len(episode) for episode in probe.episodes])
    numbers = probe.step_numbers[common]
    labels = probe.labels[common]
    pairs = set(zip(numbers, labels, strict=True))
    return len(set(labels)) > 1 and len(pairs) == len(set(numbers))
