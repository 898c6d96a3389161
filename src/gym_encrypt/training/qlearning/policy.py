"""What Q-learning gives: a linear head on fixed random features. All of it stays with the owner."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from gym_encrypt import container
from gym_encrypt.acting.actions import to_actions
from gym_encrypt.acting.features import FeatureMap
from gym_encrypt.acting.rows import Rows
from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError
from gym_encrypt.protocol import space_from_bytes, space_to_bytes
from gym_encrypt.transforms import Floats

_VERSION = 2
_MOST_INPUTS_OF_A_UNIT = 8
# An input that random play never moved, such as a wall's pixel, is read this much less often.
_WEIGHT_OF_A_CONSTANT = 0.1
_COMPRESSION_IN_VERSION_1 = {"knee": 2.0, "softness": 0.5}
# A slow plant moves a fifth of a deviation at most in a typical step, so a larger jump is something new.
_LARGEST_STEP = 1.0


@dataclass(frozen=True, eq=False)
class RandomFeatures:
    """ReLU units that each read a few of the standardised inputs. They are drawn once, and never trained.

    Attributes:
        inputs: Standardises the observation.
        weights: One row for each input, and one column for each unit.
        biases: One for each unit.
        knee: Beyond this many deviations inputs are compressed, so that one far out drowns no other.
        softness: Over how many deviations the compression sets in.
    """

    inputs: FeatureMap
    weights: Floats
    biases: Floats
    knee: float = 0.0
    softness: float = 1.0

    @classmethod
    def draw(cls, inputs: FeatureMap, units: int, seed: int) -> Self:
        """New units."""
        random = np.random.default_rng(seed)
        shape = len(inputs.mean), units
        # Each unit reads the inputs that come first in a race, in which the constant ones run slowly.
        speeds = np.where(inputs.deviation > 0, 1.0, _WEIGHT_OF_A_CONSTANT)
        times = random.exponential(size=shape) / speeds[:, None]
        places = times.argsort(axis=0).argsort(axis=0)
        is_read = places < random.integers(1, _MOST_INPUTS_OF_A_UNIT + 1, units)
        weights = random.standard_normal(shape) * is_read / np.sqrt(is_read.sum(axis=0))
        biases = random.standard_normal(units)
        # The first unit is always on, so that no row is all zeros.
        weights[:, 0] = 0
        biases[0] = 1
        return cls(inputs, weights, biases)

    def __call__(self, observations: Any) -> Floats:
        """A row of features for each observation. Their root mean square is about 1, and the first is 1."""
        standardised = self.inputs(observations)
        near = standardised.clip(-self.knee, self.knee)
        inputs = near + self.softness * np.arcsinh((standardised - near) / self.softness)
        features: Floats = np.maximum(inputs @ self.weights + self.biases, 0)
        features /= np.sqrt(np.square(features).mean(axis=1, keepdims=True))
        features[:, 0] = 1
        return features

    def widened(self, reach: Floats) -> Self:
        """These features, with a scale for each input that had none and has now moved by ``reach``."""
        return dataclasses.replace(self, inputs=self.inputs.widened(reach))


class _Holder:
    """Keeps each row's scores for ``hold`` steps, unless its inputs jump, as they do in a new episode."""

    def __init__(self, hold: int) -> None:
        self._hold = hold
        self._last = np.empty(0), np.empty(0), np.empty(0)

    def steady(self, inputs: Floats, scores: Floats) -> Floats:
        """The scores by which to act now, given the newest."""
        last_inputs, last_scores, last_ages = self._last
        ages = np.zeros(len(inputs))
        if last_inputs.shape == inputs.shape:
            moves = np.linalg.norm(inputs - last_inputs, axis=1)
            goes_on = (moves > 0) & (moves < _LARGEST_STEP) & (last_ages + 1 < self._hold)
            scores = np.where(goes_on[:, None], last_scores, scores)
            ages = np.where(goes_on, last_ages + 1, 0)
        self._last = inputs, scores, ages
        return scores


@dataclass(frozen=True, eq=False)
class QPolicy:
    """Takes the action with the highest Q-value. It runs in the clear, on the owner's side.

    Attributes:
        features: The fixed random features.
        weights: The trained head, with one row for each feature and one column for each action.
        observation_space: What :meth:`predict` takes.
        action_space: What it gives.
        hold: For how many steps an action is held, as it was in training. It is 1 unless the env is slow.
    """

    file_kind: ClassVar[str] = "Q policy"

    features: RandomFeatures
    weights: Floats
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    hold: int = 1

    @functools.cached_property
    def _holder(self) -> "_Holder":
        return _Holder(self.hold)

    @functools.cached_property
    def _rows(self) -> Rows:
        return Rows(self.observation_space)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Act, with the signature of Stable-Baselines3.

        If ``hold`` is above 1, the policy repeats its last action while each observation is close to the one
        before. So give each env, or each vector env, a policy of its own.

        Args:
            observation: One observation of the env, or a batch as a vector env gives it. For MiniGrid it is
                one of ``gym_encrypt.make(env_id, cipher="none")``.
            state: Returned as it is.
            episode_start: Not used.
            deterministic: Not used, as the policy always is.
            action_masks: For each observation, which actions are allowed.

        Returns:
            The action or the actions, and ``state``.
        """
        if isinstance(observation, dict) and isinstance(self.observation_space, spaces.Box):
            raise ValueError(
                f"Got a dict, but the policy takes {self.observation_space}. If the env is MiniGrid's, make "
                'it with gym_encrypt.make(env_id, cipher="none"), which gives its pixels.'
            )
        rows, is_single = self._rows.read(observation)
        actions = self.act(rows, action_masks)
        return actions[0] if is_single else actions, state

    def act(self, rows: Any, action_masks: Any = None) -> Any:
        """The actions for a batch of flattened observations."""
        scores = self.features(rows) @ self.weights
        if self.hold > 1:
            scores = self._holder.steady(self.features.inputs(rows), scores)
        return to_actions(scores, self.action_space, action_masks=action_masks)

    def to_bytes(self) -> bytes:
        """The policy as it is stored."""
        inputs = self.features.inputs
        leaves: list[bytes] = []
        fields = {
            "env": inputs.env_name,
            "env_digest": inputs.env_digest,
            "hold": self.hold,
            "compression": {"knee": self.features.knee, "softness": self.features.softness},
            "observations": _describe(self.observation_space, leaves),
        }
        arrays = inputs.mean, inputs.deviation, self.features.weights, self.features.biases, self.weights
        blobs = [*map(container.to_blob, arrays), space_to_bytes(self.action_space), *leaves]
        return container.pack(self.file_kind, _VERSION, fields, blobs)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what :meth:`to_bytes` gave."""
        return cls._read(container.unpack(data, _VERSION, "The policy"))

    def save(self, path: StrPath) -> None:
        """Write the policy, atomically. A file of another kind is never replaced."""
        container.replace(path, self.to_bytes(), self.file_kind)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that :meth:`save` wrote."""
        return cls._read(container.load(path, _VERSION, cls.file_kind))

    @classmethod
    def _read(cls, record: container.Record) -> Self:
        try:
            mean, deviation, unit_weights, biases, weights = map(container.from_blob, record.blobs[:5])
            action_space, *leaves = map(space_from_bytes, record.blobs[5:])
            inputs = FeatureMap(mean, deviation, record.fields["env"], record.fields["env_digest"])
            compression = record.fields.get("compression", _COMPRESSION_IN_VERSION_1)
            unit_weights = unit_weights.reshape(len(mean), len(biases))
            features = RandomFeatures(inputs, unit_weights, biases, **compression)
            observation_space = _rebuild(record.fields["observations"], leaves)
            return cls(
                features,
                weights.reshape(len(biases), -1),
                observation_space,
                action_space,
                record.fields["hold"],
            )
        except (LookupError, TypeError, ValueError) as error:
            raise FormatError(f"This is no usable Q policy: {error}") from None


def _describe(space: spaces.Space[Any], leaves: list[bytes]) -> Any:
    """The nesting of ``space`` as JSON, which points into the ``leaves`` that this appends."""
    if isinstance(space, spaces.Dict):
        return {"Dict": [[name, _describe(part, leaves)] for name, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"Tuple": [_describe(part, leaves) for part in space]}
    leaves.append(space_to_bytes(space))
    return len(leaves) - 1


def _rebuild(description: Any, leaves: list[spaces.Space[Any]]) -> spaces.Space[Any]:
    if isinstance(description, int):
        return leaves[description]
    if "Dict" in description:
        return spaces.Dict([(name, _rebuild(part, leaves)) for name, part in description["Dict"]])
    return spaces.Tuple([_rebuild(part, leaves) for part in description["Tuple"]])
