"""Where runs take place: joblib, on local cores or on a Ray cluster."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import joblib  # type: ignore[import-untyped]

from reproduce.grid import Cell
from reproduce.results import Result
from reproduce.runner import run


class RayBackend(joblib.ParallelBackendBase):  # type: ignore[misc]
    """Each call is a Ray task.

    Ray's own backend returns nothing until every call is over, so an interruption would lose them all.
    """

    supports_retrieve_callback = True

    def __init__(self, ray: Any) -> None:
        super().__init__(nesting_level=0)
        self._ray = ray
        self._run_batch = ray.remote(lambda batch: batch())

    def effective_n_jobs(self, n_jobs: int) -> int:
        if n_jobs <= 0:
            n_jobs = int(self._ray.cluster_resources().get("CPU", 0))
        # Given one job, joblib would run it in this process.
        return max(2, n_jobs)

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None]) -> Future[Any]:
        future: Future[Any] = self._run_batch.remote(func).future()
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[RayBackend]:
    """Join a running cluster, and send it the examples. This never starts one."""
    if address == "local":
        raise ValueError(
            "--ray joins a running cluster. Give its HOST:PORT, or leave it out for local cores."
        )
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise ValueError("--ray needs Ray. Install it with: pip install ray") from None
    examples = Path(__file__).parents[1]
    runtime_env = {"working_dir": str(examples), "excludes": ["__pycache__", "*.csv", "*.key"]}
    try:
        ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise ValueError(
            f"No Ray cluster answers at {address}. Check the address with: ray status"
        ) from error
    try:
        yield RayBackend(ray)
    finally:
        ray.shutdown()


def run_all(runs: Sequence[tuple[Cell, int]], jobs: int, ray_address: str | None) -> Iterator[Result]:
    """Yield each run's result when it ends. ``jobs`` is -1 for all cores."""
    with contextlib.ExitStack() as stack:
        backend: str | RayBackend = "loky"
        if ray_address:
            backend = stack.enter_context(_cluster(ray_address))
        parallel = joblib.Parallel(jobs, backend, return_as="generator_unordered", batch_size=1)
        yield from parallel(joblib.delayed(run)(cell, seed) for cell, seed in runs)
