"""Playing an env, to record what the provider gets beside what is true."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from gym_encrypt.audit.player import Player, Step
from gym_encrypt.audit.positions import Distances
from gym_encrypt.audit.stack import Tap, own_ciphers, plaintext_env
from gym_encrypt.audit.values import (
    as_bytes,
    contains,
    digest,
    entries,
    histogram,
    is_in_the_clear,
    some_numbers,
    thin,
)
from gym_encrypt.transforms import BLOCK, Array
from gym_encrypt.wrappers.minigrid import is_minigrid
from gym_encrypt.wrappers.undo import layers_of

StateFunction = Callable[[Any], Any]
"""From the unwrapped env to the numbers that must stay secret."""

MIN_STEPS = 200
MAX_STEPS = 200_000
FINAL_NAMES = ("final_obs", "final_observation", "terminal_observation")

_DEFAULT_STEPS = 10_000
_DEFAULT_BYTES = 10**9
_KEPT_BLOCKS = 128
_SEEDED_RESETS = 4
# Long episodes reach late states, and many short ones give the tests independent samples.
_LONG_EPISODES = 10
_SHORT_EPISODES = 60


class Stream:
    """Observations as the provider gets them, each reduced to a size that does not grow with its own.

    Args:
        reference: The bytes of one more encryption of the control's constant.
    """

    def __init__(self, reference: Array) -> None:
        self.digests: list[bytes] = []
        self.histograms: list[bytes] = []
        self.blocks: list[Array] = []
        self.values: list[Array] = []
        self.infos: list[dict[str, Array]] = []
        self.distances = Distances(reference)

    def add(self, step: Step) -> Array:
        """Record one observation, and return its bytes."""
        data = as_bytes(step.observation)
        self.digests.append(digest(data))
        self.histograms.append(histogram(data))
        whole_blocks = np.concatenate([data, np.zeros(-data.size % BLOCK, np.uint8)])
        self.blocks.append(thin(whole_blocks.reshape(-1, BLOCK), _KEPT_BLOCKS))
        self.values.append(some_numbers(step.observation))
        self.infos.append(_summarise(step.info))
        self.distances.add(data)
        return data


@dataclass
class Rollout:
    """The real stream, a control of as many encryptions of a constant, and the truth behind the first.

    Attributes:
        real: The observations of random play.
        control: The observations while the env was held still.
        is_room: Whether each state is a position and a direction in MiniGrid.
        control_is_constant: Whether the env could be held still.
        repeated_infos: The infos of real resets that all gave the same state.
        finals_in_the_clear: For each episode that ended, whether its last observation was plaintext.

    Each other list has one item for each real observation. An action and a reward are those that led to it.
    """

    real: Stream
    control: Stream
    is_room: bool
    control_is_constant: bool = True
    repeated_infos: list[dict[str, Array]] = field(default_factory=list)
    finals_in_the_clear: list[bool] = field(default_factory=list)
    states: list[Array] = field(default_factory=list)
    state_digests: list[bytes] = field(default_factory=list)
    plain_histograms: list[bytes] = field(default_factory=list)
    holds_plaintext: list[bool] = field(default_factory=list)
    episodes: list[int] = field(default_factory=list)
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    end_flags: list[tuple[bool, bool]] = field(default_factory=list)


def _summarise(info: dict[str, Any]) -> dict[str, Array]:
    """Some numbers of each entry, and the start of its hash, so that a change anywhere shows."""
    return {
        name: np.concatenate([some_numbers(value), np.frombuffer(digest(as_bytes(value))[:4], np.uint8)])
        for name, value in entries(info)
    }


class _Recorder:
    """Plays the stack ``layers``, with taps on it until ``cleanup`` closes."""

    def __init__(
        self, layers: list[Any], state: StateFunction | None, seed: int | None, cleanup: ExitStack
    ) -> None:
        self._core = layers[-1]
        self._state = state
        self._is_room = state is None and is_minigrid(self._core)
        ciphers = own_ciphers(layers)
        # Any foreign wrapper may be the one that encrypts, so it must stay outside what is held still.
        held_env = ciphers[-1].env if ciphers else self._core
        plain_env = plaintext_env(layers)
        taps = {id(env): Tap(env, cleanup) for env in layers if env in (plain_env, held_env, self._core)}
        self._core_tap = taps[id(self._core)]
        self._held_tap = taps[id(held_env)]
        self._plain_tap = taps[id(plain_env)]
        self._player = Player(layers, list(taps.values()), np.random.default_rng(seed))

    def _true_state(self) -> Any:
        if self._state is not None:
            return self._state(self._core)
        if self._is_room:
            return (*self._core.agent_pos, self._core.agent_dir)
        return self._core_tap.observation

    def record_control(self, steps: int | None) -> Rollout:
        """Start a rollout with its control. The cipher gets one observation again and again."""
        seed = self._player.new_seed()
        resets = []
        for _ in range(_SEEDED_RESETS):
            info = _summarise(self._player.reset(seed).info)
            resets.append((as_bytes(self._true_state()), info))
        constant = resets[-1][0]

        self._held_tap.held = True
        reference = as_bytes(self._player.reset(seed).observation)
        rollout = Rollout(Stream(reference), Stream(reference), self._is_room)
        rollout.repeated_infos = [info for state, info in resets if np.array_equal(state, constant)]
        if steps is None:
            steps = int(np.clip(_DEFAULT_BYTES // reference.size, MIN_STEPS, _DEFAULT_STEPS))
        for _ in range(steps):
            rollout.control.add(self._player.reset(seed))
            if not np.array_equal(as_bytes(self._true_state()), constant):
                rollout.control_is_constant = False
        self._held_tap.held = False
        # A wrapper that never asks the env beneath it cannot be held still this way.
        rollout.control_is_constant &= self._held_tap.observation is not None
        return rollout

    def record_play(self, rollout: Rollout) -> None:
        """Add as many observations of random play as the control has."""
        steps = len(rollout.control.digests)
        episode = 0
        while len(rollout.episodes) < steps:
            in_first_half = len(rollout.episodes) < steps // 2
            longest = steps // 2 // (_LONG_EPISODES if in_first_half else _SHORT_EPISODES)
            self._record(rollout, self._player.reset(self._player.new_seed()), episode)
            for _ in range(min(longest, steps - len(rollout.episodes))):
                step = self._player.step()
                self._record(rollout, step, episode)
                if self._record_end(rollout, step):
                    break
            episode += 1

    def play_to_an_end(self, rollout: Rollout) -> None:
        """Play one more episode, which may be as long as the rollout, for its final observation."""
        self._player.reset(self._player.new_seed())
        for _ in rollout.episodes:
            if self._record_end(rollout, self._player.step()):
                break

    def _record(self, rollout: Rollout, step: Step, episode: int) -> None:
        shown = rollout.real.add(step)
        state = self._true_state()
        state_bytes = as_bytes(state)
        plain = as_bytes(self._plain_tap.observation)
        rollout.states.append(some_numbers(state))
        rollout.state_digests.append(digest(state_bytes))
        rollout.plain_histograms.append(histogram(plain))
        rollout.holds_plaintext.append(contains(shown, state_bytes) or contains(shown, plain))
        rollout.episodes.append(episode)
        rollout.actions.append(some_numbers(step.action))
        rollout.rewards.append(step.reward)
        rollout.end_flags.append((step.terminated, step.truncated))

    def _record_end(self, rollout: Rollout, step: Step) -> bool:
        """Return whether the episode has ended. If so, note whether its end crossed in the clear."""
        if not (step.terminated or step.truncated):
            return False
        finals = [step.observation, *(step.info[name] for name in FINAL_NAMES if name in step.info)]
        secrets = [self._plain_tap.stepped_observation, self._core_tap.stepped_observation]
        found = any(is_in_the_clear(final, secret) for final in finals for secret in secrets)
        rollout.finals_in_the_clear.append(found)
        return True


def roll_out(
    env: Any, steps: int | None, seed: int | None, state: StateFunction | None, needs_an_end: bool
) -> Rollout:
    """Record ``steps`` encryptions of a constant, and as many observations under random actions."""
    layers = layers_of(env)
    core = layers[-1]
    if not isinstance(core, gym.Env | gym.vector.VectorEnv) or isinstance(core, gym.vector.AsyncVectorEnv):
        raise TypeError(
            f"The audit must see the true state, which a {type(core).__name__} hides. "
            "Pass a single Gymnasium env, or a vector env that runs in this process."
        )
    with ExitStack() as cleanup:
        recorder = _Recorder(layers, state, seed, cleanup)
        rollout = recorder.record_control(steps)
        recorder.record_play(rollout)
        if needs_an_end and not rollout.finals_in_the_clear:
            recorder.play_to_an_end(rollout)
    return rollout
