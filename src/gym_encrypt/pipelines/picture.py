"""One picture of every stage of an env's pipeline."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from gym_encrypt import wrappers
from gym_encrypt.he import HEKey
from gym_encrypt.keys import Key
from gym_encrypt.pipelines import make_raw
from gym_encrypt.pipelines.recipe import SYMMETRIC, Recipe, apply, is_empty_room
from gym_encrypt.transforms import Array
from gym_encrypt.wrappers.base import Env

_SIDE, _GAP, _MARGIN, _HEADER = 120, 10, 86, 44
_ROWS = ("start", "start again", "next state")
_CAPTIONS = {"DeterministicShuffle": "Shuffle\nnot secure", "AESECB": "AESECB\nnot secure"}
_SHOWN_BYTES = 1024
_TRIES = 50


class _Tap(gym.ObservationWrapper[Any, Any, Any]):
    """Remembers the last observation."""

    def observation(self, observation: Any) -> Any:
        self.last = observation
        return observation


def _frame(env: Env) -> list[tuple[str, Array]]:
    """The rendered frame, and for an empty room the stages that the tile lookup stands for."""
    if is_empty_room(env):
        whole = wrappers.FullFrame(env.unwrapped)
        small = wrappers.Downsample(whole)
        frame = whole.observation(None)
        tiles = small.observation(frame)
        return [
            ("Frame", frame),
            ("Downsample", tiles),
            ("Grayscale", wrappers.Grayscale(small).observation(tiles)),
        ]
    with contextlib.suppress(gym.error.DependencyNotInstalled):
        if env.render_mode:
            return [("Frame", np.asarray(env.render()))]
    return []


def _stages(tap: _Tap, key: Key, he_key: HEKey) -> list[tuple[str, Array]]:
    name = "DirectionEncode" if is_empty_room(tap) else "Observation"
    shown = [*_frame(tap), (name, np.array(tap.last))]
    *preprocessing, _ = Recipe("ecb", key, "bytes", keep_shape=True).stages(tap)
    env: Any = tap
    for stage in preprocessing:
        env = apply(env, [stage], wrappers)
        shown.append((stage[0], env.observation(shown[-1][1])))
    padded = shown[-1][1]
    for cipher in SYMMETRIC.values():
        wrapper = getattr(wrappers, cipher)(env, key, keep_shape=True)
        shown.append((_CAPTIONS.get(cipher, cipher), wrapper.observation(padded)))
    return [*shown, ("Homomorphic\nlast KiB", he_key.encrypt(padded)[-_SHOWN_BYTES:])]


def _panel(values: Array) -> Array:
    """Any array as a square RGB tile."""
    if values.dtype != np.uint8:
        finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        values = np.rint(255 * (finite - finite.min()) / (np.ptp(finite) or 1)).astype(np.uint8)
    if values.ndim != 2 and values.shape[2:] != (3,):
        side = math.ceil(math.sqrt(values.size))
        values = np.pad(values.ravel(), (0, -values.size % side), constant_values=255).reshape(-1, side)
    rgb = values if values.ndim == 3 else np.dstack([values] * 3)
    zoom = _SIDE / max(rgb.shape[:2])
    size = max(1, round(rgb.shape[1] * zoom)), max(1, round(rgb.shape[0] * zoom))
    out = np.full((_SIDE, _SIDE, 3), 255, np.uint8)
    method = cv2.INTER_NEAREST if zoom >= 1 else cv2.INTER_AREA
    out[: size[1], : size[0]] = cv2.resize(rgb, size, interpolation=method)
    cv2.rectangle(out, (0, 0), (size[0] - 1, size[1] - 1), (160, 160, 160))
    return out


def _write(canvas: Array, text: str, x: int, y: int) -> None:
    for number, line in enumerate(text.split("\n")):
        cv2.putText(
            canvas, line, (x, y + 16 * number), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 0, 0), 1, cv2.LINE_AA
        )


def draw_stages(env_id: str, seed: int = 0) -> bytes:
    """A PNG with a column per stage, for a state, the same state again, and the next one."""
    with make_raw(env_id) as probe:
        options: dict[str, Any] = (
            {"render_mode": "rgb_array"} if "rgb_array" in probe.metadata["render_modes"] else {}
        )
    key, he_key = Key.generate(), HEKey.generate()
    with _Tap(Recipe("ecb", key).front(make_raw(env_id, **options))) as tap:
        start = np.array(tap.reset(seed=seed)[0])
        rows = [_stages(tap, key, he_key), _stages(tap, key, he_key)]
        tap.action_space.seed(seed)
        for _ in range(_TRIES):
            observation, _, terminated, truncated, _ = tap.step(tap.action_space.sample())
            if terminated or truncated or not np.array_equal(observation, start):
                break
        rows.append(_stages(tap, key, he_key))
    pitch = _SIDE + _GAP
    canvas = np.full((_HEADER + len(rows) * pitch, _MARGIN + len(rows[0]) * pitch, 3), 255, np.uint8)
    for column, (caption, _) in enumerate(rows[0]):
        _write(canvas, caption, _MARGIN + column * pitch, 18)
    for number, row in enumerate(rows):
        top = _HEADER + number * pitch
        _write(canvas, _ROWS[number], 6, top + _SIDE // 2)
        for column, (_, values) in enumerate(row):
            canvas[top : top + _SIDE, _MARGIN + column * pitch :][:, :_SIDE] = _panel(values)
    return cv2.imencode(".png", cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR))[1].tobytes()
