"""What comes back from CKKS, which is approximate."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box
from toys import Noise

import gym_encrypt as ge

REAL = Box(-1, 1, (2,), np.float32)
PARTS = {
    "integers": Box(-1000, 1000, (3,), np.int64),
    "large integers": Box(2**29, 2**30, (3,), np.int64),
    "bytes": Box(0, 255, (2, 2), np.uint8),
    "bools": Box(0, 1, (5,), bool),
    "flags": spaces.MultiBinary(4),
    "a choice": spaces.Discrete(4, start=-1),
    "choices": spaces.MultiDiscrete([3, 5]),
    "text": spaces.Text(6),
    "one of": spaces.OneOf([spaces.Discrete(3), Box(0, 9, (2,), np.int64), spaces.MultiBinary(2)]),
}


class Fixed(Noise):
    def __init__(self, space, value):
        super().__init__(space=space)
        self.value = value

    def _observe(self):
        return self.value, {}


@pytest.mark.parametrize("name", PARTS)
def test_whole_numbers_beside_floats_are_exact(name, backend):
    space = spaces.Dict(real=REAL, whole=PARTS[name])
    env = ge.make(Noise(space=space), cipher="he", key=ge.HEKey.generate(bound=2**30, backend=backend))
    for seed in range(10):
        recovered = ge.recover(env, env.reset(seed=seed)[0])
        np.testing.assert_equal(recovered["whole"], env.unwrapped.last["whole"])
        np.testing.assert_allclose(recovered["real"], env.unwrapped.last["real"], atol=0.05)
        assert recovered in space


def test_values_on_a_bound_stay_within_the_space(backend):
    space = Box(0, 1, (200,), np.float64)
    env = ge.make(Fixed(space, np.arange(200.0) % 2), cipher="he", key=ge.HEKey.generate(backend=backend))
    assert ge.recover(env, env.reset()[0]) in space


def test_a_value_that_the_env_put_outside_its_space_is_not_changed():
    env = ge.make(Fixed(REAL, np.float32([7, -1.001])), cipher="he", key=ge.HEKey.generate())
    np.testing.assert_allclose(ge.recover(env, env.reset()[0]), [7, -1.001], atol=1e-6)


@pytest.mark.parametrize("space", [Box(0, 9, (4,), np.int64), spaces.Tuple([REAL, spaces.Discrete(2)])])
def test_a_key_too_noisy_for_whole_numbers_is_refused(space, pyfhel):
    key = ge.HEKey.generate(layers=(4, 2), bound=2**30, backend=pyfhel)
    env = ge.make(Noise(space=space), cipher="he", key=key)
    with pytest.raises(ge.RangeError, match="smaller bound"):
        ge.recover(env, env.reset()[0])


def test_an_integer_that_a_float_cannot_hold_is_refused():
    space = spaces.Tuple([REAL, Box(0, 2**62, (1,), np.int64)])
    env = ge.Flatten(Noise(space=space))
    assert env.observation((np.zeros(2), np.array([2**53])))[-1] == 2**53
    with pytest.raises(ValueError, match="as_bytes=True"):
        env.observation((np.zeros(2), np.array([2**53 + 1])))
