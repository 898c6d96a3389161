"""One run of one cell."""

from __future__ import annotations

import math

import experiment
import numpy as np

import gym_encrypt as ge
from reproduce import q_learning
from reproduce.baselines import baseline
from reproduce.grid import LEARNERS, Cell
from reproduce.results import Result


def run(cell: Cell, seed: int) -> Result:
    """Train the cell's agent, or work out its baseline."""
    args = cell.args(seed)
    if cell.is_baseline:
        mean_return, chances = baseline(cell.algorithm, args)
        note = ""
        if chances is not None:
            note = " ".join(f"{chance:.3f}" for chance in chances)
        training = (math.nan,) * experiment.EVALUATIONS
        greedy = (*training[:-1], mean_return)
        return Result(cell.name, seed, cell.options, training, greedy, note)

    if isinstance(args, q_learning.Args):
        training_tenths, greedy_tenths, note = q_learning.train(args)
        return Result(cell.name, seed, cell.options, tuple(training_tenths), tuple(greedy_tenths), note)

    # Anyone can derive this key, which makes the run repeatable. A key that guards data must be generated.
    key = ge.Key(np.random.default_rng(seed).bytes(args.key_bits // 8))
    _, train = LEARNERS[cell.algorithm]
    with experiment.one_fast_thread():
        monitor = experiment.Monitor(args, key)
        train(args, key, monitor)
    training = tuple(monitor.training_returns)
    greedy = tuple(monitor.greedy_returns)
    return Result(cell.name, seed, cell.options, training, greedy)
