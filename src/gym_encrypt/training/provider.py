"""The provider's side of one conversation. It holds policies and a public key, and never a secret one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gymnasium.spaces import Space

from gym_encrypt.errors import ProtocolError
from gym_encrypt.he import EncryptedPolicy, HEPublicKey, PolynomialPolicy, message
from gym_encrypt.he.backends import BackendName
from gym_encrypt.protocol.messages import MAX_MESSAGE_BYTES, Observations, PublicKey, Scores, Task
from gym_encrypt.protocol.values import space_from_bytes, space_to_bytes
from gym_encrypt.training.actions import count_scores, same_actions

MAX_BATCH = 1024


def actions_of(task: Task) -> Space[Any] | None:
    """The action space in ``task``. A checkpoint of version 1 has none."""
    if not task.actions:
        return None
    space = space_from_bytes(task.actions)
    if count_scores(space) != task.scores:
        raise ProtocolError(f"The action space does not take {task.scores} scores.")
    return space


def check_task(task: Task, policy: PolynomialPolicy, subject: str = "The policy") -> None:
    """Refuse an owner whose features or actions are not those of ``policy``."""
    if task.feature_map and not policy.features:
        raise ProtocolError(f"{subject} takes the observation as it is. Leave the feature map out.")
    if task.feature_map != policy.features:
        raise ProtocolError(f"{subject} takes standardised features. Pass the feature map of that training.")
    if (task.features, task.scores) != (policy.layers[0], policy.layers[-1]):
        raise ProtocolError(
            f"{subject} is for {policy.layers[0]} features and {policy.layers[-1]} scores, but the env has "
            f"{task.features} and {task.scores}. Use the env that it was made for."
        )
    if policy.action_space is not None:
        # Both spaces go through bytes, which drops what does not matter, such as a Discrete's dtype.
        recorded = space_from_bytes(space_to_bytes(policy.action_space))
        offered = space_from_bytes(task.actions)
        if not same_actions(recorded, offered):
            raise ProtocolError(
                f"{subject} is for the action space {recorded}, but the env has {offered}. Use the env that "
                "it was made for, or map the actions with gymnasium.wrappers.RescaleAction."
            )


def most_rows(key: HEPublicKey) -> int:
    """The largest batch under ``key`` for which both messages of a step stay within the protocol's limit."""
    rows = MAX_BATCH
    while rows > 1 and key.settings.step_bytes(rows) >= MAX_MESSAGE_BYTES:
        rows //= 2
    return rows


class Provider:
    """Answers one owner's encrypted observations."""

    def __init__(self, offered: PublicKey, layers: tuple[int, ...], backend: BackendName) -> None:
        self._key = HEPublicKey.from_bytes(offered.key, backend)
        if self._key.settings.layers != layers:
            raise ProtocolError(f"The key is for layers={self._key.settings.layers}, not for {layers}.")
        self._key.engine  # noqa: B018 - loads the keys now, so that damaged ones are refused now
        self._most_rows = most_rows(self._key)

    def use(self, policies: Sequence[PolynomialPolicy], episodes: int = 1) -> None:
        """Answer with one policy for all rows, or with each of several for ``episodes`` rows in turn."""
        self._policies = policies
        self._episodes = episodes
        self._members = [0]
        self._agent = EncryptedPolicy(policies[0], self._key)

    def answer(self, asked: Observations) -> Scores:
        """The encrypted scores."""
        count = message.read(asked.ciphertext)[0].layout.vectors
        if count > self._most_rows:
            raise ProtocolError(f"A batch may have {self._most_rows} observations, not {count}. Split it.")
        if len(self._policies) > 1:
            self._choose(asked.first, count)
        return Scores(self._agent(asked.ciphertext).tobytes())

    def _choose(self, first: int, count: int) -> None:
        """Encode the policies of the round's rows from ``first`` on, unless the last batch had the same."""
        in_pairs = count == 1 or first % 2 == count % 2 == 0
        if not in_pairs or not first < first + count <= len(self._policies) * self._episodes:
            raise ProtocolError(f"{count} rows from row {first} are not whole pairs of this round.")
        members = [row // self._episodes for row in range(first, first + count, 2)]
        if members != self._members:
            self._members = members
            self._agent = EncryptedPolicy([self._policies[member] for member in members], self._key, 2)
