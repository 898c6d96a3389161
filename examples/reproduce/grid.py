"""The cells of the experiment, each named ``place/cipher`` or ``place/cipher+variant``."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dqn_extensions
import sb3_ppo
from experiment import EMPTY_ROOM, Task

from reproduce import q_learning
from reproduce.baselines import BLIND, OPTIMAL, UNIFORM

Settings = dict[str, Any]

LEARNERS: dict[str, tuple[type[Task], Callable[..., object]]] = {
    "dqn": (dqn_extensions.Args, dqn_extensions.train),
    "ppo": (sb3_ppo.Args, sb3_ppo.train),
    "q": (q_learning.Args, q_learning.train),
}
ROOMS = ("5x5", "6x6", "8x8", "16x16")
STARTS = ("fixed", "random")
CIPHERS = ("none", "shuffle", "ecb", "cbc")
LANDER = "lander"
# Key lengths, paddings and extensions are compared in one room, and tuned agents in another.
COMPARISON_ROOM = "6x6-random"
HARDEST_ROOM = "16x16-random"
FORMATS: dict[str, Settings] = {
    "pkcs7": {"padding": "pkcs7"},
    "key128": {"key_bits": 128},
    "key192": {"key_bits": 192},
}
EXTENSIONS = ("double", "dueling", "prioritised", "recent", "noisy", "soft_target", "linear_epsilon")

# A short run has at most a tenth of the thesis's updates. In the rooms it makes up for that with inputs
# around zero and faster schedules.
_SHORT: Settings = {"num_envs": 8, "learning_starts": 4000, "curve_episodes": 20}
_SMALL_ROOM = {
    **_SHORT,
    "inputs": "standard",
    "batch_size": 128,
    "learning_rate": 3e-3,
    "epsilon_decay": 0.99,
    "target_every": 25,
}
_LARGE_ROOM = {
    **_SHORT,
    "inputs": "centred",
    "learning_rate": 1e-3,
    "epsilon_decay": 0.98,
    "target_every": 50,
}
BUDGET: dict[str, Settings] = {
    "5x5-fixed": {**_SMALL_ROOM, "steps": 48_000},
    "5x5-random": {**_SMALL_ROOM, "steps": 48_000},
    "6x6-fixed": {**_SMALL_ROOM, "steps": 64_000},
    "6x6-random": {**_SMALL_ROOM, "steps": 64_000},
    "8x8-fixed": {**_SMALL_ROOM, "steps": 80_000},
    "8x8-random": {**_SMALL_ROOM, "steps": 80_000},
    "16x16-fixed": {**_LARGE_ROOM, "steps": 320_000},
    HARDEST_ROOM: {**_LARGE_ROOM, "steps": 160_000},
    LANDER: {**_SHORT, "steps": 120_000, "curve_episodes": 10},
}
# The 6x6 room's variants are many, so they get fewer steps than its plain cells, and a control with as many.
VARIANT_STEPS = {COMPARISON_ROOM: 16_000, HARDEST_ROOM: 160_000, LANDER: 200_000}
_TUNED = {"double": True, "dueling": True, "learning_starts": 4000, "target_every": 50}
TUNED: dict[str, Settings] = {
    HARDEST_ROOM: {
        **_TUNED,
        "channels": (),
        "hidden": (128, 64),
        "inputs": "centred",
        "gamma": 0.95,
        "learning_rate": 1e-3,
        "linear_epsilon": True,
        "exploration": 0.2,
    },
    LANDER: {
        **_TUNED,
        "hidden": (128, 128),
        "inputs": "standard",
        "learning_rate": 2e-3,
        "anneal_rate": True,
        "replay_size": 50_000,
        # A low threshold would mute the reward for coming to rest, which no single observation predicts.
        "huber": 15,
        "n_step": 4,
    },
}
# The most steps of the linear Q-learner, with or without --full. It stops once it has reached its target.
Q_STEPS = {
    "5x5-random": 23_000,
    "6x6-random": 23_000,
    "8x8-random": 23_000,
    HARDEST_ROOM: 15_000,
    LANDER: 95_000,
}


@dataclass(frozen=True)
class Cell:
    """One setting, to be run on several seeds.

    Attributes:
        name: As in the CSV file.
        algorithm: A key of ``LEARNERS``, or a baseline.
        settings: What differs from the thesis's preset.
    """

    name: str
    algorithm: str
    settings: Settings

    @property
    def place(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_baseline(self) -> bool:
        return self.algorithm not in LEARNERS

    @property
    def options(self) -> str:
        """The settings as flags of the algorithm's example."""
        words = []
        for name, value in sorted(self.settings.items()):
            if value is False:
                continue
            words.append("--" + name.replace("_", "-"))
            if isinstance(value, tuple):
                words.extend(str(number) for number in value)
            elif value is not True:
                words.append(str(value))
        return " ".join(words)

    def args(self, seed: int) -> Task:
        """All the settings of the run with this seed."""
        if self.is_baseline:
            return Task.preset(**self.settings, seed=seed)
        args_class, _ = LEARNERS[self.algorithm]
        return args_class.preset(**self.settings, seed=seed)


def _variants(place: str, cipher: str) -> Iterator[tuple[str, str, Settings]]:
    """The suffix, algorithm and own settings of each cell with this place and cipher."""
    yield "", "dqn", {}
    if place == COMPARISON_ROOM and cipher in ("ecb", "cbc"):
        yield "+control", "dqn", {}
        for name, settings in FORMATS.items():
            yield f"+{name}", "dqn", settings
        for name in EXTENSIONS:
            yield f"+{name}", "dqn", {name: True}
        yield "+ppo", "ppo", {}
    if (place, cipher) in ((HARDEST_ROOM, "ecb"), (LANDER, "none"), (LANDER, "ecb")):
        yield "+tuned", "dqn", TUNED[place]
    if (place, cipher) == (HARDEST_ROOM, "ecb"):
        yield "+ppo", "ppo", {"num_envs": 16, "learning_rate": 1e-3, "gamma": 0.95}


def _budget(place: str, algorithm: str, is_variant: bool) -> Settings:
    """The settings that make a run short."""
    args_class, _ = LEARNERS[algorithm]
    budget = args_class.known_settings(BUDGET[place])
    if is_variant:
        budget["steps"] = VARIANT_STEPS[place]
    return budget


def _places() -> Iterator[tuple[str, Settings, tuple[str, ...], tuple[str, ...]]]:
    """The name, env settings, ciphers and baselines of each place."""
    for room in ROOMS:
        for start in STARTS:
            env_settings = {"env_id": f"{EMPTY_ROOM}{room}-v0", "random_start": start == "random"}
            yield f"{room}-{start}", env_settings, CIPHERS, (UNIFORM, BLIND, OPTIMAL)
    yield LANDER, {"env_id": "LunarLander-v3"}, ("none", "ecb", "cbc"), (UNIFORM, BLIND)


def cells(full: bool = False, steps: int | None = None) -> Iterator[Cell]:
    """Every cell, place by place.

    Args:
        full: Use the thesis's presets as they are, in place of the budget.
        steps: Give every run this many steps.
    """
    for place, env_settings, ciphers, baselines in _places():
        for name in baselines:
            yield Cell(f"{place}/{name}", name, env_settings)
        for cipher in ciphers:
            for suffix, algorithm, own_settings in _variants(place, cipher):
                settings = {**env_settings, "cipher": cipher}
                if not full:
                    settings.update(_budget(place, algorithm, is_variant=bool(suffix)))
                settings.update(own_settings)
                if steps is not None:
                    settings["steps"] = steps
                    if settings.get("learning_starts", 0) > steps // 4:
                        settings["learning_starts"] = steps // 4
                yield Cell(f"{place}/{cipher}{suffix}", algorithm, settings)
        if place in Q_STEPS:
            settings = {**env_settings, "cipher": "none", "steps": Q_STEPS[place] if steps is None else steps}
            yield Cell(f"{place}/none+q", "q", settings)
            yield Cell(f"{place}/ckks+q", "q", {**settings, "ckks": True})
