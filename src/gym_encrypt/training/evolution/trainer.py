"""The provider's half of private training: which policies to try next, given returns alone."""

import math
import secrets
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from gym_encrypt.acting.actions import action_range
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy, count_weights
from gym_encrypt.acting.polynomial.units import Units
from gym_encrypt.acting.task import Task, check_task
from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.training.curve import Point, margin, reaches
from gym_encrypt.training.evolution.checkpoint import Checkpoint
from gym_encrypt.training.evolution.messages import Returns, Round, RoundKind
from gym_encrypt.training.evolution.options import Options, trainable_layers
from gym_encrypt.training.evolution.strategy import Strategy
from gym_encrypt.transforms import Floats

_VALIDATE_EVERY = 10
# An easy task is over long before the tenth generation, and on a real plant every episode counts.
_EARLY_VALIDATIONS = (2, 4, 6, 8)
_PATIENCE = 3
# A jump moves one weight by this many times the size of a usual one.
_JUMP = 3
_STALL_GENERATIONS = 13
# Sums of such returns, and their squares, stay finite.
_MAX_RETURN = 1e100


class Trainer:
    """Runs an evolution strategy.

    Args:
        task: The first owner's needs.
        options: The settings.
        encrypted: Whether the policies run on ciphertext.
        resumed: A checkpoint to go on from. ``task`` is then its task.
    """

    def __init__(
        self, task: Task, options: Options, encrypted: bool = True, resumed: Checkpoint | None = None
    ) -> None:
        self.options = options
        self.layers = trainable_layers(task.features, options.hidden, task.scores)
        self.target = task.target if options.target is None else options.target
        self._action_space = task.action_space()
        self.units = Units()
        if isinstance(self._action_space, Box):
            self.units = Units(score_offset=action_range(self._action_space)[0])

        seed = secrets.randbits(63) if options.seed is None else options.seed
        self._start_search(seed)
        start = self._strategy.mean
        self._candidates: list[Floats] = []
        fixed = {"layers": list(self.layers), "population": options.population, "seed": options.seed}
        self.state = Checkpoint(task, fixed, seed, encrypted, start, start)
        if resumed:
            self._resume(resumed, encrypted)
        self.resumed_at = self.generation if resumed else None
        self._awaits_known_env = bool(self.state.envs)
        self._jump_is_due = False
        self._to_beat = math.inf
        self._trial: Floats | None = None
        self._just_resumed = resumed is not None
        self._unconfirmed = self.state.assured > -math.inf

    def _start_search(self, seed: int) -> None:
        sigma = self.options.sigma
        # At zero, a square unit has no slope to follow.
        spread = sigma if self.options.hidden else 0
        start = np.random.default_rng(seed).normal(0, spread, count_weights(self.layers))
        self._strategy = Strategy(start, sigma, self.options.population)

    def _resume(self, checkpoint: Checkpoint, encrypted: bool) -> None:
        if checkpoint.encrypted not in (None, encrypted):
            mode = "under encryption" if checkpoint.encrypted else "in the clear"
            raise FormatError(
                f"The checkpoint is of a run {mode}, and this one is not. Resume it {mode}, or pass another "
                "folder to start anew."
            )
        if checkpoint.fixed != self.state.fixed:
            raise FormatError(
                f"The checkpoint is of a run with {checkpoint.fixed}, but this one has {self.state.fixed}. "
                "Pass the same settings to resume it, or another folder to start anew."
            )
        if not encrypted:
            checkpoint.encrypted = False
        self.state = checkpoint
        self._strategy.restore(checkpoint.search)

    @property
    def generation(self) -> int:
        """How many generations are done."""
        return self.state.curve[-1].generation if self.state.curve else 0

    @property
    def policy(self) -> PolynomialPolicy:
        """The policy that did best in validation."""
        return self._as_policy(self.state.best)

    def made(self, policy: PolynomialPolicy) -> bool:
        """Whether ``policy`` is this training's best, or the best before that."""
        ours = self.policy, self._as_policy(self.state.former_best)
        return any(np.array_equal(policy.to_vector(), each.to_vector()) for each in ours)

    def admit(self, task: Task) -> None:
        """Refuse an owner whose env does not fit this training."""
        check_task(task, self.policy, "This training")
        if task.env in self.state.envs:
            self._awaits_known_env = False
        elif self._awaits_known_env:
            raise ProtocolError(
                "The checkpoint is of a training on another env, or on this one with other wrappers. Resume "
                "it with that env, or pass another folder to start anew."
            )
        else:
            self.state.envs.append(task.env)

    @property
    def kind(self) -> RoundKind:
        """What the next round is for. A final round measures the result, and changes nothing."""
        curve = self.state.curve
        if not curve:
            return "explore"
        if self._unconfirmed:
            return "confirm"
        if self._jump_is_due:
            return "jump"
        if self._trial is not None:
            return "trial"
        spent = self.generation >= self.options.generations or self.state.ran_away
        if curve[-1].kind == "explore":
            return "validate" if spent or self._validation_is_due() else "explore"
        if self.target is None:
            means = [point.mean_return for point in curve if point.kind == "validate"]
            spent |= len(means) - 1 - int(np.argmax(means)) >= _PATIENCE
        return "final" if spent or reaches(self.state.assured, self.target) else "explore"

    def _validation_is_due(self) -> bool:
        curve = self.state.curve
        validated_at = next((point.generation for point in reversed(curve) if point.kind == "validate"), 0)
        waited = self.generation - validated_at
        if self.generation in _EARLY_VALIDATIONS and reaches(curve[-1].best_return, self.target):
            return True
        if reaches(curve[-1].mean_return, self.target):
            return waited >= 2
        return waited >= _VALIDATE_EVERY

    def next_round(self, owners: int = 1) -> tuple[Round, list[PolynomialPolicy]]:
        """What to ask of each owner, and the policies to play, in ``units``. Asking again gives the same."""
        kind = self.kind
        vectors = [self.state.best]
        episodes = self.options.validation_episodes
        seed = int(np.random.SeedSequence([self.state.seed, self.generation]).generate_state(1)[0])
        if kind in ("explore", "jump"):
            self._candidates = self._strategy.ask(seed) if kind == "explore" else self._jumps(seed)
            vectors = self._candidates
            episodes = 2 * math.ceil(self.options.episodes / owners / 2)
        elif kind in ("validate", "trial"):
            vectors = [self._strategy.mean if self._trial is None else self._trial]
            episodes = math.ceil(episodes / owners)
        target = self.target if math.isfinite(self.target or 0) else None
        policies = [self.units.convert(self._as_policy(vector)) for vector in vectors]
        return Round(self.generation, kind, len(vectors), episodes, target), policies

    def _jumps(self, seed: int) -> list[Floats]:
        """The search's mean with one weight moved far, for each candidate.

        An action that the search has ruled out in some state is beyond its small steps, however good it has
        since become. A lander, say, learns to brake on the ground, and then never tries switching off.
        """
        mean = self._strategy.mean
        # Raising an action's weight reaches more than lowering it, so each is raised before any is lowered.
        order = np.random.default_rng(seed).permutation(len(mean))
        jumps = np.tile(mean, (self.options.population, 1))
        for number, jump in enumerate(jumps):
            turn, place = divmod(number, len(mean))
            jump[order[place]] += (-1) ** turn * (1 + turn // 2) * _JUMP * np.sqrt(np.mean(mean**2))
        return list(jumps)

    def read_returns(self, reported: Returns, asked: Round) -> Floats:
        """One owner's returns as a (policies, episodes) table, if they answer the round."""
        due = asked.policies * asked.episodes
        if reported.generation != asked.generation or len(reported.values) != due:
            raise ProtocolError(
                f"Got {len(reported.values)} returns for generation {reported.generation}, but {due} for "
                f"generation {asked.generation} were due."
            )
        table = np.array(reported.values, np.float64).reshape(asked.policies, asked.episodes)
        if abs(table).max() > _MAX_RETURN:
            raise ProtocolError(f"A return is beyond {_MAX_RETURN:g}. Scale the rewards down.")
        if asked.kind == "confirm" and self._just_resumed:
            gained = self.state.assured - self.state.curve[0].mean_return
            lost = self.state.assured - table.mean() - margin(table)
            if gained > 0 and lost > gained / 2:
                raise ProtocolError(
                    f"The checkpoint's policy earned {self.state.assured:.4g} or more, and here it earns "
                    f"{table.mean():.4g}. So this is not the env, or the feature map, on which it was "
                    "trained. Resume it with those, or pass another folder to start anew."
                )
        return table

    def report(self, returns: Sequence[Floats]) -> Point:
        """Take the table of returns of each owner that finished the round."""
        kind = self.kind
        state = self.state
        table = np.concatenate(returns, axis=1)
        values = table.mean(axis=1)
        generation = self.generation + (kind == "explore")
        point = Point(generation, kind, len(returns), float(values.mean()), float(values.max()))
        # A policy counts for what another sample of episodes would confirm.
        luck = margin(table)
        assured = point.mean_return - luck
        self._just_resumed = False
        self._unconfirmed = False
        if kind in ("explore", "validate"):
            state.curve.append(point)
        if kind == "explore":
            state.ran_away = not self._strategy.tell(self._candidates, values)
        elif kind == "validate":
            self._validate(assured, luck)
        elif kind == "jump":
            self._jump_is_due = False
            self._trial = self._candidates[values.argmax()]
        elif kind == "trial":
            self._try(assured)
        elif kind == "confirm" and not reaches(point.mean_return, state.assured):
            state.assured = assured
        state.search = self._strategy.state()
        return point

    def _keep_if_best(self, vector: Floats, assured: float) -> None:
        state = self.state
        if assured >= state.assured:
            state.assured = assured
            state.former_best = state.best
            state.best = vector
        # Of many validations one is bound to be lucky, so the one that would end the run is played again.
        self._unconfirmed = bool(reaches(state.assured, self.target))

    def _validate(self, assured: float, luck: float) -> None:
        state = self.state
        has_gained = assured > state.assured + luck / 2
        self._keep_if_best(self._strategy.mean, assured)
        self._to_beat = assured + luck / 2
        if self._unconfirmed:
            return
        if self.target not in (None, math.inf) and self._has_stalled():
            state.restarted_at = self.generation
            self._start_search(state.seed + self.generation)
        elif not has_gained and self.generation >= state.jumped_at + _VALIDATE_EVERY:
            state.jumped_at = self.generation
            self._jump_is_due = not isinstance(self._action_space, Box)

    def _try(self, assured: float) -> None:
        """Take the best jump up if it is clearly better than where the search stands."""
        assert self._trial is not None
        if assured > self._to_beat:
            self._strategy.move_to(self._trial)
            self._keep_if_best(self._trial, assured)
        self._trial = None

    def _has_stalled(self) -> bool:
        """Whether the last third of this search's generations did no better than the third before."""
        means = [point.mean_return for point in self.state.curve if point.kind == "explore"]
        means = means[self.state.restarted_at :]
        span = len(means) // 3
        return span >= _STALL_GENERATIONS and bool(
            np.mean(means[-span:]) <= np.mean(means[-2 * span : -span])
        )

    def _as_policy(self, vector: Floats) -> PolynomialPolicy:
        """The search sees every range of actions as -1 to 1, and the policy gives the env's own units."""
        weights, biases = PolynomialPolicy.split_vector(vector, self.layers)
        if isinstance(self._action_space, Box):
            middle, half_width = action_range(self._action_space)
            weights[-1] = weights[-1] * half_width[:, None]
            biases[-1] = biases[-1] * half_width + middle
        return PolynomialPolicy(
            weights, biases, 1, self.state.task.feature_map, action_space=self._action_space
        )
