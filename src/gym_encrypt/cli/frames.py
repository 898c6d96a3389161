"""An env's rendered frames, for envs that may have none or may crash in drawing one."""

import functools
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from gym_encrypt.pipelines.sources import EnvSource, find, make_raw
from gym_encrypt.transforms import Array
from gym_encrypt.wrappers.base import Env

_TRIAL_SECONDS = 120
# The search path comes first, as the env's module may be found only through it.
_TRIAL = """
import pickle, sys
sys.path[:] = sys.argv[1:]
from gym_encrypt.cli.frames import draw_once
draw_once(pickle.load(sys.stdin.buffer))
"""


def frame_of(env: Env) -> Array | None:
    """The env's frame, or None if it gives no picture."""
    try:
        frame = np.asarray(env.render())
    except Exception:
        # Each renderer has errors of its own for a missing package, display or driver.
        return None
    if frame.ndim not in (2, 3) or frame.dtype.kind not in "iuf" or not frame.size:
        return None
    return frame


def draw_once(make_env: Callable[[], Env]) -> None:
    """Make the env and draw a frame, or exit with an error."""
    with make_env() as env:
        env.reset()
        if env.render_mode != "rgb_array" or frame_of(env) is None:
            sys.exit(1)


def _can_draw(source: EnvSource, kwargs: dict[str, Any]) -> bool:
    """Try it in a process of its own, as a renderer that lacks OpenGL may abort its process."""
    command = [sys.executable, "-c", _TRIAL, *sys.path]
    make_env = CloudpickleWrapper(functools.partial(make_raw, source, **kwargs))
    try:
        request = pickle.dumps(make_env)
        trial = subprocess.run(command, input=request, capture_output=True, timeout=_TRIAL_SECONDS)
    except (subprocess.TimeoutExpired, pickle.PicklingError, TypeError):
        return False
    return trial.returncode == 0


def make_drawable(env_id: str, kwargs: dict[str, Any]) -> tuple[Env, bool]:
    """The env, rendering frames if it can, and whether it can."""
    source = find(env_id)
    env = make_raw(source, **kwargs)
    if env.render_mode == "rgb_array":
        return env, _can_draw(source, kwargs)
    if "render_mode" in kwargs or "rgb_array" not in env.metadata.get("render_modes", ()):
        return env, False
    drawing = {**kwargs, "render_mode": "rgb_array"}
    if not _can_draw(source, drawing):
        return env, False
    env.close()
    return make_raw(source, **drawing), True
