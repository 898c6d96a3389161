"""The cases for an env: each stage, each cipher, and whole steps."""

import functools
import itertools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

from gym_encrypt import wrappers
from gym_encrypt.benchmark.masks import obey_masks
from gym_encrypt.benchmark.results import Case
from gym_encrypt.benchmark.rivals import stock_wrappers
from gym_encrypt.benchmark.stock import (
    Constant,
    encrypt_each_byte,
    stock_homomorphic,
    stock_room,
    stock_tiles,
)
from gym_encrypt.benchmark.timing import Job
from gym_encrypt.keys import Key
from gym_encrypt.pipelines import make, make_raw
from gym_encrypt.pipelines.published import has_own_observations, is_empty_room
from gym_encrypt.pipelines.recipe import CIPHERS, CipherName, new_key, with_actions
from gym_encrypt.transforms import Cipher, Transform
from gym_encrypt.wrappers.base import Env, TransformWrapper, name_of
from gym_encrypt.wrappers.undo import layers_of

ROOMS = tuple(f"MiniGrid-Empty-{size}x{size}-v0" for size in (5, 6, 8, 16))

_ACTIONS = 1000


def stepping(env: Env, seed: int) -> Job:
    """A job that takes one random action, and resets the env when its episode ends."""
    env.action_space.seed(seed)
    actions = itertools.cycle([env.action_space.sample() for _ in range(_ACTIONS)])
    env.reset(seed=seed)

    def job() -> None:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if terminated or truncated:
            env.reset()

    return job


def stage_case(group: str, transform: Transform, value: Any = None) -> Case:
    """One transform in a wrapper, over an env that costs nothing, beside the stock wrappers."""
    source = Constant(transform.source, value)

    def job(env: Any) -> Job:
        # A cipher is timed per observation. Not every stock wrapper of the others has a method for that.
        if isinstance(transform, Cipher):
            return functools.partial(env.observation, source.value)
        return functools.partial(env.step, 0)

    rivals = {name: job(wrap(source)) for name, wrap in stock_wrappers(transform).items()}
    return Case(group, transform.name, job(TransformWrapper(source, transform)), rivals)


def _layers_above(env: Env, raw: Env) -> list[Any]:
    """The wrappers that ``env`` has around ``raw``, innermost first."""
    layers = layers_of(env)
    return layers[: layers.index(raw)][::-1]


def _is_stage(layer: Env) -> bool:
    return isinstance(layer, TransformWrapper) and isinstance(layer.env.observation_space, gym.spaces.Box)


def _stages(env: Env, raw: Env, seed: int) -> Iterator[tuple[Transform, Any]]:
    """This library's transforms of Boxes around ``raw``, innermost first, each with a real input."""
    for layer in _layers_above(env, raw):
        if _is_stage(layer):
            yield layer.transform, layer.env.reset(seed=seed)[0]


def _stock_stack(env: Env, raw: Env) -> Env:
    """``env`` with each of our wrappers around ``raw`` replaced by a stock one, where there is one."""
    stack = raw
    for layer in _layers_above(env, raw):
        others = list(stock_wrappers(layer.transform).values()) if _is_stage(layer) else []
        if others:
            stack = others[0](stack)
        else:
            layer.env = stack
            stack = layer
    return stack


def _stage_cases(group: str, envs: list[Env], raw: Env, seed: int) -> Iterator[Case]:
    """A case for each kind of stage that ``envs`` have."""
    timed = set()
    for env in envs:
        for transform, value in _stages(env, raw, seed):
            if transform.name in timed:
                continue
            timed.add(transform.name)
            case = stage_case(group, transform, value)
            if is_empty_room(raw) and transform.name == "HomomorphicEncrypt" and find_spec("Pyfhel"):
                case.rivals["Pyfhel, per byte"] = functools.partial(encrypt_each_byte(), value)
            yield case


def _is_plain_room(env: Env) -> bool:
    return is_empty_room(env) and has_own_observations(env)


def _stock_pipeline(raw: Env, cipher: CipherName) -> Env | None:
    """What ``make`` builds around ``raw``, from stock parts, if they are installed."""
    if not _is_plain_room(raw):
        return _stock_stack(make(raw, cipher=cipher, key=new_key(cipher)), raw)
    if cipher != "he":
        return stock_room(raw, cipher, Key.generate())
    if find_spec("seal"):
        return stock_homomorphic(stock_tiles(raw))
    return None


def id_cases(env_id: str, seed: int, env_kwargs: dict[str, Any]) -> Iterator[Case]:
    """The pipelines of ``make`` under every cipher, beside stock parts and the bare env."""
    has_seal = find_spec("seal") or find_spec("Pyfhel")
    ciphers = [cipher for cipher in CIPHERS if cipher != "he" or has_seal]
    # All contenders take turns on one env, as a copy may be large or may not exist.
    with obey_masks(make_raw(env_id, **env_kwargs), seed) as raw:
        envs = {cipher: make(raw, cipher=cipher, key=new_key(cipher)) for cipher in ciphers}
        stacks = list(envs.values())
        if _is_plain_room(raw):
            stacks.insert(0, wrappers.Grayscale(wrappers.Downsample(wrappers.FullFrame(raw))))
        yield from _stage_cases(env_id, stacks, raw, seed)
        for cipher, env in envs.items():
            rivals = {"stock parts": _stock_pipeline(raw, cipher), "the bare env": with_actions(raw)}
            jobs = {name: stepping(rival, seed) for name, rival in rivals.items() if rival is not None}
            yield Case(env_id, f"Step, {cipher}", stepping(env, seed), jobs)


def env_cases(env: Env, seed: int) -> Iterator[Case]:
    """A user's own stack: our stages beside the stock ones, then a step through each depth of wrappers."""
    group = name_of(env)
    for transform, value in _stages(env, env.unwrapped, seed):
        yield stage_case(group, transform, value)
    for layer in reversed(layers_of(env)):
        work = "Step" if layer is env else f"Step up to {type(layer).__name__}"
        yield Case(group, work, stepping(obey_masks(layer, seed), seed), {})
