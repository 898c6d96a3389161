import gymnasium as gym
import he_q_learning
from reproduce import q_learning
from toys import Choices

from gym_encrypt import he

gym.register("TwoChoices-v0", lambda: Choices(gym.spaces.Discrete(2)), disable_env_checker=True)


def test_the_example_learns():
    args = he_q_learning.Args("TwoChoices-v0", seed=0, steps=1300, units=32, discount=0.5, eval_episodes=20)
    # Acting at random gets 5.
    assert he_q_learning.main(args) > 8


def test_a_run_that_has_stopped_keeps_its_last_point():
    curve = [he.Point(15, "validate", 1, 0.5, 0.5), he.Point(30, "validate", 1, 0.9, 0.9)]
    assert q_learning.tenths(curve, "validate", 100)[1:] == [0.5] + [0.9] * 8
