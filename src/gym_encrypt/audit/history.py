"""What actions, rewards and episode ends tell. They reach the provider under any cipher."""

from __future__ import annotations

import numpy as np

from gym_encrypt.audit.findings import ALPHA, Measure
from gym_encrypt.audit.probe import EARLY_STEPS, Probe, unit_matrix
from gym_encrypt.audit.rollout import Rollout
from gym_encrypt.audit.statistics import groups_in_order, swap_test
from gym_encrypt.transforms import Array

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
    for age in range(EARLY_STEPS):
        columns.append(np.where((probe.step_numbers > age)[:, None], scaled[steps - age], _NOTHING))
    columns.append(np.concatenate([scaled[episode].cumsum(axis=0) for episode in probe.episodes]))
    return np.column_stack([*columns, probe.step_numbers])


def _test(features: Array, probe: Probe) -> tuple[Array, float]:
    """The guesses from ``features``, and their p-value.

    The features hold the whole history of an episode's first steps, so these are also tested alone.
    """
    guesses = probe.guess(features, favour_early_steps=True)
    p_values = probe.p_value(guesses), probe.p_value(guesses, first=EARLY_STEPS)
    return guesses, min(1.0, len(p_values) * min(p_values))


def action_and_reward_measures(rollout: Rollout, probe: Probe, figures: dict[str, float]) -> list[Measure]:
    """The probe on actions, and that on rewards."""
    flat_actions = unit_matrix(rollout.actions)
    actions = _history(flat_actions, probe)
    rewards = _history(np.array(rollout.rewards)[:, None], probe)
    action_guesses, action_p = _test(actions, probe)
    reward_guesses, reward_p = _test(rewards, probe)
    # Few samples can show an interplay only among few columns: here the next and the latest of each.
    nearest = np.hstack([actions[:, : 2 * flat_actions.shape[1]], rewards[:, :2]])
    joint_guesses, joint_p = _test(nearest, probe)
    all_guesses = action_guesses, reward_guesses, joint_guesses
    figures["probe_without_observations"] = max(map(probe.accuracy, all_guesses))

    # Rewards may tell the state only together with the actions, as in "1 if the action is the state".
    # That is their doing if they vary, and if the actions alone give no hint.
    source = "rewards"
    rewards_vary = len(np.unique(np.array(rollout.rewards)[probe.step_numbers > 0])) > 1
    if rewards_vary and action_p > ALPHA and joint_p < reward_p:
        source = "rewards with their actions"
        reward_guesses = joint_guesses
        reward_p = joint_p
    # The better of two tests was taken.
    reward_p = min(1.0, 2 * reward_p)
    return [
        probe.measure("State from actions", "actions", action_guesses, action_p, "actions"),
        probe.measure("State from rewards", "rewards", reward_guesses, reward_p, source),
    ]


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
    p_value = swap_test(guesses, probe.labels, groups_in_order(probe.test_episodes))
    if _is_a_clock(probe):
        p_value = 0.0
    return probe.measure("State from episode ends", "episode_ends", guesses, p_value, "the episode's timing")


def _is_a_clock(probe: Probe) -> bool:
    """Whether the state changes, and does so alike in every episode. Swapping episodes cannot show that."""
    common = probe.step_numbers < np.median([len(episode) for episode in probe.episodes])
    numbers = probe.step_numbers[common]
    labels = probe.labels[common]
    pairs = set(zip(numbers, labels, strict=True))
    return len(set(labels)) > 1 and len(pairs) == len(set(numbers))
