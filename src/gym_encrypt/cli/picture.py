"""One picture of every stage of an env's pipeline."""

import math
from typing import Any

import numpy as np

from gym_encrypt import wrappers
from gym_encrypt.benchmark.masks import obey_masks
from gym_encrypt.cli.frames import frame_of, make_drawable
from gym_encrypt.extras import MissingExtraError, opencv
from gym_encrypt.pipelines.published import is_empty_room
from gym_encrypt.pipelines.recipe import SYMMETRIC, Recipe, new_key, observer_of
from gym_encrypt.pipelines.tiles import TileImage
from gym_encrypt.transforms import Array
from gym_encrypt.wrappers.base import Env

_SIDE, _GAP, _MARGIN, _HEADER = 120, 10, 86, 44
_ROWS = ("start", "start again", "next state")
_CAPTIONS = {"DeterministicShuffle": "Shuffle\nnot secure", "AESECB": "AESECB\nnot secure"}
_SHOWN_BYTES = 1024
_TRIES = 50

# The arrays of one state, by caption.
Row = dict[str, Array]


def _room_frames(env: Env) -> Row:
    """The stages that the tile lookup stands for in an empty room."""
    whole = wrappers.FullFrame(env.unwrapped)
    small = wrappers.Downsample(whole)
    frame = whole.observation(None)
    tiles = small.observation(frame)
    return {"Frame": frame, "Downsample": tiles, "Grayscale": wrappers.Grayscale(small).observation(tiles)}


def _before_preprocessing(env: Env, values: Array, drawable: bool) -> Row:
    if is_empty_room(env) and type(observer_of(env)) is TileImage:
        return {**_room_frames(env), "DirectionEncode": values}
    frame = frame_of(env) if drawable else None
    if frame is None:
        return {"Observation": values}
    return {"Frame": frame, "Observation": values}


def _row(env: Any, recipe: Recipe, he_key: Any, observation: Any, drawable: bool) -> Row:
    """What each stage makes of the env's present state, which gave ``observation``."""
    values = np.array(observation)
    row = _before_preprocessing(env, values, drawable)
    *preprocessing, (_, cipher_arguments) = recipe.stages(env)
    for name, arguments in preprocessing:
        env = getattr(wrappers, name)(env, **arguments)
        values = env.observation(values)
        row[name] = values
    for name in SYMMETRIC.values():
        cipher = getattr(wrappers, name)(env, **cipher_arguments)
        row[_CAPTIONS.get(name, name)] = cipher.observation(values)
    if he_key:
        row["Homomorphic\nlast KiB"] = he_key.encrypt(values)[-_SHOWN_BYTES:]
    return row


def _play(raw: Env, drawable: bool, seed: int) -> list[Row]:
    """A row for the first state, for the same state again, and for the next one that differs."""
    recipe = Recipe("ecb", new_key("ecb"), "bytes", keep_shape=True)
    try:
        he_key = new_key("he")
    except MissingExtraError:
        he_key = None
    env = recipe.prepare(obey_masks(raw, seed))
    start = np.array(env.reset(seed=seed)[0])
    rows = [_row(env, recipe, he_key, start, drawable) for _ in range(2)]
    env.action_space.seed(seed)
    for _ in range(_TRIES):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated or not np.array_equal(observation, start):
            break
    return [*rows, _row(env, recipe, he_key, observation, drawable)]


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
    cv2 = opencv()
    method = cv2.INTER_NEAREST if zoom >= 1 else cv2.INTER_AREA
    out[: size[1], : size[0]] = cv2.resize(rgb, size, interpolation=method)
    cv2.rectangle(out, (0, 0), (size[0] - 1, size[1] - 1), (160, 160, 160))
    return out


def _write(canvas: Array, text: str, x: int, y: int) -> None:
    cv2 = opencv()
    for number, line in enumerate(text.split("\n")):
        cv2.putText(
            canvas, line, (x, y + 16 * number), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 0, 0), 1, cv2.LINE_AA
        )


def draw_stages(env_id: str, seed: int = 0, env_kwargs: dict[str, Any] | None = None) -> bytes:
    """A PNG with a column per stage, for a state, the same state again, and the next one."""
    raw, drawable = make_drawable(env_id, env_kwargs or {})
    with raw:
        rows = _play(raw, drawable, seed)
    # An env may draw some states and not others.
    captions = [caption for caption in rows[0] if all(caption in row for row in rows)]
    pitch = _SIDE + _GAP
    canvas = np.full((_HEADER + len(rows) * pitch, _MARGIN + len(captions) * pitch, 3), 255, np.uint8)
    for column, caption in enumerate(captions):
        _write(canvas, caption, _MARGIN + column * pitch, 18)
    for number, row in enumerate(rows):
        top = _HEADER + number * pitch
        _write(canvas, _ROWS[number], 6, top + _SIDE // 2)
        for column, caption in enumerate(captions):
            left = _MARGIN + column * pitch
            canvas[top : top + _SIDE, left : left + _SIDE] = _panel(row[caption])
    cv2 = opencv()
    _, encoded = cv2.imencode(".png", cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR))
    return bytes(encoded)
