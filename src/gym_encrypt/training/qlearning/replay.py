"""What a replay does wherever its chunks are: it lays transitions out in rows, and draws samples."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_encrypt.acting.actions import Masks
from gym_encrypt.lattice.tiling import BLOCK_ROWS, MAX_BLOCKS, MAX_COLUMNS
from gym_encrypt.transforms import Array, Floats

CHUNK_STEPS = BLOCK_ROWS - 1
"""A chunk's last row is the next chunk's first, as a step needs the row that follows it."""

MAX_ACTIONS = 64
DEFAULT_CAPACITY = 512
DEFAULT_SAMPLE = 32

# Products of two such numbers, and their sums, stay finite.
_LARGEST = 1e150
_IS_STEP = 0
_TERMINATED = 1
_MASK = slice(2, None)


@dataclass(frozen=True, eq=False)
class Sample:
    """Runs of 63 consecutive steps. The first two axes of each array are the chunk, and the step in it.

    Attributes:
        chunks: The number of each chunk.
        q_values: The features times the weights, with the action as the last axis.
        next_q_values: The same for the next features, and 0 where the episode terminated.
        actions: The action taken.
        rewards: The reward.
        terminated: Whether the episode terminated.
        valid: False for a filler, which follows each step whose episode was cut short. Ignore those.
        masks: Which actions were allowed.
        next_masks: Which actions were allowed next.
    """

    chunks: tuple[int, ...]
    q_values: Floats
    next_q_values: Floats
    actions: NDArray[np.int64]
    rewards: Floats
    terminated: Masks
    valid: Masks
    masks: Masks
    next_masks: Masks
    _replay: "Replay" = field(repr=False)
    _context: Any = field(repr=False)


def check_count(name: str, value: int, most: float = math.inf) -> int:
    """Return ``value``, unless it is no whole number from 1 to ``most``."""
    if not isinstance(value, numbers.Integral) or not 1 <= value <= most:
        allowed = "of 1 or more" if most == math.inf else f"from 1 to {most}"
        raise ValueError(f"{name} must be a whole number {allowed}, not {value!r}.")
    return int(value)


def _checked(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A copy of ``values`` as floats."""
    array = np.array(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}.")
    if not abs(array).max() <= _LARGEST:
        raise ValueError(f"A value in {name} is NaN or beyond {_LARGEST:g}. Fix it, or scale it down.")
    return array


class Replay:
    """The part that ``EncryptedReplay`` and ``ClearReplay`` share.

    Attributes:
        features: How many features a row has.
        actions: How many actions there are.
        capacity: How many chunks are kept. Older ones are dropped.
        chunks: How many chunks have been stored in all.
    """

    def __init__(self, features: int, actions: int, capacity: int, seed: int | None) -> None:
        self.features = check_count("features", features, MAX_COLUMNS)
        self.actions = check_count("actions", actions, MAX_ACTIONS)
        self.capacity = check_count("capacity", capacity, 2**31 - 1)
        self.chunks = 0
        flag_bytes = math.ceil((_MASK.start + self.actions) / 8)
        self._row_type = np.dtype([("action", "u1"), ("reward", "<f8"), ("flags", "u1", (flag_bytes,))])
        # The provider sees what this draws, so it draws nothing else.
        self._random = np.random.default_rng(seed)
        self._waiting_features: list[Floats] = []
        self._waiting_rows: list[tuple[int, float, Array]] = []
        self._open_end: tuple[Floats, Masks] | None = None

    def _store(self, block: Floats, rows: Array) -> None:
        """Keep the features and the other fields of chunk number ``self.chunks``."""
        raise NotImplementedError

    def _multiply(self, chunks: list[int], weights: Floats) -> tuple[Floats, Array, Any]:
        """The Q-values of each row of ``chunks``, its other fields, and what the gradient will need."""
        raise NotImplementedError

    def _multiply_transposed(self, chunks: list[int], errors: Floats, context: Any) -> Floats:
        """The sum of the rows of ``chunks``, each times its errors."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of the storage. Steps that do not yet fill a chunk are dropped."""
        raise NotImplementedError

    def add(
        self,
        features: ArrayLike,
        action: int,
        reward: float,
        next_features: ArrayLike,
        terminated: bool,
        mask: ArrayLike | None = None,
        next_mask: ArrayLike | None = None,
    ) -> None:
        """Add one transition. It can be sampled once its chunk of 63 is full.

        A transition continues the last one if it starts from the features at which that ended. If it does
        not, as after a time limit, those features take up a row of their own. If the provider cannot
        be reached, this raises ``ConnectionError``, and the transition is sent with the next one.

        Args:
            features: What the weights are multiplied by, in any units.
            action: The action's index, from 0.
            reward: The reward.
            next_features: The features that followed.
            terminated: Whether the episode ended for good. A time limit is no termination.
            mask: Which actions were allowed. By default, all.
            next_mask: Which actions were allowed next.
        """
        row = _checked("features", features, (self.features,))
        next_row = _checked("next_features", next_features, (self.features,))
        reward = float(_checked("reward", reward, ()))
        if np.ndim(action) or action not in range(self.actions):
            raise ValueError(f"action must be a whole number from 0 to {self.actions - 1}, not {action!r}.")
        allowed = self._read_mask("mask", mask)
        next_allowed = self._read_mask("next_mask", next_mask)
        terminated = bool(terminated)

        if self._open_end is not None:
            end_row, end_allowed = self._open_end
            if not np.array_equal(end_row, row):
                self._append(end_row, 0, 0.0, [False, False, *end_allowed])
            elif mask is None:
                allowed = end_allowed
        self._append(row, int(action), reward, [True, terminated, *allowed])
        self._open_end = None if terminated else (next_row, next_allowed)
        while len(self._waiting_rows) >= BLOCK_ROWS:
            self._store_chunk()

    def _read_mask(self, name: str, mask: ArrayLike | None) -> Masks:
        if mask is None:
            return np.ones(self.actions, bool)
        return _checked(name, mask, (self.actions,)).astype(bool)

    def _append(self, features: Floats, action: int, reward: float, flags: list[bool]) -> None:
        self._waiting_features.append(features)
        self._waiting_rows.append((action, reward, np.packbits(flags)))

    def _store_chunk(self) -> None:
        block = np.array(self._waiting_features[:BLOCK_ROWS])
        self._store(block, np.array(self._waiting_rows[:BLOCK_ROWS], self._row_type))
        self.chunks += 1
        del self._waiting_features[:CHUNK_STEPS]
        del self._waiting_rows[:CHUNK_STEPS]

    def sample(self, weights: ArrayLike, chunks: int = DEFAULT_SAMPLE) -> Sample:
        """Draw different chunks at random, and get their Q-values.

        Args:
            weights: One row for each feature, and one column for each action.
            chunks: How many to draw, up to 64. If the replay has fewer, it gives them all.
        """
        weights = _checked("weights", weights, (self.features, self.actions))
        check_count("chunks", chunks, MAX_BLOCKS)
        if not self.chunks:
            raise ValueError(f"The replay has no full chunk yet. Add {BLOCK_ROWS} transitions first.")
        kept = min(self.chunks, self.capacity)
        ages = self._random.choice(kept, min(chunks, kept), replace=False)
        drawn = sorted(self.chunks - 1 - int(age) for age in ages)
        q_values, rows, context = self._multiply(drawn, weights)

        flags = np.unpackbits(rows["flags"], axis=-1, count=_MASK.start + self.actions).astype(bool)
        terminated = flags[:, :-1, _TERMINATED]
        return Sample(
            chunks=tuple(drawn),
            q_values=q_values[:, :-1],
            next_q_values=np.where(terminated[..., None], 0.0, q_values[:, 1:]),
            actions=rows["action"][:, :-1].astype(np.int64),
            rewards=rows["reward"][:, :-1].copy(),
            terminated=terminated,
            valid=flags[:, :-1, _IS_STEP],
            masks=flags[:, :-1, _MASK],
            next_masks=flags[:, 1:, _MASK],
            _replay=self,
            _context=context,
        )

    def gradient(self, sample: Sample, errors: ArrayLike) -> Floats:
        """The sum over the sample's valid steps of the features times the errors, shaped like the weights.

        Args:
            sample: What :meth:`sample` gave.
            errors: One for each entry of ``sample.q_values``. With the target less the Q-value at each
                action taken, and 0 elsewhere, adding a little of the result to the weights lowers the loss.
        """
        errors = _checked("errors", errors, sample.q_values.shape)
        if sample._replay is not self or min(sample.chunks) < self.chunks - self.capacity:
            raise ValueError("The sample has chunks that are not in this replay, or no longer. Draw another.")
        all_rows = np.zeros((len(sample.chunks), BLOCK_ROWS, self.actions))
        all_rows[:, :-1] = errors * sample.valid[..., None]
        return self._multiply_transposed(list(sample.chunks), all_rows, sample._context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
