"""The kinds of model that can be exported, each as a graph and as the scores that the graph must give."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
from gymnasium import spaces

from gym_encrypt.acting.actions import action_range, same_actions
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.acting.rows import Rows
from gym_encrypt.acting.shares.graph import Graph, Values
from gym_encrypt.acting.shares.tracing import trace
from gym_encrypt.acting.teacher import Teacher, normaliser_of
from gym_encrypt.extras import require
from gym_encrypt.transforms import Floats
from gym_encrypt.wrappers.base import Env


class Model:
    """A model of flattened observations.

    Attributes:
        teacher: The model's own way to act, where that is more than taking the best of its scores.
        floor: Where it clips each feature from below.
        ceiling: Where it does from above.
    """

    teacher: Teacher | None = None

    def __init__(self, env: Env) -> None:
        self.rows = Rows(env.observation_space)
        self.floor = np.full(self.rows.size, -np.inf)
        self.ceiling = np.full(self.rows.size, np.inf)

    def scores(self, rows: Floats) -> Floats:
        """The scores in the clear, as ``to_actions`` takes them."""
        raise NotImplementedError

    def build(self, graph: Graph) -> Values:
        """Add the model to ``graph``, and return its scores."""
        raise NotImplementedError


class _Polynomial(Model):
    def __init__(self, policy: PolynomialPolicy, env: Env) -> None:
        super().__init__(env)
        self._policy = policy

    def scores(self, rows: Floats) -> Floats:
        return self._policy(rows)

    def build(self, graph: Graph) -> Values:
        x = Values.of(1, (1, self.rows.size))
        for index, (matrix, bias) in enumerate(zip(self._policy.weights, self._policy.biases, strict=True)):
            if index:
                x = graph.activate(x, "square")
            x = graph.linear(x, matrix.T, bias)
        return x


class _Torch(Model):
    """A function of tensors, each of which holds some features, scaled and shifted."""

    def __init__(self, module: Any, function: Callable[..., Any], inputs: list[Values], env: Env) -> None:
        super().__init__(env)
        self._torch = require("torch", "distill")
        self._module = module
        self._function = function
        self._inputs = inputs

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Switch dropout and the like off, and leave the user's module as it was."""
        modes = {part: part.training for part in self._module.modules()}
        self._module.eval()
        try:
            with self._torch.no_grad():
                yield
        finally:
            for part, mode in modes.items():
                part.training = mode

    def _tensors(self, rows: Floats) -> list[Any]:
        like = next(self._module.parameters(), self._torch.zeros(1))
        clipped = rows.clip(self.floor, self.ceiling)
        arrays = (clipped[:, x.cells[0] - 1] * x.scale + x.shift for x in self._inputs)
        return [self._torch.tensor(array, dtype=like.dtype, device=like.device) for array in arrays]

    def scores(self, rows: Floats) -> Floats:
        with self._evaluating():
            scores: Floats = self._function(*self._tensors(rows)).cpu().double().numpy()
        return scores.reshape(len(rows), -1)

    def build(self, graph: Graph) -> Values:
        with self._evaluating():
            return trace(self._function, self._tensors(np.zeros((1, self.rows.size))), self._inputs, graph)


class _ScoresFoundError(Exception):
    """Carries a distribution's scores out of an agent's own code."""


def _module_scores(module: Any, observations: Any) -> Any:
    """Call a module as CleanRL does, with each distribution giving its most likely action."""
    distributions = require("torch", "distill").distributions
    make_normal = functools.partialmethod(distributions.Normal.__init__, validate_args=False)

    def find_scores(distribution: Any, probs: Any = None, logits: Any = None, **options: Any) -> None:
        raise _ScoresFoundError(probs if logits is None else logits)

    def mean(distribution: Any, *shape: Any) -> Any:
        return distribution.loc

    with (
        mock.patch.object(distributions.Categorical, "__init__", find_scores),
        mock.patch.multiple(distributions.Normal, __init__=make_normal, sample=mean, rsample=mean),
    ):
        try:
            result = getattr(module, "get_action_and_value", getattr(module, "get_action", module))(
                observations
            )
        except _ScoresFoundError as found:
            result = found.args[0]
    return result[0] if isinstance(result, tuple | list) else result


def _stable_baselines_scores(policy: Any, observations: Any) -> Any:
    """The deterministic part of a policy's ``predict``, after its preprocessing."""
    if hasattr(policy, "q_net"):
        return policy.q_net.q_net(policy.q_net.features_extractor(observations))
    if hasattr(policy, "mlp_extractor"):
        scores = policy.action_net(
            policy.mlp_extractor.forward_actor(policy.pi_features_extractor(observations))
        )
        if not policy.squash_output:
            return scores
        squashed = scores.tanh()
    elif hasattr(policy.actor, "latent_pi"):
        squashed = policy.actor.mu(
            policy.actor.latent_pi(policy.actor.features_extractor(observations))
        ).tanh()
    else:
        squashed = policy.actor.mu(policy.actor.features_extractor(observations))
    middle, half_width = (squashed.new_tensor(values) for values in action_range(policy.action_space))
    return squashed * half_width + middle


class _StableBaselines(_Torch):
    def __init__(self, model: Any, env: Env, normaliser: Any) -> None:
        policy = model.policy
        known = any(hasattr(policy, part) for part in ("q_net", "mlp_extractor", "actor"))
        if not known or hasattr(policy, "lstm_actor"):
            raise ValueError(
                f"A {type(policy).__name__} cannot be exported. Pass a PPO, A2C, DQN, SAC or TD3 model "
                "with no LSTM."
            )
        if not same_actions(model.action_space, env.action_space):
            raise ValueError(f"The model acts in {model.action_space}, and the env in {env.action_space}.")
        theirs = model.observation_space
        names: list[Any] = list(theirs) if isinstance(theirs, spaces.Dict) else []

        def function(*tensors: Any) -> Any:
            return _stable_baselines_scores(
                policy, dict(zip(names, tensors, strict=True)) if names else tensors[0]
            )

        super().__init__(policy, function, [], env)
        self._normaliser = normaliser or normaliser_of(model)
        self.teacher = Teacher(model, env.action_space, self._normaliser)
        ours = env.observation_space
        parts = dict(ours.items()) if isinstance(ours, spaces.Dict) else {None: ours}
        if set(parts) != set(names or [None]):
            raise ValueError(
                f"The model observes {theirs}, and the env gives {ours}. Pass the model's own env."
            )
        inputs = {}
        first = 1
        for name, space in parts.items():
            x = self._normalised(Values.of(first, (1, *Rows(space).shape)), name)
            inputs[name] = _preprocessed(x, space, theirs[name] if names else theirs, policy.normalize_images)
            first += x.cells.size
        self._inputs = [inputs[name] for name in names or [None]]

    def _normalised(self, x: Values, name: str | None) -> Values:
        normaliser = self._normaliser
        if normaliser is None or not normaliser.norm_obs or (name and name not in normaliser.norm_obs_keys):
            return x
        statistics = normaliser.obs_rms[name] if name else normaliser.obs_rms
        deviation = np.sqrt(statistics.var + normaliser.epsilon)
        self.floor[x.cells[0] - 1] = statistics.mean - normaliser.clip_obs * deviation
        self.ceiling[x.cells[0] - 1] = statistics.mean + normaliser.clip_obs * deviation
        return x.affine(1 / deviation, -statistics.mean / deviation)


def _preprocessed(
    x: Values, ours: spaces.Space[Any], theirs: spaces.Space[Any], scales_images: bool
) -> Values:
    """What Stable-Baselines3 makes of a part of an observation. Discrete parts are one-hot already."""
    is_image = require("stable_baselines3.common.preprocessing", "examples").is_image_space(theirs)
    if is_image and ours.shape != theirs.shape and x.cells.ndim == 4:
        x = x.rearranged(lambda array: np.moveaxis(array, -1, 1))
    if x.cells.shape[1:] != Rows(theirs).shape:
        raise ValueError(f"The model observes {theirs}, and the env gives {ours}. Pass the model's own env.")
    return x.affine(1 / 255) if is_image and scales_images else x


def as_model(model: Any, env: Env, normaliser: Any = None) -> Model:
    """Read a user's model, whose observations ``env`` gives before they pass through ``normaliser``."""
    if isinstance(model, PolynomialPolicy):
        return _Polynomial(model, env)
    if hasattr(model, "policy") and hasattr(model, "get_vec_normalize_env"):
        return _StableBaselines(model, env, normaliser)
    if not hasattr(model, "modules") or normaliser:
        raise TypeError(
            f"A {type(model).__name__} cannot be exported. Pass a Stable-Baselines3 model, a torch.nn.Module "
            "without VecNormalize, or a PolynomialPolicy, which he.distill makes of any other agent."
        )
    inputs = [Values.of(1, (1, *Rows(env.observation_space).shape))]
    return _Torch(model, functools.partial(_module_scores, model), inputs, env)
