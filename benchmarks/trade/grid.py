"""Which runs the picture has, and what each gives."""

from typing import NamedTuple


class Task(NamedTuple):
    """An env's budget for PPO, and the public range to which ``PrivateNoise`` clips its features."""

    steps: int
    envs: int
    rollout: int
    batch: int
    rate: float
    gamma: float
    gae_lambda: float
    entropy: float
    low: list[float]
    high: list[float]


ENVS = {
    "CartPole-v1": Task(
        steps=100_000,
        envs=16,
        rollout=128,
        batch=512,
        rate=2e-3,
        gamma=0.995,
        gae_lambda=0.98,
        entropy=0.0,
        low=[-2.4, -2, -0.21, -2],
        high=[2.4, 2, 0.21, 2],
    ),
    "LunarLander-v3": Task(
        steps=400_000,
        envs=16,
        rollout=256,
        batch=256,
        rate=3e-3,
        gamma=0.995,
        gae_lambda=0.98,
        entropy=0.005,
        low=[-1, 0, -1.5, -1.5, -1, -1, 0, 0],
        high=[1, 1.5, 1.5, 0.5, 1, 1, 1, 1],
    ),
}

# The ways to learn under CKKS, as he.train names them. All other settings train PPO.
HOMOMORPHIC = ["evolution", "q"]
STRUCTURED = [
    *(f"epsilon={epsilon}" for epsilon in (256, 64, 16)),
    *(f"k={k}" for k in (10, 1000, 10000)),
    *(f"share={share}" for share in (0.25, 0.5, 0.75)),
]
SETTINGS = ["none", *STRUCTURED, "ecb", "cbc", *HOMOMORPHIC]


class Run(NamedTuple):
    """One seed of one setting on one env."""

    env_id: str
    setting: str
    seed: int


class Result(NamedTuple):
    """What a run measured.

    Attributes:
        mean_return: Of the trained agent, under the protection that it was trained with.
        probe: The accuracy of the audit's state probe, with its default settings.
        informed_probe: The same, with more labels and the last few observations.
        majority: The accuracy of always guessing the commonest region.
        cpu_seconds: The time of training and evaluation.
    """

    mean_return: float
    probe: float
    informed_probe: float
    majority: float
    cpu_seconds: float
