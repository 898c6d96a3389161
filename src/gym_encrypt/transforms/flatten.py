"""Any observation of fixed size as one vector."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Space

from gym_encrypt.transforms.base import UINT8, Array, Transform, byte_space, conform, describe

_ONE_HOT = (spaces.Discrete, spaces.MultiDiscrete)
_MISSION_BYTES = 320
# A float64 holds every whole number up to this, and only some beyond it.
_MAX_EXACT = 2**53


class _Leaf:
    """One part of an observation, and the keys that lead to it."""

    def __init__(self, space: Space[Any], path: tuple[Any, ...]) -> None:
        self.space, self.path = space, path
        # Told by name, so that MiniGrid need not be imported.
        self.mission = any(kind.__name__ == "MissionSpace" for kind in type(space).__mro__)
        if self.mission:
            self.flat = byte_space(_MISSION_BYTES)
            return
        try:
            flat = spaces.flatten_space(space)
        except NotImplementedError:
            flat = None
        if not isinstance(flat, Box):
            raise ValueError(
                f"Flatten needs parts of fixed size, but the observation holds {describe(space)}. "
                "Remove it with FilterObservation, or turn it into a Box with TransformObservation."
            )
        self.flat = Box(0, 1, flat.shape, np.uint8) if isinstance(space, _ONE_HOT) else flat

    def read(self, value: Any) -> Array:
        for step in self.path:
            value = value[step]
        if self.mission:
            text = value.encode()
            if len(text) > _MISSION_BYTES:
                raise ValueError(
                    f"A mission may have {_MISSION_BYTES} bytes. Drop it with FilterObservation."
                )
            return np.frombuffer(text.ljust(_MISSION_BYTES, b"\0"), UINT8)
        if isinstance(self.space, _ONE_HOT) and value not in self.space:
            raise ValueError(f"Flatten got a value outside {self.space}. Fix the env's observation_space.")
        flat = np.ravel(value) if isinstance(self.space, Box) else spaces.flatten(self.space, value)
        return conform(flat, self.flat.shape, np.dtype(self.flat.dtype), "Flatten")

    @property
    def has_whole_numbers(self) -> bool:
        return isinstance(self.space, spaces.OneOf) or np.dtype(self.flat.dtype).kind != "f"

    def restore(self, numbers: Array) -> Any:
        """The part that ``numbers`` stand for. Under CKKS they are not quite whole."""
        if isinstance(self.space, spaces.OneOf):
            index = round(float(numbers[0]))
            return np.int64(index), _restore(self.space[index], _leaves(self.space[index]), numbers[1:])
        if self.has_whole_numbers and numbers.dtype.kind == "f":
            numbers = np.rint(numbers)
        flat = numbers.astype(self.flat.dtype)
        if self.mission:
            return flat.tobytes().rstrip(b"\0").decode()
        return spaces.unflatten(self.space, flat)


def _is_large(low: Array, high: Array) -> bool:
    return int(low.min(initial=0)) < -_MAX_EXACT or int(high.max(initial=0)) > _MAX_EXACT


def _leaves(space: Space[Any], path: tuple[Any, ...] = ()) -> Iterator[_Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for step, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, step))
    else:
        yield _Leaf(space, path)


def _assemble(space: Space[Any], parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _assemble(part, parts) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, parts) for part in space)
    return next(parts)


def _restore(space: Space[Any], leaves: Iterable[_Leaf], flat: Array, as_bytes: bool = False) -> Any:
    """The value of ``space`` that ``flat`` starts with."""
    parts = []
    for leaf in leaves:
        size = leaf.flat.low.nbytes if as_bytes else leaf.flat.low.size
        numbers = flat[:size].copy().view(leaf.flat.dtype) if as_bytes else flat[:size]
        parts.append(leaf.restore(numbers))
        flat = flat[size:]
    return _assemble(space, iter(parts))


class Flatten(Transform):
    """A Box as one vector: of its numbers, or of their bytes."""

    def __init__(self, source: Space[Any], as_bytes: bool = False) -> None:
        super().__init__(source)
        low, high = self.source.low.flatten(), self.source.high.flatten()
        self.space = byte_space(self.nbytes) if as_bytes else Box(low, high, dtype=self.dtype.type)
        if not as_bytes:
            self._one = np.ndarray.flatten  # type: ignore[method-assign]

    def _many(self, batch: Array) -> Array:
        return batch.flatten().view(self.space.dtype).reshape(len(batch), -1)

    def _invert(self, batch: Array) -> Array:
        return batch.copy().view(self.dtype)


class FlattenParts(Transform):
    """Any other space's parts side by side, discrete ones one-hot: as numbers of one dtype, or as bytes."""

    lossless = True

    def __init__(self, source: Space[Any], as_bytes: bool = False) -> None:
        self._nested, self._as_bytes = source, as_bytes
        self._leaves = list(_leaves(source))
        flats = [leaf.flat for leaf in self._leaves]
        if as_bytes:
            self.space = byte_space(sum(flat.low.nbytes for flat in flats))
        else:
            low = np.concatenate([flat.low for flat in flats])
            high = np.concatenate([flat.high for flat in flats])
            self.space = Box(low, high, dtype=low.dtype.type)
        super().__init__(self.space)
        self.has_whole_numbers = any(leaf.has_whole_numbers for leaf in self._leaves)
        # The parts of 64-bit integers that become floats, and that their space lets grow too large for that.
        self._large = [
            index
            for index, flat in enumerate(flats)
            if self.dtype.kind == "f" and flat.low.dtype.kind in "iu" and _is_large(flat.low, flat.high)
        ]

    def __call__(self, observation: Any) -> Array:
        """Flatten one observation."""
        parts = [leaf.read(observation) for leaf in self._leaves]
        for index in self._large:
            if _is_large(parts[index], parts[index]):
                raise ValueError(
                    "Flatten got a whole number beyond 2**53, which the floats of its output cannot hold "
                    "exactly. Pass as_bytes=True, or scale that part down."
                )
        return np.concatenate([part.view(UINT8) for part in parts] if self._as_bytes else parts)

    def invert(self, y: Any) -> Any:
        """The observation in its own space. A batch comes back as a list."""
        y = conform(y, self.shape, self.dtype, self.name)
        if y.ndim > 1:
            return [self.invert(row) for row in y]
        return _restore(self._nested, self._leaves, y, self._as_bytes)
