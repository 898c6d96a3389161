"""What the owner does to an observation before it encrypts it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from gym_encrypt import container
from gym_encrypt.acting.room import RoomFeatures
from gym_encrypt.acting.rows import as_rows
from gym_encrypt.acting.survey import Survey, survey
from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError
from gym_encrypt.pipelines import make, make_raw
from gym_encrypt.pipelines.recipe import new_key, with_actions
from gym_encrypt.transforms import Floats
from gym_encrypt.wrappers import Flatten
from gym_encrypt.wrappers.base import Env, name_of
from gym_encrypt.wrappers.minigrid import is_minigrid

_KIND = "feature map"
_VERSION = 2
# The farthest value seen is at most this many deviations out, so that a rare flag does not drown the rest.
_FARTHEST = 8
# A feature is linear up to the knee, and approaches the knee plus the tail beyond it.
_KNEE = 10.0
_TAIL = 30.0


def as_features(env: Env) -> Env:
    """Give ``env`` the Box observation that private training uses."""
    if isinstance(env.observation_space, Box):
        return env
    if is_minigrid(env):
        return with_actions(RoomFeatures(env))
    return Flatten(env)


def feature_env(env_id: str, **kwargs: Any) -> Env:
    """Make the env on which private training runs, and on which its result is served.

    Args:
        env_id: As for ``gym_encrypt.make``.
        **kwargs: Keywords for the env.
    """
    return as_features(make_raw(env_id, **kwargs))


def plain_env(env: Env) -> Env:
    """The env whose observations ``make(env, cipher="he")`` would encrypt."""
    encrypted: Any = make(env, cipher="he", key=new_key("he"))
    inner: Env = encrypted.env
    return inner


def measure(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and deviation, in its own units. One that never varies has deviation 0."""
    # Measured from the first row, a constant comes out exactly, and squares cannot overflow.
    moves = rows - rows[0]
    unit = abs(moves).max(axis=0)
    moves /= np.where(unit > 0, unit, 1)
    mean = moves.mean(axis=0)
    deviation = np.maximum(moves.std(axis=0), abs(moves - mean).max(axis=0) / _FARTHEST)
    return rows[0] + mean * unit, deviation * unit


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Standardises each feature. It stays with the owner, who needs it to use the policy.

    Beyond ten deviations a feature is compressed, so that it keeps its order and stays within ``bound``.

    Attributes:
        mean: Each feature's mean.
        deviation: Each feature's deviation. A feature that has never varied has 0, and gives 0.
        env_name: The env's id.
        env_digest: Tells this env from the same id with other keywords or wrappers, if it is known.
        clips: Clip at ten deviations, as the maps in version 1 of the file do.
    """

    mean: Floats
    deviation: Floats
    env_name: str
    env_digest: str = ""
    clips: bool = False

    @property
    def kind(self) -> str:
        """The name by which a policy asks for such a map."""
        return "standardised" if self.clips else "standardised, compressed"

    @property
    def bound(self) -> float:
        """The limit on each feature's magnitude."""
        return _KNEE if self.clips else _KNEE + _TAIL

    @classmethod
    def fit(cls, env: Env) -> FeatureMap:
        """Measure ``env`` under random actions. Owners of equal envs get equal maps, and send nothing."""
        return cls.from_survey(env, survey(env))

    @classmethod
    def from_survey(cls, env: Env, found: Survey, env_digest: str = "") -> FeatureMap:
        """The map for what a survey of ``env`` has ``found``."""
        # One glitch of a sensor must not flatten all its other readings.
        low, high = np.quantile(found.observations, [0.1, 0.9], axis=0)
        margin = np.where(high > low, _KNEE * (high - low), np.inf)
        mean, deviation = measure(found.observations.clip(low - margin, high + margin))
        # Where a policy can keep a feature should lie before the knee, unless the plant runs away.
        distances = abs(found.held - mean)
        deviation = np.clip(np.quantile(distances, 0.75, axis=0) / _FARTHEST, deviation, _KNEE * deviation)
        return cls(mean, deviation, name_of(env), env_digest).widened(distances.max(axis=0))

    def widened(self, reach: Floats) -> FeatureMap:
        """This map, with a deviation for each feature that had none and has now moved by ``reach``."""
        deviation = np.where(self.deviation > 0, self.deviation, reach / _FARTHEST)
        return dataclasses.replace(self, deviation=deviation)

    def __call__(self, observations: Any) -> Floats:
        """The features of a batch of observations, one row each."""
        features = as_rows(observations, len(self.mean)) - self.mean
        features /= np.where(self.deviation > 0, self.deviation, np.inf)
        if self.clips:
            return features.clip(-_KNEE, _KNEE)
        far = abs(features) > _KNEE
        if far.any():
            excess = _KNEE * np.log(abs(features[far]) / _KNEE)
            features[far] = np.sign(features[far]) * (self.bound - _TAIL**2 / (_TAIL + excess))
        return features

    def save(self, path: StrPath) -> None:
        """Write the map, atomically."""
        fields = {"env": self.env_name, "env_digest": self.env_digest, "clips": self.clips}
        blobs = [container.to_blob(self.mean), container.to_blob(self.deviation)]
        container.replace(path, container.pack(_KIND, _VERSION, fields, blobs), _KIND)

    @classmethod
    def load(cls, path: StrPath, env: Env | None = None) -> FeatureMap:
        """Read a file that :meth:`save` wrote. Given ``env``, refuse a map that was fitted to another."""
        _, fields, blobs = container.load(path, _VERSION, _KIND)
        if len(blobs) != 2 or len(blobs[0]) != len(blobs[1]) or "env" not in fields:
            raise FormatError(f"{path} holds no usable feature map.")
        if env is not None and fields["env"] != name_of(env):
            raise ValueError(
                f"{path} is the feature map of {fields['env']}, not of {name_of(env)}. "
                "Use another folder or file for this env."
            )
        mean, deviation = map(container.from_blob, blobs)
        return cls(mean, deviation, fields["env"], fields.get("env_digest", ""), fields.get("clips", True))
