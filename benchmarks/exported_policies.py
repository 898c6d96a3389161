"""Exported policies beside SecretFlow SPU's Cheetah and our own CKKS route, in one run.

    python -m venv spu && spu/bin/pip install spu==0.9.5       # it needs NumPy 1 and Python 3.11
    python benchmarks/exported_policies.py --spu spu/bin/python LunarLander-v3=ppo.zip HalfCheetah-v5=sac.zip

Each model is exported and served by another process on loopback. CPU times are those of both processes.
"""

import argparse
import contextlib
import json
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import Pipe, get_context
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_encrypt import he, remote
from gym_encrypt.acting.routes import load_policy
from gym_encrypt.benchmark.timing import hardware
from gym_encrypt.cli.export import load_model


def provide(path: Path, pipe: Any) -> None:
    """Serve a policy, and tell this process's CPU time whenever asked."""
    with remote.PolicyServer(load_policy(path), port=0) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(time.process_time())


@contextlib.contextmanager
def served(path: Path) -> Iterator[tuple[str, Callable[[], float]]]:
    """The URL of a provider, and a clock of both sides' CPU milliseconds."""
    ours, theirs = Pipe()
    process = get_context("spawn").Process(target=provide, args=(path, theirs), daemon=True)
    process.start()

    def clock() -> float:
        ours.send(True)
        return 1e3 * (ours.recv() + time.process_time())

    yield ours.recv(), clock
    ours.send(False)
    process.join()


class Relay:
    """Passes one connection on after a delay each way, and counts its bytes and round trips."""

    def __init__(self, url: str, delay: float) -> None:
        self.bytes = 0
        self.round_trips = 0
        self._delay = delay
        self._owner_spoke_last = False
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"ws://127.0.0.1:{listener.getsockname()[1]}"
        provider = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
        threading.Thread(target=self._join, args=(listener, provider), daemon=True).start()

    def _join(self, listener: socket.socket, provider: socket.socket) -> None:
        with listener:
            owner, _ = listener.accept()
        for source, sink in (owner, provider), (provider, owner):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            parcels: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
            threading.Thread(target=self._read, args=(source, parcels, source is owner), daemon=True).start()
            threading.Thread(target=self._write, args=(sink, parcels), daemon=True).start()

    def _read(self, source: socket.socket, parcels: Any, is_owner: bool) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self.bytes += len(data)
                self.round_trips += self._owner_spoke_last and not is_owner
                self._owner_spoke_last = is_owner
                parcels.put((time.monotonic() + self._delay, data))

    def _write(self, sink: socket.socket, parcels: Any) -> None:
        with contextlib.suppress(OSError):
            while True:
                due, data = parcels.get()
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)


def observations_of(env: Any, policy: he.ExportedPolicy, count: int) -> Any:
    """Observations of random play that lie within the policy's bounds."""
    low, high = (np.reshape(each, env.observation_space.shape) for each in policy.bounds)
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    while len(seen) < count:
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(env.reset()[0] if terminated or truncated else observation)
    return np.clip(seen, low, high)


def cpu_per_action(actor: Any, clock: Callable[[], float], batches: Any) -> float:
    """With preparation. The stock is as full at the end as at the start."""
    actor.prepare(64)
    start = clock()
    for batch in batches:
        actor.predict(batch)
    actor.prepare(64)
    return (clock() - start) / batches.shape[0] / batches.shape[1]


def online(actor: Any, clock: Callable[[], float], observations: Any) -> tuple[float, list[float]]:
    """The CPU time of an action whose masks are ready, and the p50 and p95 of its wall time."""
    cpu = []
    wall = []
    for run in np.array_split(observations, max(1, len(observations) // 16)):
        actor.prepare(64 + len(run))
        start = clock()
        for observation in run:
            began = time.perf_counter()
            actor.predict(observation)
            wall.append(1e3 * (time.perf_counter() - began))
        cpu.append((clock() - start) / len(run))
    return float(np.median(cpu)), np.percentile(wall, [50, 95]).tolist()


def time_spu(python: str, model: Path, batches: Any, folder: Path) -> dict[str, float]:
    """SPU's CPU milliseconds for one action, with each kind of oblivious transfer, and its setup left out."""
    import torch

    policy = load_model(model, None).policy
    if hasattr(policy, "mlp_extractor"):
        modules = [*policy.mlp_extractor.policy_net, policy.action_net]
    else:
        modules = (
            policy.q_net.q_net if hasattr(policy, "q_net") else [*policy.actor.latent_pi, policy.actor.mu]
        )
    linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
    arrays = [array.detach().numpy().T.copy() for module in linear for array in (module.weight, module.bias)]
    activation = "tanh" if isinstance(modules[1], torch.nn.Tanh) else "relu"
    is_box = isinstance(policy.action_space, gym.spaces.Box)
    np.savez(
        folder / "job.npz", *arrays, activation=activation, box=is_box, batches=batches.astype(np.float32)
    )
    times = {}
    for kind in "YACL_Ferret", "YACL_Softspoken":
        command = [python, str(Path(__file__).with_name("spu_peer.py")), str(folder / "job.npz"), kind]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        times[kind] = (
            float(np.median(json.loads(printed.splitlines()[-1])["milliseconds"])) / batches.shape[1]
        )
    return times


def time_ckks(folder: Path) -> float:
    """The CPU milliseconds of one action of a square 8-64-64-4 network."""
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape) / shape[1] ** 0.5 for shape in ((64, 8), (64, 64), (4, 64))]
    he.PolynomialPolicy(weights, input_scale=1).save(folder / "square.bin")
    with (
        served(folder / "square.bin") as (url, clock),
        remote.RemotePolicy(url, gym.make("LunarLander-v3")) as actor,
    ):
        return online(actor, clock, random.normal(size=(48, 8)))[0]


def measure(env_id: str, model: Path, spu: str | None, actions: int, folder: Path) -> dict[str, Any]:
    """All figures for one model."""
    path = folder / "exported.bin"
    command = [sys.executable, "-m", "gym_encrypt", "export", str(model), env_id, "--out", str(path)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    env = he.feature_env(env_id)
    observations = observations_of(env, he.ExportedPolicy.load(path), actions)
    batches = observations[: actions // 64 * 64].reshape(-1, 64, *observations.shape[1:])
    figures: dict[str, Any] = {}
    with served(path) as (url, clock):
        with remote.RemotePolicy(url, env) as actor:
            figures["cpu_ms"] = cpu_per_action(actor, clock, observations[:, None])
            figures["cpu_ms_in_64"] = cpu_per_action(actor, clock, batches)
            figures["online_cpu_ms"], figures["loopback_ms"] = online(actor, clock, observations[:128])
        relay = Relay(url, 0)
        with remote.RemotePolicy(relay.url, env) as actor:
            figures["bytes"] = cpu_per_action(actor, lambda: relay.bytes, observations[:256, None])
            figures["online_bytes"] = online(actor, lambda: relay.bytes, observations[:8])[0]
            figures["round_trips"] = online(actor, lambda: relay.round_trips, observations[:8])[0]
        with remote.RemotePolicy(Relay(url, 0.01).url, env) as actor:
            figures["at_20_ms"] = online(actor, clock, observations[:32])[1]
    if spu:
        figures["spu_cpu_ms"] = time_spu(spu, model, observations[:6, None], folder)
        figures["spu_cpu_ms_in_64"] = time_spu(spu, model, batches[:4], folder)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="ENV_ID=MODEL", help="MLP models of Stable-Baselines3")
    parser.add_argument("--spu", help="the Python of a venv that has SPU")
    parser.add_argument("--actions", type=int, default=512, help="a multiple of 256")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps({"hardware": hardware(), "ckks_cpu_ms": time_ckks(Path(folder))}), flush=True)
        for env_id, _, model in (each.rpartition("=") for each in args.models):
            figures = measure(env_id, Path(model), args.spu, args.actions, Path(folder))
            print(json.dumps({"model": model, **figures}), flush=True)


if __name__ == "__main__":
    main()
