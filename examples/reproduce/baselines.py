"""What can be had without seeing the observations, and the most that can be had with them.

A blind policy draws every action from one fixed distribution. That is the most that a network with no memory
can do on observations that tell it nothing. Each baseline is scored on the starts that agents are scored on.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import experiment
import numpy as np
from experiment import Array, Task

import gym_encrypt as ge

UNIFORM = "uniform"
BLIND = "blind"
OPTIMAL = "optimal"

DIRECTIONS = 4
ROOM_ACTIONS = 3
LANDER_ACTIONS = 4


class Room:
    """An empty room as a Markov chain, read off the env, which gives expected returns exactly.

    Attributes:
        start_chances: The chance that an evaluation episode starts in each state.
        successors: The state that follows each action in each state.
        wins: Whether each action in each state reaches the goal.
        goal_rewards: The reward for reaching the goal at each step of an episode.
    """

    def __init__(self, task: Task) -> None:
        room: Any = ge.make_raw(task.env_id, random_start=task.random_start).unwrapped
        inside = range(1, room.width - 1)
        poses = itertools.product(inside, inside, range(DIRECTIONS))
        states = {pose: state for state, pose in enumerate(poses)}

        def current_state() -> int:
            column, row = room.agent_pos
            return states[column, row, room.agent_dir]

        self.start_chances = np.zeros(len(states))
        for episode in range(task.eval_episodes):
            room.reset(seed=experiment.EVALUATION_SEED + episode)
            self.start_chances[current_state()] += 1 / task.eval_episodes

        self.successors = np.zeros((ROOM_ACTIONS, len(states)), int)
        self.wins = np.zeros((ROOM_ACTIONS, len(states)), bool)
        for (column, row, direction), state in states.items():
            for action in range(ROOM_ACTIONS):
                room.agent_pos = (column, row)
                room.agent_dir = direction
                _, _, terminated, _, _ = room.step(action)
                self.wins[action, state] = terminated
                self.successors[action, state] = current_state()

        steps = np.arange(1, room.max_steps + 1)
        self.goal_rewards = 1 - 0.9 * steps / room.max_steps

    def expected_return(self, choose: Callable[[Array], Array]) -> float:
        """The return of a policy that turns the values of each state's actions into the state's value."""
        state_values = np.zeros(len(self.start_chances))
        for reward in self.goal_rewards[::-1]:
            action_values = np.where(self.wins, reward, state_values[self.successors])
            state_values = choose(action_values)
        return float(self.start_chances @ state_values)

    def optimal_return(self) -> float:
        return self.expected_return(lambda action_values: action_values.max(0))

    def blind_return(self, chances: Array) -> float:
        return self.expected_return(chances.dot)


def sampled_return(task: Task, chances: Array, episodes: int) -> float:
    """The mean return of a blind policy, by playing it."""
    rng = np.random.default_rng(task.seed)
    envs = [ge.make(task.env_id, cipher="none", random_start=task.random_start) for _ in range(episodes)]
    thresholds = chances.cumsum()[:-1]

    def blind_policy(observations: Array) -> Array:
        return thresholds.searchsorted(rng.random(len(observations)), "right")

    return experiment.evaluate(blind_policy, envs, stop_loops=False)


def best_chances(return_of: Callable[[Array], float], action_count: int, parts: int, halvings: int) -> Array:
    """The best distribution in steps of 1/``parts``, then refined in steps that halve ``halvings`` times."""
    certain_actions = np.eye(action_count)
    mixtures = itertools.combinations_with_replacement(certain_actions, parts)
    coarse_grid = [np.mean(mixture, 0) for mixture in mixtures]
    best = max(coarse_grid, key=return_of)
    best_return = return_of(best)

    # A move takes some chance from one action and gives it to another.
    moves = [gain - loss for gain, loss in itertools.permutations(certain_actions, 2)]
    for halving in range(1, halvings + 1):
        improved = True
        while improved:
            improved = False
            for move in moves:
                candidate = best + move / parts / 2**halving
                if candidate.min() < 0:
                    continue
                candidate_return = return_of(candidate)
                if candidate_return > best_return:
                    best = candidate
                    best_return = candidate_return
                    improved = True
    return np.asarray(best)


def baseline(name: str, task: Task) -> tuple[float, Array | None]:
    """The return of the baseline ``name``, and its chance of each action if it is blind."""
    if task.env_id.startswith(experiment.EMPTY_ROOM):
        return _room_baseline(name, task)
    return _lander_baseline(name, task)


def _room_baseline(name: str, task: Task) -> tuple[float, Array | None]:
    room = Room(task)
    if name == OPTIMAL:
        return room.optimal_return(), None
    if name == BLIND:
        chances = best_chances(room.blind_return, ROOM_ACTIONS, parts=8, halvings=5)
    else:
        chances = np.full(ROOM_ACTIONS, 1 / ROOM_ACTIONS)
    return room.blind_return(chances), chances


def _lander_baseline(name: str, task: Task) -> tuple[float, Array]:
    if name == BLIND:
        rough_return = functools.partial(sampled_return, task, episodes=40)
        chances = best_chances(rough_return, LANDER_ACTIONS, parts=4, halvings=2)
    else:
        chances = np.full(LANDER_ACTIONS, 1 / LANDER_ACTIONS)
    # More episodes than the search saw, so that its luck hardly counts.
    return sampled_return(task, chances, 10 * task.eval_episodes), chances
