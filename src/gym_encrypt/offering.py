"""The dialogue of the published setting: an owner offers an encrypted env, and the provider steps it."""

import contextlib
import queue
from typing import Any

import gymnasium as gym
import numpy as np

from gym_encrypt.acting.episodes import draw_seeds
from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.protocol import (
    HEARTBEAT_SECONDS,
    Finished,
    Finite,
    Link,
    Message,
    Refusal,
    Service,
    Turns,
    Waiting,
    receive,
    values,
)
from gym_encrypt.transforms import Cipher, conform
from gym_encrypt.wrappers.base import Env, Info, Step
from gym_encrypt.wrappers.undo import chain_of


class Spaces(Message, frozen=True):
    """An offered env's spaces."""

    observation: bytes
    action: bytes


class Reset(Message, frozen=True):
    """Start an episode. It has no seed and no options."""


class Act(Message, frozen=True):
    """The bytes of an action, in its space's dtype."""

    action: bytes


class Outcome(Message, frozen=True):
    """What ``reset`` or ``step`` returned. ``info`` points into ``arrays``."""

    reward: Finite
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    observation: bytes
    arrays: bytes


def _dtype_of(space: gym.Space[Any]) -> np.dtype[Any]:
    return np.dtype(np.int64 if isinstance(space, gym.spaces.Discrete) else space.dtype)


def _to_bytes(value: Any, space: gym.Space[Any], what: str) -> bytes:
    array = conform(value, space.shape or (), _dtype_of(space), what)
    if array.shape != space.shape:
        raise ValueError(f"{what} must have shape {space.shape}, not {array.shape}.")
    return array.tobytes()


def _from_bytes(data: bytes, space: gym.Space[Any]) -> Any:
    return values.read_array(data, _dtype_of(space), space.shape or ())[()]


def _read_action(data: bytes, space: gym.Space[Any]) -> Any:
    action = _from_bytes(data, space)
    # Agents commonly overshoot a Box, and envs clip.
    valid = np.isfinite(action).all() if isinstance(space, gym.spaces.Box) else action in space
    if not valid:
        raise ProtocolError(f"The action {action} is not in {space}.")
    return action


class RemoteEnv(gym.Env[Any, Any]):
    """An owner's env, as the provider has it: ``reset``, ``step`` and the spaces.

    The owner seeds each episode. A seed given to ``reset`` stays here, and options are refused.
    """

    def __init__(self, spaces: Spaces) -> None:
        self.observation_space = values.space_from_bytes(spaces.observation)
        self.action_space = values.space_from_bytes(spaces.action)
        self._orders: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Step | BaseException] = queue.SimpleQueue()
        self._running = False
        self.connected = True

    def relay(self) -> Turns[None]:
        """Pass each order to the owner, and each result to the thread that waits for it."""
        ending: BaseException = ConnectionError("The env's owner has left, or does not answer.")
        try:
            while True:
                try:
                    order = self._orders.get(timeout=HEARTBEAT_SECONDS)
                except queue.Empty:
                    order = Waiting()
                yield order
                if isinstance(order, Finished):
                    return
                if not isinstance(order, Waiting):
                    self._results.put(self._read((yield from receive(Outcome))))
        except ValueError as error:
            ending = error
            raise
        finally:
            self.connected = False
            self._results.put(ending)

    def _read(self, outcome: Outcome) -> Step:
        observation = _from_bytes(outcome.observation, self.observation_space)
        info = values.Reader(outcome.arrays).load(outcome.info)
        if not isinstance(info, dict):
            raise FormatError("The info of an Outcome message is not a dictionary.")
        return observation, outcome.reward, outcome.terminated, outcome.truncated, info

    def _exchange(self, order: Message) -> Step:
        if not self.connected:
            raise ConnectionError("This env is closed, or its owner has left.")
        self._orders.put(order)
        result = self._results.get()
        if isinstance(result, BaseException):
            raise result
        return result

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Ask the owner for a new episode."""
        if options:
            raise ValueError("Reset options would let the provider choose the state. Leave them out.")
        super().reset(seed=seed)
        observation, *_, info = self._exchange(Reset())
        self._running = True
        return observation, info

    def step(self, action: Any) -> Step:
        """Send an action."""
        if not self._running:
            raise gym.error.ResetNeeded("There is no episode going on. Call reset first.")
        data = _to_bytes(action, self.action_space, "An action")
        _read_action(data, self.action_space)
        observation, reward, terminated, truncated, info = self._exchange(Act(data))
        self._running = not (terminated or truncated)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Tell the owner that the provider has finished."""
        with contextlib.suppress(ConnectionError):
            self._exchange(Finished())


class Offers(Service):
    """The provider's side: it hands each offered env to whoever accepts it."""

    name = "env"
    entry = "offer_env"

    def __init__(self) -> None:
        self._envs: queue.SimpleQueue[RemoteEnv] = queue.SimpleQueue()

    def converse(self) -> Turns[None]:
        """Take one owner's env, and relay for it."""
        env = RemoteEnv((yield from receive(Spaces)))
        self._envs.put(env)
        yield from env.relay()

    def accept(self, timeout: float | None) -> RemoteEnv:
        """Wait for the next env whose owner is still there."""
        with contextlib.suppress(queue.Empty):
            while True:
                env = self._envs.get(timeout=timeout)
                if env.connected:
                    return env
        raise TimeoutError(f"No owner offered an env within {timeout} seconds.")


class Offer:
    """The owner's side: it checks the env before any connection is made, and then obeys the provider."""

    def __init__(self, env: Env, allow_plaintext: bool, seed: int | None) -> None:
        if not allow_plaintext and not any(isinstance(transform, Cipher) for transform in chain_of(env)):
            raise ValueError(
                "This env has no cipher, so the provider would read its observations. Wrap it in one, or "
                "pass allow_plaintext=True (--allow-plaintext) if that is what you want."
            )
        self._env = env
        self._seed = seed
        self._spaces = Spaces(*map(values.space_to_bytes, (env.observation_space, env.action_space)))

    def make(self, link: Link) -> int:
        """Let the provider step the env until it has finished; return the number of steps."""
        link.expect_service(Offers.name)
        link.send(self._spaces)
        try:
            return self._obey(link)
        except Exception:
            # The error's own text may hold state.
            with contextlib.suppress(ConnectionError):
                link.send(Refusal("The owner's env failed, or a message was not valid."))
            raise

    def _obey(self, link: Link) -> int:
        env = self._env
        steps = 0
        episodes = 0
        running = False
        while True:
            order = link.receive(Reset, Finished, Act) if running else link.receive(Reset, Finished)
            if isinstance(order, Finished):
                return steps
            if isinstance(order, Act):
                steps += 1
                result = env.step(_read_action(order.action, env.action_space))
            else:
                episodes += 1
                observation, info = env.reset(seed=draw_seeds(1, self._seed, f"offer/{episodes}")[0])
                result = observation, 0.0, False, False, info
            observation, reward, terminated, truncated, info = result
            running = not (terminated or truncated)
            arrays = bytearray()
            described = values.dump(info, arrays)
            data = _to_bytes(observation, env.observation_space, "An observation")
            link.send(
                Outcome(float(reward), bool(terminated), bool(truncated), described, data, bytes(arrays))
            )
