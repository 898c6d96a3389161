"""Both sides of acting on shares: the greeting, and then preparation and actions in any order."""

import contextlib
import threading
import time
from typing import TypeVar

import numpy as np

from gym_encrypt.acting.actions import Masks, check_masks
from gym_encrypt.acting.routes import Client, Request, Route
from gym_encrypt.acting.shares.exchange import Exchange, Masked
from gym_encrypt.acting.shares.network import Pass
from gym_encrypt.acting.shares.plan import Plan
from gym_encrypt.acting.shares.policy import ExportedPolicy
from gym_encrypt.acting.shares.secrecy import Factors, OwnerPreparation, Party, ProviderPreparation
from gym_encrypt.acting.shares.stocks import MAX_STOCK_BYTES, Needs, stock_bytes
from gym_encrypt.acting.task import Task, check_task
from gym_encrypt.errors import ProtocolError
from gym_encrypt.lattice import BackendName
from gym_encrypt.protocol import Count, Link, Message, Service, Turns, receive
from gym_encrypt.transforms import Array, Floats

T = TypeVar("T")

# Preparation starts once the owner has been idle this long, so that a tight loop does not wait behind it.
_IDLE_SECONDS = 0.002


class Outline(Message, frozen=True):
    """The policy's public plan."""

    plan: bytes


class OwnerKey(Message, frozen=True):
    """SEAL's public key, new for each connection."""

    key: bytes


class Prepare(Message, frozen=True):
    """Prepare the matrix with this number, or else inner products."""

    matrix: Count | None


def _check_backend(backend: BackendName | None) -> None:
    if backend not in (None, "seal"):
        raise ValueError("An exported policy runs on seal-python only. Leave the backend out.")


class SharesService(Service):
    """Serves one exported policy."""

    name = "shares"
    entry = "RemotePolicy"

    def __init__(self, policy: ExportedPolicy, backend: BackendName) -> None:
        _check_backend(backend)
        self._policy = policy
        pairs = zip(policy.plan.layers, policy.weights, strict=True)
        matrices = {layer: weights.matrix for layer, weights in pairs if layer.step.kind == "matrix"}
        self._factors = Factors(policy.plan, matrices)
        self._most_rows = Needs(policy.plan, policy.action_space).most_rows

    def __reduce__(self) -> tuple[object, ...]:
        return SharesService, (self._policy, "seal")

    def converse(self) -> Turns[None]:
        """Check the owner's task, take its key, and then prepare or act as it asks."""
        policy = self._policy
        plan = policy.plan
        check_task((yield from receive(Task)), policy)
        yield Outline(plan.to_bytes())
        party = Party(plan, is_owner=False)
        preparation = ProviderPreparation(party, self._factors, (yield from receive(OwnerKey)).key)
        # What is opened follows from the policy's own action space, whatever the owner said.
        run = Pass(party, policy.action_space, policy.weights)
        while True:
            asked = yield from receive(Prepare, Masked)
            if isinstance(asked, Masked):
                if not 1 <= asked.rows <= self._most_rows:
                    raise ProtocolError(f"A batch may have 1 to {self._most_rows} observations. Split it.")
                party.exchange = Exchange(asked.rows, MAX_STOCK_BYTES)
                yield from party.exchange.take(asked)
                yield from run(np.zeros((asked.rows, policy.layers[0]), np.int64))
                continue
            assert isinstance(asked, Prepare)
            if stock_bytes(party) >= MAX_STOCK_BYTES:
                raise ProtocolError(f"An owner may have {MAX_STOCK_BYTES >> 20} MiB of masks prepared.")
            if asked.matrix is None:
                yield from preparation.dots()
            elif asked.matrix < len(plan.matrix_layers):
                yield from preparation.layer(plan.matrix_layers[asked.matrix])
            else:
                raise ProtocolError(f"The policy has no matrix {asked.matrix}.")


class SharesClient(Client):
    """Learns the plan and sends a public key. Then it acts, and prepares masks while it is idle."""

    def __init__(self, link: Link, request: Request) -> None:
        _check_backend(request.backend)
        if request.key:
            raise ValueError("An exported policy takes a new key for each connection. Leave the key out.")
        link.send(request.task)
        plan = Plan.from_bytes(link.receive(Outline).plan)
        pictures = min(len(plan.shape), len(request.shape)) > 1
        if len(plan.bounds.low) != request.task.features or (pictures and plan.shape != request.shape):
            raise ProtocolError(
                f"The policy takes observations of shape {plan.shape}, but the env's have {request.shape}. "
                "Use the env that it was exported with."
            )
        request.check_scale((plan.bounds.high - plan.bounds.low) / 100)
        self._link = link
        self._space = request.action_space
        self._party = Party(plan, is_owner=True)
        self._run = Pass(self._party, request.action_space, None)
        self._needs = Needs(plan, request.action_space)
        self.most_rows = self._needs.most_rows
        self._preparation = OwnerPreparation(self._party)
        link.send(OwnerKey(self._preparation.public_key))

        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        self._busy_at = 0.0
        self._working = False
        self._prepare_later()

    def act(self, rows: Floats, masks: Masks | None) -> Array:
        """The actions for a batch of features."""
        features = self._party.plan.bounds.encode(rows)
        if masks is not None:
            check_masks(masks, self._space)
        self._busy_at = float("inf")
        try:
            with self._lock:
                while self._prepare_step(len(rows), 1):
                    pass
                self._party.exchange = Exchange(len(rows), MAX_STOCK_BYTES)
                opened = self._talk(self._run(features, masks))
                self._prepare_later()
        finally:
            self._busy_at = time.monotonic()
        return self._run.actions(opened)

    def prepare(self, actions: int) -> None:
        """Prepare the masks for so many single actions now, as far as the memory limit allows."""
        with self._lock:
            while self._prepare_step(1, min(actions, self._needs.most_ahead)):
                pass

    def _talk(self, turns: Turns[T]) -> T:
        """Run a part of the dialogue. After a failure the stocks are out of step, and never serve again."""
        if self._failure:
            raise self._failure
        try:
            return self._link.follow(turns)
        except BaseException as error:
            self._failure = error
            raise

    def _prepare_step(self, rows: int, batches: int) -> bool:
        """Prepare one block that ``batches`` of ``rows`` still lack, and return whether there was one."""
        for number, layer in enumerate(self._party.plan.matrix_layers):
            if self._party.layer_shares[layer].rows < rows * batches:
                self._talk(_announced(Prepare(number), self._preparation.layer(layer)))
                return True
        if self._party.dot_shares.rows < self._needs.pieces(rows) * batches:
            self._talk(_announced(Prepare(None), self._preparation.dots()))
            return True
        return False

    def _prepare_later(self) -> None:
        if not self._working and not self._needs.is_stocked(self._party):
            self._working = True
            threading.Thread(target=self._prepare_while_idle, daemon=True).start()

    def _prepare_while_idle(self) -> None:
        while self._working and not self._failure:
            if time.monotonic() < self._busy_at + _IDLE_SECONDS:
                time.sleep(5 * _IDLE_SECONDS)
                continue
            # The next action raises what went wrong here.
            with self._lock, contextlib.suppress(Exception):
                self._working = self._prepare_step(1, self._needs.ahead)

    def close(self) -> None:
        """Stop preparing."""
        self._failure = ConnectionError("The connection is closed.")
        with self._lock:
            self._working = False


def _announced(announcement: Prepare, turns: Turns[None]) -> Turns[None]:
    yield announcement
    yield from turns


ROUTE = Route(SharesService.name, ExportedPolicy, SharesService, SharesClient)
