"""A step of KSame beside a search through all its references, on random observations."""

import argparse
import functools
import itertools
import time

import numpy as np
from gymnasium.spaces import Box

import gym_encrypt as ge
from gym_encrypt.benchmark import Results
from gym_encrypt.benchmark.results import COLUMNS, Case
from gym_encrypt.benchmark.rivals import stock_wrappers
from gym_encrypt.benchmark.stock import Constant
from gym_encrypt.cli.common import print_table
from gym_encrypt.wrappers.base import Step

OBSERVATIONS = 50_000


class Replay(Constant):
    """Gives another observation at each step, as a single one would keep its path in the CPU's cache."""

    def __init__(self, observations: np.ndarray) -> None:
        super().__init__(Box(-np.inf, np.inf, observations.shape[1:], np.float32))
        self._observations = itertools.cycle(list(observations))

    def step(self, action: int) -> Step:
        return next(self._observations), 0.0, False, False, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--references", type=int, default=100_000)
    parser.add_argument("--features", type=int, nargs="+", default=[4, 8, 64])
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()

    random = np.random.default_rng(0)
    cases = []
    for features in args.features:
        env = Replay(random.standard_normal((OBSERVATIONS, features), np.float32))
        reference = random.standard_normal((args.references, features), np.float32)
        start = time.process_time()
        ksame = ge.KSame(env, reference, args.k)
        seconds = time.process_time() - start
        print(f"Grouping {args.references:,} references of {features} floats took {seconds:.2f} CPU seconds.")
        searches = stock_wrappers(ksame.transform)
        rivals = {name: functools.partial(wrap(env).step, 0) for name, wrap in searches.items()}
        cases.append(Case(f"{features} floats", "KSame", functools.partial(ksame.step, 0), rivals))
    results = Results.measure(cases, args.repeats)
    print_table(COLUMNS, results.table(), str(results.hardware))


if __name__ == "__main__":
    main()
