"""The CPU time, bytes and error of one update on an encrypted replay, with both parties in this process."""

import argparse
import json
import tempfile
import time

import numpy as np

from gym_encrypt import he
from gym_encrypt.benchmark.timing import hardware
from gym_encrypt.protocol import LocalLink
from gym_encrypt.training.qlearning.learner import Learner

CHUNKS = 32
INPUTS = 8


class CountingLink(LocalLink):
    """Adds up the length of the messages in both directions."""

    total = 0

    def send_bytes(self, data: bytes) -> None:
        self.total += len(data)
        super().send_bytes(data)

    def receive_bytes(self) -> bytes:
        data = super().receive_bytes()
        self.total += len(data)
        return data


def relative_error(values: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(values - exact) / np.linalg.norm(exact))


def measure(service: he.ReplayService, units: int, actions: int, repeats: int) -> dict[str, float]:
    """The figures for one size, on the features of a random walk."""
    random = np.random.default_rng(0)
    unit_weights = random.normal(size=(INPUTS, units)) / np.sqrt(INPUTS)
    biases = random.normal(size=units)
    learners = Learner.start(units, actions), Learner.start(units, actions)
    link = CountingLink(service)
    with (
        he.EncryptedReplay(units, actions, lambda: link, seed=0) as encrypted,
        he.ClearReplay(units, actions, seed=0) as clear,
    ):
        start = time.process_time()
        state = np.zeros(INPUTS)
        features = np.ones(units)
        while clear.chunks < CHUNKS:
            state = 0.95 * state + 0.3 * random.normal(size=INPUTS)
            next_features = np.maximum(state @ unit_weights + biases, 0)
            action = int(random.integers(actions))
            reward = float(state[action % INPUTS])
            for replay, learner in zip((encrypted, clear), learners, strict=True):
                replay.add(features, action, reward, next_features, terminated=False)
                learner.observe(features, reward)
            features = next_features
        figures = {
            "chunk_ms": 1e3 * (time.process_time() - start) / CHUNKS,
            "chunk_bytes": link.total / CHUNKS,
        }

        for replay, learner in zip((encrypted, clear), learners, strict=True):
            learner.learn(replay, discount=0.99)
        figures["weights_error_after_a_round"] = relative_error(learners[0].weights, learners[1].weights)
        weights = learners[1].weights
        exact = clear.sample(weights)
        learnt = clear.sample(learners[0].weights)
        figures["q_error_after_a_round"] = relative_error(learnt.q_values, exact.q_values)

        errors = np.eye(actions)[exact.actions] * random.normal(size=(*exact.actions.shape, 1))
        seconds = []
        for _ in range(repeats):
            link.total = 0
            start = time.process_time()
            sample = encrypted.sample(weights)
            gradient = encrypted.gradient(sample, errors)
            seconds.append(time.process_time() - start)
        figures["update_ms"] = 1e3 * float(np.median(seconds))
        figures["update_bytes"] = link.total
        figures["q_error"] = relative_error(sample.q_values, exact.q_values)
        figures["gradient_error"] = relative_error(gradient, clear.gradient(exact, errors))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["256x2", "576x3", "1024x4"], help="UNITSxACTIONS")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    result: dict[str, object] = {"hardware": hardware()}
    for size in args.sizes:
        units, actions = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as folder, he.ReplayService(folder) as service:
            result[size] = measure(service, units, actions, args.repeats)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
