"""The owner's side of acting."""

from __future__ import annotations

import threading
from typing import Any, Self

import numpy as np

from gym_encrypt.he import EncryptedPolicy, HEKey, PolynomialPolicy
from gym_encrypt.he.backends import BackendName
from gym_encrypt.he.parameters import DEFAULT_BOUND
from gym_encrypt.he.policy import Floats
from gym_encrypt.protocol.messages import Task
from gym_encrypt.protocol.values import space_to_bytes
from gym_encrypt.training.actions import count_scores, to_actions
from gym_encrypt.training.features import FeatureMap
from gym_encrypt.training.provider import check_task, most_rows
from gym_encrypt.training.rows import Rows
from gym_encrypt.training.units import SCALED_BOUND, Units


class Actor:
    """Turns observations into actions through scores that a subclass gets. Threads may share it."""

    _most_rows: int

    def __init__(self, env: Any, features: FeatureMap | None, bound: float) -> None:
        self.observation_space = getattr(env, "single_observation_space", env.observation_space)
        self.action_space = getattr(env, "single_action_space", env.action_space)
        self._rows = Rows(self.observation_space)
        size = self._rows.size
        if features and len(features.mean) != size:
            raise ValueError(
                f"The feature map has {len(features.mean)} features, and the env {size}. Use the env that "
                "the policy was trained on, which he.feature_env makes."
            )
        self._features = features
        self._bound = features.bound if features else bound
        self._task = Task(
            size,
            count_scores(self.action_space),
            features.kind if features else None,
            actions=space_to_bytes(self.action_space),
        )
        self._lock = threading.RLock()

    def _score(self, features: Floats) -> Floats:
        raise NotImplementedError

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Act, with the signature of Stable-Baselines3.

        Args:
            observation: One observation, or a batch as a vector env gives it.
            state: Returned as it is, as the policy has no memory.
            episode_start: Not used.
            deterministic: Not used, as the policy always is.
            action_masks: For each observation, which options are allowed. They stay with the owner.

        Returns:
            The action or the actions, and ``state``.
        """
        rows, single = self._rows.read(observation)
        actions = to_actions(self.scores(rows), self.action_space, action_masks=action_masks)
        return actions[0] if single else actions, state

    def scores(self, rows: Floats) -> Floats:
        """The scores of flattened observations, one in each row. Never show them to the provider."""
        if self._features:
            rows = self._features(rows)
        starts = range(0, len(rows), self._most_rows)
        with self._lock:
            return np.concatenate([self._score(rows[first : first + self._most_rows]) for first in starts])

    def close(self) -> None:
        """Release what the actor holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class LocalPolicy(Actor):
    """Encrypted acting with both sides in this process, to try a policy before it is served.

    Args:
        policy: The provider's policy.
        env: The unencrypted env, single or vector, for its spaces.
        features: The feature map, if private training made the policy.
        bound: The key's bound, if there is no feature map and the policy has no scaling of its own.
        backend: The binding of SEAL.
    """

    def __init__(
        self,
        policy: PolynomialPolicy,
        env: Any,
        features: FeatureMap | None = None,
        bound: float = DEFAULT_BOUND,
        backend: BackendName | None = None,
    ) -> None:
        super().__init__(env, features, bound)
        check_task(self._task, policy)
        self._units = Units.of(policy)
        bound = SCALED_BOUND if self._units.input_scale.size else self._bound
        self._key = HEKey.generate(layers=policy.layers, bound=bound, backend=backend)
        self._agent = EncryptedPolicy(self._units.convert(policy), self._key.public())
        self._most_rows = most_rows(self._key.public())

    def _score(self, features: Floats) -> Floats:
        ciphertext = self._key.encrypt_batch(self._units.scale_features(features))
        return self._units.restore_scores(self._key.decrypt(self._agent(ciphertext)))
