"""Copies that are networks, fitted to the policy's answers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from gym_encrypt.acting.actions import Masks, to_actions
from gym_encrypt.acting.features import measure
from gym_encrypt.audit.copying.arena import States
from gym_encrypt.audit.copying.choices import Choices
from gym_encrypt.audit.copying.measurements import Answer
from gym_encrypt.audit.copying.network import Network
from gym_encrypt.transforms import Array, Floats


class Imitation(ABC):
    """A network from standardised features to ``targets``. Each kind of action has a subclass.

    Attributes:
        deviation: Each feature's deviation among the queries. The copy ignores a feature that has none.
    """

    def __init__(self, asked: States, targets: Floats, random: np.random.Generator) -> None:
        self._asked = asked
        self._targets = targets
        self._random = random
        self._mean, self.deviation = measure(asked.rows)
        self._divisor = np.where(self.deviation > 0, self.deviation, np.inf)
        self._network = self._fit()

    def _inputs(self, rows: Floats) -> Floats:
        return (rows - self._mean) / self._divisor

    def _outputs(self, rows: Floats) -> Floats:
        return self._network(self._inputs(rows))

    def _fit(self) -> Network:
        network = Network(len(self._mean), self._targets.shape[1], self._random)
        network.fit(
            self._inputs(self._asked.rows),
            lambda outputs, batch: self._error(outputs, self._targets[batch], self._asked.masks[batch]),
        )
        return network

    @abstractmethod
    def _error(self, outputs: Floats, targets: Floats, masks: Masks) -> Floats:
        """The gradient of the loss at the outputs."""

    @abstractmethod
    def scores(self, rows: Floats) -> Floats:
        """The scores for rows of features."""

    @abstractmethod
    def own_targets(self, states: States) -> Floats:
        """The copy's own actions, in the form of targets."""

    @abstractmethod
    def doubts(self, states: States) -> Floats:
        """A number for each state, which is higher where the copy is less sure."""

    def score_gradient(self, states: States) -> Floats:
        """The direction in which the copy's own action gets stronger."""
        return self._network.input_gradient(self._inputs(states.rows), self.own_targets(states))

    def loss_gradient(self, rows: Floats, targets: Floats, masks: Masks) -> Floats:
        """The direction in which the copy moves away from ``targets``."""
        error = self._error(self._outputs(rows), targets, masks)
        return self._network.input_gradient(self._inputs(rows), error)


class _ChoiceImitation(Imitation):
    """Learns each option's probability, by cross-entropy."""

    def __init__(
        self, space: Space[Any], asked: States, kind: Answer, answers: Array, random: np.random.Generator
    ) -> None:
        self._space = space
        self._choices = Choices(space)
        targets = self._choices.from_actions(answers) if kind == "actions" else self._soften(answers, asked)
        super().__init__(asked, targets, random)

    def _soften(self, scores: Floats, asked: States) -> Floats:
        """Scores as probabilities. Their unit is arbitrary, so the usual shortfall sets the temperature."""
        values = self._choices.from_scores(scores)
        shortfalls = self._choices.shortfalls(values, asked.masks)
        gaps = shortfalls[asked.masks & (shortfalls > 0)]
        temperature = np.median(gaps) if gaps.size else 1.0
        return self._choices.probabilities(values / temperature, asked.masks)

    def _error(self, outputs: Floats, targets: Floats, masks: Masks) -> Floats:
        return self._choices.probabilities(outputs, masks) - targets

    def scores(self, rows: Floats) -> Floats:
        return self._choices.to_scores(self._outputs(rows))

    def own_targets(self, states: States) -> Floats:
        actions = to_actions(self.scores(states.rows), self._space, action_masks=states.masks)
        return self._choices.from_actions(actions)

    def doubts(self, states: States) -> Floats:
        return -self._choices.leads(self._outputs(states.rows), states.masks)


class _BoxImitation(Imitation):
    """Learns standardised values, by Huber's loss."""

    def __init__(self, asked: States, answers: Array, random: np.random.Generator) -> None:
        values = answers.reshape(len(answers), -1).astype(np.float64)
        self._offset, self._unit = measure(values)
        super().__init__(asked, (values - self._offset) / np.where(self._unit > 0, self._unit, 1), random)

    def _error(self, outputs: Floats, targets: Floats, masks: Masks) -> Floats:
        return (outputs - targets).clip(-1, 1)

    def scores(self, rows: Floats) -> Floats:
        return self._offset + self._unit * self._outputs(rows)

    def own_targets(self, states: States) -> Floats:
        return self._outputs(states.rows)

    def doubts(self, states: States) -> Floats:
        # A value has no runner-up, so a second network shows what the answers leave open.
        second_opinion = self._fit()(self._inputs(states.rows))
        distances: Floats = np.linalg.norm(self._outputs(states.rows) - second_opinion, axis=1)
        return distances


def imitate(
    space: Space[Any], asked: States, kind: Answer, answers: Array, random: np.random.Generator
) -> Imitation:
    """A copy that knows the policy only by its ``answers`` in the states that were ``asked`` about."""
    if isinstance(space, Box):
        return _BoxImitation(asked, answers, random)
    return _ChoiceImitation(space, asked, kind, answers, random)
