"""Minari datasets of ciphertext."""

import dataclasses
from typing import Any

from gym_encrypt.extras import require
from gym_encrypt.wrappers.base import Env, Info

minari = require("minari", "datasets")
_storage = require("minari.dataset.minari_storage", "datasets")


class DataCollector(minari.DataCollector):  # type: ignore[misc, name-defined]
    """Minari's collector, for a dataset that must not be readable without the key.

    It stores neither the seed nor the options of a reset: with those and the stored actions, anyone could
    play each episode again in the clear. It never stores JPEG, which destroys ciphertext.

    Args:
        env: The encrypted env.
        *args: Passed to ``minari.DataCollector``.
        jpeg_encoding: It must stay False.
        **kwargs: Passed to ``minari.DataCollector``, such as ``record_infos``.
    """

    _buffer: Any

    def __init__(self, env: Env, *args: Any, jpeg_encoding: bool = False, **kwargs: Any) -> None:
        if jpeg_encoding:
            raise ValueError("Got jpeg_encoding=True, but JPEG destroys ciphertext. Leave it out.")
        super().__init__(env, *args, jpeg_encoding=False, **kwargs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the env with the seed and the options, and record neither."""
        observation, info = super().reset(seed=seed, options=options)
        self._buffer = dataclasses.replace(self._buffer, seed=None, options=None)
        return observation, info

    def add_to_dataset(self, dataset: Any) -> None:
        """Add the collected episodes to ``dataset``, unless it would store them as JPEG."""
        if dataset.storage.jpeg_encoding and _storage.is_image_space(dataset.observation_space):
            raise ValueError(
                f"The dataset {dataset.id} stores observations as JPEG, which destroys ciphertext. "
                "Make a new one with create_dataset."
            )
        super().add_to_dataset(dataset)
