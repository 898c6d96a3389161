"""Small envs and policies that many tests share."""

import itertools
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from gym_encrypt import he

# Each Gymnasium registers one version of it.
TAXI = next(name for name in gym.registry if name.startswith("Taxi-"))
ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


class Noise(gym.Env):
    """Random observations, as views that are not contiguous, with the state in info too."""

    def __init__(self, shape=(4, 4), dtype="uint8", low=0, high=255, length=5, space=None):
        self.observation_space = Box(low, high, tuple(shape), np.dtype(dtype)) if space is None else space
        self.action_space = gym.spaces.Discrete(2)
        self.length = length

    def _observe(self):
        self.last = self.observation_space.sample()
        if isinstance(self.last, np.ndarray) and self.last.ndim:
            self.last = np.stack([self.last] * 2, axis=-1)[..., 0]
            self.last.flags.writeable = False
        return self.last, {"state": self.steps * 7, "lives": 3}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self._observe()

    def step(self, action):
        self.steps += 1
        observation, info = self._observe()
        return observation, 1.0, self.steps >= self.length, False, info


def noise(**kwargs):
    return gym.make(EnvSpec("Noise-v0", "toys:Noise", kwargs=kwargs, disable_env_checker=True))


class Signs(gym.Env):
    """Ten steps, each rewarded for telling the sign of the first feature minus the second."""

    observation_space = Box(-3, 3, (2,), np.float32)
    spec = EnvSpec("Signs-v0", reward_threshold=9.5)

    def __init__(self, continuous=False):
        self.action_space = Box(-1, 1, (1,), np.float32) if continuous else gym.spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def _observe(self):
        self.state = self.np_random.uniform(-3, 3, 2).astype(np.float32)
        return self.state.copy()

    def step(self, action):
        assert action in self.action_space
        gap = float(self.state[0] - self.state[1])
        if isinstance(self.action_space, Box):
            reward = 1 - (float(action[0]) - gap / 6) ** 2 * 4
        else:
            reward = float((action == 2) == (gap > 0))
        self.steps += 1
        return self._observe(), reward, self.steps == 10, False, {}


gym.register("Signs-v0", Signs, reward_threshold=9.5)


class Reach(gym.Env):
    """Ten steps, each rewarded for an action that is as far along its range as the first feature is.

    The second feature is noise. Each of features, actions and rewards has a unit and an origin.
    """

    def __init__(self, units=(1, 1), origins=(0, 0), low=-1, high=1, reward_unit=1, reward_origin=0):
        self.units, self.origins = np.array(units, float), np.array(origins, float)
        self.low, self.high = low, high
        self.reward_unit, self.reward_origin = reward_unit, reward_origin
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(low, high, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def _observe(self):
        self.state = self.np_random.uniform(-1, 1, 2)
        return self.origins + self.units * self.state

    def position(self, action):
        return 2 * (action[..., 0] - self.low) / (self.high - self.low) - 1

    def expert(self, observation):
        position = (observation[..., :1] - self.origins[0]) / self.units[0]
        return self.low + (position + 1) / 2 * (self.high - self.low)

    def plain_return(self, total):
        return (total - 10 * self.reward_origin) / self.reward_unit

    def step(self, action):
        assert action in self.action_space
        reward = 1 - abs(self.position(action) - self.state[0])
        self.steps += 1
        return self._observe(), self.reward_origin + self.reward_unit * reward, self.steps == 10, False, {}


class Choices(gym.Env):
    """Each choice pays for its last option if its feature is above 0, and else for its first if allowed."""

    observation_space = Dict(signs=Box(-1, 1, (2,)), banned=Discrete(2))

    def __init__(self, space, masks=None):
        self.action_space, self.masks = space, masks
        self.first = getattr(space, "start", np.zeros(2, int))
        self.counts = np.ravel(getattr(space, "nvec", space.n if isinstance(space, Discrete) else [2, 2]))
        if masks == "method":
            self.action_masks = lambda: np.concatenate(self._allowed())

    def _allowed(self):
        # The first option of each choice, which pays most, is forbidden half of the time.
        return tuple(np.int8([not self.last["banned"], *[1] * (count - 1)]) for count in self.counts)

    def _observe(self):
        self.last = {"signs": self.np_random.uniform(-1, 1, 2).astype(np.float32), "banned": 0}
        self.last["banned"] = int(self.masks is not None and self.np_random.random() < 0.5)
        if self.masks != "info":
            return self.last, {}
        if isinstance(self.action_space, MultiBinary):
            return self.last, {"action_mask": np.full(2, 2 - self.last["banned"], np.int8)}
        return self.last, {"action_mask": self._allowed() if len(self.counts) > 1 else self._allowed()[0]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe()

    def expert(self, observation):
        wanted = (observation["signs"][: len(self.counts)] > 0) | bool(observation["banned"])
        action = self.first + np.where(wanted, self.counts - 1, 0).reshape(self.action_space.shape)
        return action.astype(self.action_space.dtype)[()]

    def step(self, action):
        assert action in self.action_space
        assert not (self.last["banned"] and np.any(action == self.first)), "a forbidden action"
        reward = float(np.mean(action == self.expert(self.last)))
        self.steps += 1
        observation, info = self._observe()
        return observation, reward, self.steps == 10, False, info


SPACES = [Discrete(3, start=-1), MultiDiscrete([2, 3], start=[5, 0]), MultiBinary(2)]


class Watched(gym.Wrapper):
    """Adds each reset seed, observation, action and reward to the lists in ``log``."""

    def __init__(self, env, log):
        super().__init__(env)
        self.log = log

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed)
        # The survey before training uses the seeds from 0 up, and its episodes reach no provider.
        self.secret = seed is not None and seed > 10_000
        if self.secret:
            self.log["seeds"].append(seed)
            self.log["observations"].append(observation)
        return observation, info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if self.secret:
            self.log["actions"].append(action)
            self.log["rewards"].append(reward)
            self.log["observations"].append(observation)
        return observation, reward, *rest


def random_policy(layers, seed=0, gain=1.0, **options):
    random = np.random.default_rng(seed)
    weights = [gain * random.normal(size=(out, size)) / size**0.5 for size, out in itertools.pairwise(layers)]
    return he.PolynomialPolicy(weights, [random.normal(size=size) / 4 for size in layers[1:]], **options)


def example(name):
    """The main function of an example."""
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]
