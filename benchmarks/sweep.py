"""The cases of `gym-encrypt bench --sweep`, beside raw OpenSSL and the stock ways with batches."""

import argparse
import functools
import os
from collections.abc import Iterator
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from gymnasium.wrappers import vector as stock_vector

from gym_encrypt.benchmark import Results
from gym_encrypt.benchmark.results import COLUMNS, Case
from gym_encrypt.benchmark.rivals import BY_HAND
from gym_encrypt.benchmark.sweep import sweep_cases
from gym_encrypt.benchmark.timing import Job
from gym_encrypt.cli.common import print_table

BLOCK = 16


def raw_openssl(work: str, size: int) -> Job:
    """The least that OpenSSL can do: a kept context, writing into a kept buffer."""
    mode = modes.CBC(os.urandom(BLOCK)) if work == "AESCBC" else modes.ECB()
    context = Cipher(algorithms.AES(os.urandom(32)), mode).encryptor()
    return functools.partial(context.update_into, os.urandom(size), bytearray(size + BLOCK))


def batch_rivals(single: Case, envs: Any) -> dict[str, Job]:
    """The hand-written function once for each env, and Gymnasium's vector twin."""
    rivals: dict[str, Job] = {}
    for name, job in single.rivals.items():
        if name.startswith(BY_HAND):
            rivals[f"{name} per env"] = lambda job=job: [job() for _ in range(envs.num_envs)]
    twins = {
        "Downsample": lambda env: stock_vector.ResizeObservation(
            env, envs.single_observation_space.shape[:2]
        ),
        "Grayscale": stock_vector.GrayscaleObservation,
        "Flatten": stock_vector.FlattenObservation,
    }
    if single.work in twins:
        rivals["Gymnasium"] = functools.partial(twins[single.work](envs.env).step, None)
    return rivals


def cases() -> Iterator[Case]:
    """Each case of the sweep, with its further rivals."""
    singles = {}
    for case, subject in sweep_cases():
        if hasattr(subject, "num_envs"):
            yield case._replace(rivals=batch_rivals(singles[case.work], subject))
            continue
        singles[case.work] = case
        if case.work in ("AESECB", "AESCBC"):
            case = case._replace(
                rivals={**case.rivals, "cryptography, raw": raw_openssl(case.work, subject.nbytes)}
            )
        yield case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    results = Results.measure(cases(), parser.parse_args().repeats)
    print_table(COLUMNS, results.table(), str(results.hardware))


if __name__ == "__main__":
    main()
