"""The published setting over the network: an owner offers an encrypted env, and the provider steps it."""

from __future__ import annotations

import asyncio
import contextlib
import queue
from typing import Any

import gymnasium as gym
import numpy as np
from websockets.exceptions import ConnectionClosed

from gym_encrypt.errors import FormatError, ProtocolError
from gym_encrypt.protocol import messages, values
from gym_encrypt.protocol.messages import Act, Message, Outcome, Reset, encode, expect
from gym_encrypt.remote.link import TIMEOUT, SocketLink
from gym_encrypt.remote.security import Security
from gym_encrypt.remote.server import HEARTBEAT_SECONDS, Peer, Server
from gym_encrypt.training.owner import draw_seeds, expect_service
from gym_encrypt.transforms import Cipher
from gym_encrypt.transforms.base import conform
from gym_encrypt.wrappers.base import Env, Info, Step
from gym_encrypt.wrappers.undo import chain_of


def _layout(space: gym.Space[Any]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype and shape in which a value of ``space`` travels."""
    discrete = isinstance(space, gym.spaces.Discrete)
    return np.dtype(np.int64 if discrete else space.dtype), space.shape or ()


def _to_bytes(value: Any, space: gym.Space[Any], what: str) -> bytes:
    dtype, shape = _layout(space)
    array = conform(value, shape, dtype, what)
    if array.shape != shape:
        raise ValueError(f"{what} must have shape {shape}, not {array.shape}.")
    return array.tobytes()


def _check_action(action: Any, space: gym.Space[Any]) -> None:
    # Agents commonly overshoot a Box, and envs clip.
    if not (np.isfinite(action).all() if isinstance(space, gym.spaces.Box) else action in space):
        raise ProtocolError(f"The action {action} is not in {space}.")


class RemoteEnv(gym.Env[Any, Any]):
    """An owner's env, as the provider has it: ``reset``, ``step`` and the spaces.

    The owner seeds each episode. A seed given to ``reset`` stays here, and options are refused.
    """

    def __init__(self, server: Server, peer: Peer, spaces: messages.Spaces) -> None:
        self.observation_space = values.space_from_bytes(spaces.observation)
        self.action_space = values.space_from_bytes(spaces.action)
        self._server, self._peer, self._running = server, peer, False
        self.released: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def _exchange(self, message: Message) -> Step:
        if self.released.done():
            raise ConnectionError("This env is closed, or its owner has left.")
        try:
            await self._peer.send(message)
            got = await self._peer.receive(Outcome)
            observation = values.read_array(got.observation, *_layout(self.observation_space))[()]
            info = values.Reader(got.arrays).load(got.info)
            if not isinstance(info, dict):
                raise FormatError("The info of an Outcome message is not a dictionary.")
        except Exception as error:
            if not self.released.done():
                self.released.set_exception(error)
            if isinstance(error, ConnectionClosed | TimeoutError):
                raise ConnectionError("The env's owner has left, or does not answer.") from None
            raise
        return observation, float(got.reward), got.terminated, got.truncated, info

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Ask the owner for a new episode."""
        if options:
            raise ValueError("Reset options would let the provider choose the state. Leave them out.")
        super().reset(seed=seed)
        observation, *_, info = self._server.run(self._exchange(Reset()))
        self._running = True
        return observation, info

    def step(self, action: Any) -> Step:
        """Send an action."""
        if not self._running:
            raise gym.error.ResetNeeded("There is no episode going on. Call reset first.")
        data = _to_bytes(action, self.action_space, "An action")
        _check_action(values.read_array(data, *_layout(self.action_space))[()], self.action_space)
        result = self._server.run(self._exchange(Act(data)))
        self._running = not (result[2] or result[3])
        return result

    async def _release(self) -> None:
        if not self.released.done():
            self.released.set_result(None)
        await self._peer.connection.wait_closed()

    def close(self) -> None:
        """Tell the owner that the provider has finished."""
        with contextlib.suppress(ConnectionError):
            self._server.run(self._release())


class EnvServer(Server):
    """Takes the envs that owners offer. Arguments as for ``Server``."""

    service = "env"

    def __init__(self, **options: Any) -> None:
        self._offers: queue.SimpleQueue[RemoteEnv] = queue.SimpleQueue()
        super().__init__(**options)

    def accept(self, timeout: float | None = 600) -> RemoteEnv:
        """Wait for the next owner's env."""
        try:
            while (env := self._offers.get(timeout=timeout)).released.done():
                pass
        except queue.Empty:
            raise TimeoutError(f"No owner offered an env at {self.url} within {timeout} seconds.") from None
        return env

    async def _converse(self, peer: Peer) -> None:
        env = RemoteEnv(self, peer, await peer.receive(messages.Spaces))
        self._offers.put(env)
        try:
            while not (await asyncio.wait([env.released], timeout=HEARTBEAT_SECONDS))[0]:
                await peer.send(messages.Ready())
            env.released.result()
        finally:
            env.released.cancel()


def offer_env(
    url: str,
    env: Env,
    *,
    allow_plaintext: bool = False,
    seed: int | None = None,
    security: Security | None = None,
    timeout: float = TIMEOUT,
) -> int:
    """Let a provider step ``env`` until it has finished; return the number of steps.

    The provider gets what ``reset`` and ``step`` return, rewards included, and nothing else.

    Args:
        url: The provider's ``EnvServer``.
        env: An env wrapped in a cipher.
        allow_plaintext: Offer an env that has no cipher.
        seed: Makes the reset seeds repeatable. A provider that guesses it can rebuild every state.
        security: The token, and the authority to trust.
        timeout: Seconds to wait for any one message.
    """
    if not allow_plaintext and not any(isinstance(transform, Cipher) for transform in chain_of(env)):
        raise ValueError(
            "This env has no cipher, so the provider would read its observations. Wrap it in one, or pass "
            "allow_plaintext=True (--allow-plaintext) if that is what you want."
        )
    spaces = messages.Spaces(*map(values.space_to_bytes, (env.observation_space, env.action_space)))
    with SocketLink(url, security, timeout) as link:
        expect_service(link, "env")
        link.send(encode(spaces))
        try:
            return _obey(link, env, seed)
        except Exception:
            # The error's own text may hold state.
            link.send(encode(messages.Refusal("The owner's env failed, or a message was not valid.")))
            raise


def _obey(link: SocketLink, env: Env, seed: int | None) -> int:
    steps = episodes = 0
    running = False
    while True:
        order = expect(link.receive(), Reset, messages.Ready, messages.Finished, *([Act] if running else []))
        if isinstance(order, messages.Finished):
            return steps
        if isinstance(order, Reset):
            episodes += 1
            observation, info = env.reset(seed=draw_seeds(1, seed, f"offer/{episodes}")[0])
            result: Step = observation, 0.0, False, False, info
        elif isinstance(order, Act):
            steps += 1
            action = values.read_array(order.action, *_layout(env.action_space))[()]
            _check_action(action, env.action_space)
            result = env.step(action)
        else:
            continue
        observation, reward, terminated, truncated, info = result
        running, blob = not (terminated or truncated), bytearray()
        fields = float(reward), bool(terminated), bool(truncated), values.dump(info, blob)
        data = _to_bytes(observation, env.observation_space, "An observation")
        link.send(encode(Outcome(*fields, data, bytes(blob))))
