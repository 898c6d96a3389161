"""The provider's side of training: it shares each round out between its owners, and keeps the run's files."""

import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future

from gym_encrypt.acting.polynomial.dialogue import Evaluator, Observations, Ready, take_key
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.acting.task import Task
from gym_encrypt.container import StrPath
from gym_encrypt.extras import require
from gym_encrypt.lattice import BackendName, backend_class, pick
from gym_encrypt.protocol import HEARTBEAT_SECONDS, Deadline, Service, Turns, Waiting, receive
from gym_encrypt.training import curve
from gym_encrypt.training.curve import Point
from gym_encrypt.training.evolution.checkpoint import Checkpoint
from gym_encrypt.training.evolution.messages import SERVICE, Returns, Round
from gym_encrypt.training.evolution.options import Options
from gym_encrypt.training.evolution.trainer import Trainer
from gym_encrypt.training.folder import Folder
from gym_encrypt.transforms import Floats


class Training(Service):
    """One run. It holds its folder until :meth:`close`.

    Args:
        options: The settings.
        out: The run's folder, if it has one.
        backend: The binding of SEAL, or None for a run in the clear.
        on_round: Called with each round's point.
        quorum: How many owners to wait for before the first round.
        round_seconds: How long an owner may take over one round.

    Attributes:
        outcome: The final round's point, or what stopped the run.
    """

    name = SERVICE
    entry = "join_training"

    def __init__(
        self,
        options: Options,
        out: StrPath | None,
        backend: BackendName | None,
        on_round: Callable[[Point], None] | None = None,
        quorum: int = 1,
        round_seconds: float = math.inf,
    ) -> None:
        require("cmaes", "he")
        if backend:
            backend_class(pick(backend))
        self.folder = None if out is None else Folder(out)
        self.outcome: Future[Point] = Future()
        self._options = options
        self._backend = backend
        self._on_round = on_round
        self._quorum = quorum
        self._deadline = Deadline(
            round_seconds, f"The round took over {round_seconds:g} seconds, the provider's limit."
        )
        self._changed = threading.Condition()
        # The owners that are admitted, those of them whose keys are loaded, and those still in this round.
        self._present: set[object] = set()
        self._members: set[object] = set()
        self._playing: set[object] = set()
        self._tables: list[Floats] = []
        self._trainer: Trainer | None = None
        with self.folder.claim() if self.folder else contextlib.ExitStack() as claim:
            if self.folder and self.folder.checkpoint.exists():
                checkpoint = Checkpoint.load(self.folder.checkpoint)
                self._trainer = Trainer(checkpoint.task, options, backend is not None, checkpoint)
            self._check_policy()
            self._claim = claim.pop_all()

    @property
    def trainer(self) -> Trainer:
        """The search, once an owner has joined or a checkpoint is resumed."""
        assert self._trainer is not None
        return self._trainer

    def admit(self, task: Task) -> Trainer:
        """Refuse an owner whose env does not fit. The first owner fixes what does."""
        with self._changed:
            trainer = self._trainer or Trainer(task, self._options, self._backend is not None)
            trainer.admit(task)
            self._trainer = trainer
            return trainer

    def converse(self) -> Turns[None]:
        """Take one owner's task and key, and play rounds with it until the run is over."""
        assert self._backend is not None
        task = yield from receive(Task)
        owner = object()
        with self._changed:
            trainer = self.admit(task)
            self._present.add(owner)
        try:
            evaluator = yield from take_key(trainer.units.to_message(trainer.layers), self._backend)
            yield Ready()
            self._update(self._members.add, owner)
            while not self.outcome.done():
                with self._changed:
                    self._changed.wait_for(
                        lambda: owner in self._playing or self.outcome.done(), HEARTBEAT_SECONDS
                    )
                if owner in self._playing:
                    self._tables.append((yield from self._play(evaluator, *self._round)))
                    self._update(self._playing.discard, owner)
                else:
                    yield Waiting()
            self.outcome.result()
        finally:
            self._update(self._leave, owner)

    def _play(self, evaluator: Evaluator, asked: Round, policies: list[PolynomialPolicy]) -> Turns[Floats]:
        yield self._deadline
        evaluator.use(policies, asked.episodes)
        yield asked
        message = yield from receive(Observations, Returns)
        while isinstance(message, Observations):
            yield evaluator.answer(message)
            message = yield from receive(Observations, Returns)
        yield Deadline()
        assert isinstance(message, Returns)
        return self.trainer.read_returns(message, asked)

    def _leave(self, owner: object) -> None:
        for group in self._present, self._members, self._playing:
            group.discard(owner)
        # An owner that came with the wrong env and left before any round must not shut the others out.
        if not self._present and not self._tables and not self.trainer.state.curve:
            self._trainer = None

    def _update(self, change: Callable[[object], None], owner: object) -> None:
        """Make a change. If nobody plays any more, close the round and start the next."""
        with self._changed:
            change(owner)
            if self._playing or self.outcome.done():
                return
            try:
                if self._tables:
                    self.report(self._tables)
                    self._tables = []
                needed = 1 if self._trainer and self._trainer.state.curve else self._quorum
                if len(self._members) >= needed and not self.outcome.done():
                    self._round = self.trainer.next_round(len(self._members))
                    self._playing = set(self._members)
            except BaseException as error:
                self.outcome.set_exception(error)
            self._changed.notify_all()

    def report(self, tables: list[Floats]) -> None:
        """Take the returns of the owners that finished a round, and write the run's files."""
        trainer = self.trainer
        point = trainer.report(tables)
        if self.folder:
            trainer.state.save(self.folder.checkpoint)
            self._check_policy()
            trainer.policy.save(self.folder.policy)
            curve.write_table(trainer.state.curve, self.folder.table)
            # Drawing takes longer than many a generation.
            if point.kind in ("validate", "final"):
                curve.draw(trainer.state.curve, trainer.target, self.folder.curve)
        if self._on_round:
            self._on_round(point)
        if point.kind == "final":
            self.outcome.set_result(point)

    def _check_policy(self) -> None:
        if not self.folder or not self.folder.policy.exists():
            return
        if not self._trainer or not self._trainer.made(PolynomialPolicy.load(self.folder.policy)):
            raise self.folder.foreign_policy()

    def close(self) -> None:
        """End the run, and leave its folder to others."""
        with self._changed:
            if not self.outcome.done():
                self.outcome.set_exception(ConnectionError("The provider has stopped."))
            self._claim.close()
            self._changed.notify_all()
