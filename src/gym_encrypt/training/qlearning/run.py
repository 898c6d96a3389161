"""One run of Q-learning: explore, add to the replay, update, and validate."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from gym_encrypt.acting.episodes import draw_seeds
from gym_encrypt.acting.pool import EnvPool
from gym_encrypt.training import curve
from gym_encrypt.training.curve import Point
from gym_encrypt.training.folder import Folder
from gym_encrypt.training.qlearning.checkpoint import Checkpoint
from gym_encrypt.training.qlearning.explorer import Explorer
from gym_encrypt.training.qlearning.options import QOptions
from gym_encrypt.training.qlearning.policy import QPolicy
from gym_encrypt.training.qlearning.replay import Replay
from gym_encrypt.transforms import Floats

# The provider sees when updates come, so they are due by the count of chunks, whatever is in those.
_CHUNKS_PER_ROUND = 5
_CHUNKS_PER_VALIDATION = 15
_CHUNKS_UNTIL_GREEDY = 32


class Run:
    """Takes ``state`` further.

    Args:
        state: Where the run stands. It is changed in place.
        pool: The envs. The first one trains, and all validate.
        options: The settings.
        folder: Where to keep the checkpoint, the policy and the curve, if anywhere.
        reset_seed: Fixes the episodes and the exploration. Without it they are secret.
        on_round: Called with each new point of the curve.

    Attributes:
        target: The return at which the run stops, if there is one.
        evaluation_steps: The steps that this object has played to measure policies.
    """

    def __init__(
        self,
        state: Checkpoint,
        pool: EnvPool,
        options: QOptions,
        folder: Folder | None,
        reset_seed: int | None,
        on_round: Callable[[Point], None] | None,
    ) -> None:
        self.target = state.habits.threshold if options.target is None else options.target
        self.evaluation_steps = 0
        self._state = state
        self._pool = pool
        self._options = options
        self._folder = folder
        self._reset_seed = reset_seed
        self._on_round = on_round
        self._cut_in_evaluation = 0
        pool.limit = state.habits.longest_episode or math.inf
        (seed,) = draw_seeds(1, reset_seed, f"explore/{state.steps}")
        self._explorer = Explorer(pool.first, state.features, state.habits, state.discount, seed)
        self._explorer.steps = state.steps

    @property
    def cut_episodes(self) -> int:
        """How many episodes this object has cut because they did not end."""
        return self._explorer.cut_episodes + self._cut_in_evaluation

    @property
    def is_over(self) -> bool:
        """Whether there is nothing left to train for."""
        return self._state.steps >= self._options.steps or self._state.standing.is_done(self.target)

    def train(self, replay: Replay) -> None:
        """Train until the run is over."""
        state = self._state
        explorer = self._explorer
        learned_at = replay.chunks
        validated_at = replay.chunks
        while not self.is_over:
            least_epsilon = 1 - replay.chunks / _CHUNKS_UNTIL_GREEDY
            steps_left = self._options.steps - state.steps
            transition = explorer.decide(state.learner.weights, least_epsilon, steps_left)
            replay.add(*transition)
            state.learner.observe(transition.features, transition.reward)
            state.steps = explorer.steps
            state.chunks = replay.chunks

            round_is_due = replay.chunks >= learned_at + _CHUNKS_PER_ROUND
            if round_is_due:
                learned_at = replay.chunks
                state.learner.learn(replay, state.discount)
                explorer.widen()
                state.features = explorer.features

            # There may be only one env, so a validation waits for the episode's end.
            is_last = state.steps >= self._options.steps
            new_chunks = replay.chunks - validated_at
            validation_is_due = new_chunks >= _CHUNKS_PER_VALIDATION and not explorer.is_playing
            if validation_is_due or is_last:
                validated_at = learned_at
                self._validate(is_last)
            if self._folder and (round_is_due or validation_is_due or is_last):
                state.save(self._folder.checkpoint)
                self._publish(self._folder)

    def finish(self) -> float:
        """Measure the best policy on new seeds, and return its mean."""
        if not self._state.standing.gains:
            # A run that was killed early, and resumed with fewer steps, has no best policy yet.
            self._validate(is_last=True)
        returns = self._play(self._state.policy, "final", self._options.validation_episodes)
        if self._folder:
            self._publish(self._folder)
            curve.draw(self._state.curve, self.target, self._folder.curve, unit="steps")
        return float(returns.mean())

    def _publish(self, folder: Folder) -> None:
        if self._state.standing.gains:
            self._state.policy.save(folder.policy)
        curve.write_table(self._state.curve, folder.table)

    def _validate(self, is_last: bool) -> None:
        state = self._state
        if self._explorer.returns:
            self._note("explore", np.array(self._explorer.returns))
            self._explorer.returns.clear()
        candidate = dataclasses.replace(state.policy, features=state.features, weights=state.learner.average)

        def play(kind: str, episodes: int) -> Floats:
            return self._play(candidate, kind, episodes)

        if state.standing.validate(play, self._options.validation_episodes, self.target, is_last):
            state.policy = candidate

    def _play(self, policy: QPolicy, kind: str, episodes: int) -> Floats:
        seeds = draw_seeds(episodes, self._reset_seed, f"{kind}/{len(self._state.curve)}")
        # A copy of the policy starts with no action held.
        played = self._pool.play(seeds, lambda first: dataclasses.replace(policy).act, episodes)
        self.evaluation_steps += played.steps
        self._cut_in_evaluation += played.cut
        self._note(kind, played.returns)
        return played.returns

    def _note(self, kind: str, returns: Floats) -> None:
        mean_return = float(returns.mean())
        point = Point(self._state.steps, kind, 1, mean_return, mean_return)
        self._state.curve.append(point)
        if self._on_round:
            self._on_round(point)
