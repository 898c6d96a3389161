"""All that the owner needs, beside its key, in order to go on with Q-learning."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Self

from gym_encrypt import container
from gym_encrypt.container import StrPath
from gym_encrypt.errors import FormatError
from gym_encrypt.training.curve import Point
from gym_encrypt.training.qlearning.learner import Learner
from gym_encrypt.training.qlearning.policy import QPolicy, RandomFeatures
from gym_encrypt.training.qlearning.study import Habits
from gym_encrypt.training.qlearning.validation import Standing

_KIND = "Q checkpoint"
_VERSION = 2
_OWN_FIELDS = "key", "name", "discount", "steps", "chunks"
_LEARNER_FIELDS = "rows", "lowest_reward", "highest_reward", "updates"


@dataclass
class Checkpoint:
    """The state of a run. The weights and the count of their updates are saved as one.

    Attributes:
        key: The key's fingerprint, or None in the clear.
        name: The replay's name under that key.
        discount: The discount that the weights are for.
        habits: What random play has shown of the env.
        policy: The policy that did best in validation.
        standing: How it did.
        features: The features in training. They differ from the policy's if an input has first moved since.
        learner: The model in training.
        curve: The learning curve.
        steps: The steps of training.
        chunks: How many chunks the replay had.
    """

    key: str | None
    name: str
    discount: float
    habits: Habits
    policy: QPolicy
    standing: Standing
    features: RandomFeatures
    learner: Learner
    curve: list[Point]
    steps: int = 0
    chunks: int = 0

    def save(self, path: StrPath) -> None:
        """Write the checkpoint, atomically."""
        fields = {name: getattr(self, name) for name in _OWN_FIELDS}
        fields["habits"] = self.habits._asdict()
        fields["standing"] = vars(self.standing)
        fields["learner"] = {name: getattr(self.learner, name) for name in _LEARNER_FIELDS}
        arrays = self.features.inputs.deviation, self.learner.weights, self.learner.average, self.learner.gram
        blobs = [self.policy.to_bytes(), json.dumps(self.curve).encode(), *map(container.to_blob, arrays)]
        container.replace(path, container.pack(_KIND, _VERSION, fields, blobs), _KIND)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that :meth:`save` wrote."""
        if container.kind_of(path) == "checkpoint":
            raise ValueError(f"{path} is from training by evolution. Pass another folder for Q-learning.")
        _, fields, blobs = container.load(path, _VERSION, _KIND)
        try:
            policy_bytes, curve, deviation, *arrays = blobs
            policy = QPolicy.from_bytes(policy_bytes)
            inputs = dataclasses.replace(policy.features.inputs, deviation=container.from_blob(deviation))
            units = len(policy.weights)
            weights, average, gram = (container.from_blob(blob).reshape(units, -1).copy() for blob in arrays)
            return cls(
                habits=Habits(**fields.pop("habits")),
                policy=policy,
                standing=Standing(**fields.pop("standing")),
                features=dataclasses.replace(policy.features, inputs=inputs),
                learner=Learner(weights, average, gram, **fields.pop("learner")),
                curve=[Point(*point) for point in json.loads(curve)],
                **fields,
            )
        except (LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{path} holds no usable checkpoint: {error}") from None
