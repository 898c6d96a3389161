"""All that a provider needs in order to go on with a training."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from gym_encrypt import container
from gym_encrypt.acting.task import Task
from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError
from gym_encrypt.training.curve import Point
from gym_encrypt.transforms import Floats

_KIND = "checkpoint"
_VERSION = 2
_HEADER_FIELDS = "fixed", "seed", "encrypted", "envs", "ran_away", "restarted_at", "jumped_at"


@dataclass
class Checkpoint:
    """The state of a training.

    Attributes:
        task: The first owner's needs.
        fixed: The settings that a resumed run must share.
        seed: The seed of the candidates.
        encrypted: Whether the run is encrypted. Version 1 of the file does not say.
        best: The weights that did best in validation.
        former_best: The best before those, which the policy's file may still hold after a crash.
        assured: The mean return of ``best``, less a margin for luck.
        search: The state of the evolution strategy.
        curve: The rounds so far.
        envs: A digest of each kind of env that has taken part.
        ran_away: Whether the search had to stop because its weights outgrew all use.
        restarted_at: The generation at which the search last started anew.
        jumped_at: The generation at which it last tried jumps.
    """

    task: Task
    fixed: dict[str, Any]
    seed: int
    encrypted: bool | None
    best: Floats
    former_best: Floats
    assured: float = -math.inf
    search: list[Floats] = field(default_factory=list)
    curve: list[Point] = field(default_factory=list)
    envs: list[str] = field(default_factory=list)
    ran_away: bool = False
    restarted_at: int = 0
    jumped_at: int = 0

    def save(self, path: StrPath) -> None:
        """Write the checkpoint, atomically."""
        task = msgspec.structs.asdict(self.task)
        actions = task.pop("actions")
        fields = {name: getattr(self, name) for name in _HEADER_FIELDS}
        arrays = [np.array([self.assured]), self.best, *self.search, self.former_best]
        # The curve is a blob, as a long one would outgrow the header.
        blobs = [json.dumps(self.curve).encode(), *map(container.to_blob, arrays), actions]
        container.replace(path, container.pack(_KIND, _VERSION, {"task": task, **fields}, blobs), _KIND)

    @classmethod
    def load(cls, path: StrPath) -> Checkpoint:
        """Read a file that :meth:`save` wrote."""
        _, fields, blobs = container.load(path, _VERSION, _KIND)
        try:
            if "encrypted" not in fields:
                # Version 1 has no mode, no former best and no action space.
                fields["encrypted"] = None
                blobs += [blobs[2], b""]
            curve, *arrays, actions = blobs
            assured, best, *search, former_best = map(container.from_blob, arrays)
            return cls(
                task=Task(**fields.pop("task"), actions=actions),
                best=best,
                former_best=former_best,
                assured=float(assured[0]),
                search=search,
                curve=[Point(*point) for point in json.loads(curve)],
                **fields,
            )
        except (LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{path} holds no usable checkpoint: {error}") from None
