"""What a cipher passes on of ``info``, for single and vector envs alike."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gym_encrypt.transforms import Array
from gym_encrypt.wrappers.base import Info

_NUMBER, _FLAG = "iuf", "b"
# For each name, the kinds of dtype that it may have, or the names that it may hold.
_BOOKKEEPING: dict[str, Any] = {
    "episode": {"r": _NUMBER, "l": _NUMBER, "t": _NUMBER},
    "TimeLimit.truncated": _FLAG,
}


def info_names(keep_info: Iterable[str]) -> list[str]:
    """``keep_info`` as a list; one bare name is not read letter by letter."""
    if isinstance(keep_info, str):
        return [keep_info]
    return list(keep_info)


class InfoFilter:
    """Keeps the names in ``keep_info`` as they are, and bookkeeping only where it is plain numbers.

    Args:
        keep_info: The names that the owner chose to pass on.
        batch: ``()`` for a single env, and ``(num_envs,)`` for a vector env.
    """

    def __init__(self, keep_info: Iterable[str], batch: tuple[int, ...] = ()) -> None:
        self._batch = batch
        self._chosen = info_names(keep_info)
        if batch:
            # A vector env tells under "_name" which of its envs gave "name".
            self._chosen += [f"_{name}" for name in self._chosen]

    def apply(self, info: Info) -> Info:
        """A new dict of what may pass."""
        kept = {}
        if not info.keys().isdisjoint(_BOOKKEEPING):
            kept = self._select(info, _BOOKKEEPING)
        for name in self._chosen:
            if name in info:
                kept[name] = info[name]
        return kept

    def _select(self, info: Any, allowed: dict[str, Any]) -> Info:
        kept: Info = {}
        if not isinstance(info, dict):
            return kept
        for name, rule in allowed.items():
            if isinstance(rule, dict):
                value = self._select(info.get(name), rule) or None
            else:
                value = self._one_per_env(info.get(name), rule)
            if value is None:
                continue
            kept[name] = value
            if self._batch:
                mask = self._one_per_env(info.get(f"_{name}"), _FLAG)
                if mask is not None:
                    kept[f"_{name}"] = mask
        return kept

    def _one_per_env(self, value: Any, kinds: str) -> Any:
        """A copy of ``value`` if it is one number of these kinds for each env, or else None."""
        if not isinstance(value, int | float | np.generic | np.ndarray):
            return None
        array = np.array(value)
        if _holds_flags_as_objects(array):
            array = array.astype(bool)
        if array.dtype.kind not in kinds or array.size != math.prod(self._batch):
            return None
        if self._batch:
            return array.reshape(self._batch)
        return array.item()


def _holds_flags_as_objects(array: Array) -> bool:
    """Gymnasium gathers NumPy's bools as objects, with None for each env that gave none."""
    return array.dtype == object and all(isinstance(item, np.bool_ | None) for item in array.flat)
