import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

import gym_encrypt as ge
from gym_encrypt.audit import CHANNELS, Measure, audit, to_html
from gym_encrypt.audit.statistics import groups_of_like_length, holm, swap_test

ROOM = "MiniGrid-Empty-Random-6x6-v0"
KEY = ge.Key(bytes(range(32)))
EQUALITY = {"Repeated observations", "Repeated blocks", "Consecutive equality"}
DETERMINISTIC = {*EQUALITY, "Byte positions", "State probe"}
HISTORY = ["actions", "rewards", "episode_ends"]
CIPHER_CHANNELS = [channel for channel in CHANNELS if channel not in HISTORY]


@pytest.fixture(autouse=True)
def seeded_ivs(monkeypatch):
    """With a fixed key and seed too, each audit gives the same report on every run."""
    monkeypatch.setattr("gym_encrypt.transforms.ciphers.urandom", np.random.default_rng(0).bytes)


def room(cipher, **options):
    return ge.make(ROOM, cipher=cipher, key=KEY, **options)


def leaks(env, channels=CIPHER_CHANNELS, steps=1000, **options):
    return set(audit(env, steps, seed=0, channels=channels, **options).leaks)


def leaking_channels(env, channels=HISTORY, steps=1000, seed=0):
    return list(audit(env, steps, seed=seed, channels=channels).leaks_by_channel)


class Dial(gym.Env):
    """A state from 0 to 3 that seldom changes. It does not depend on actions, and pays nothing."""

    observation_space = Box(0, 3, (4,), np.float32)
    action_space = Discrete(4)
    length = 40

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.state = self.np_random.integers(4)
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward = self.move(action)
        return self.observe(), reward, self.time >= self.length, False, {}

    def observe(self):
        return np.full(4, self.state, np.float32)

    def move(self, action):
        if self.np_random.random() < 0.05:
            self.state = self.np_random.integers(4)
        return 0.0


def cbc(env):
    return ge.AESCBC(env, KEY)


# --- Observations.


@pytest.mark.parametrize(
    ("cipher", "expected", "lowest", "highest"),
    [
        ("shuffle", {*DETERMINISTIC, "Histogram"}, 0.8, 1),
        ("ecb", DETERMINISTIC, 0.35, 0.8),
        ("cbc", set(), 0, 0.12),
    ],
)
def test_the_8x8_room(cipher, expected, lowest, highest):
    report = audit(ge.make("MiniGrid-Empty-8x8-v0", cipher=cipher, key=KEY), seed=0)
    assert set(report.leaks_by_channel.get("observations", ())) == expected
    # The start is fixed, so the actions give every state under any cipher.
    assert report.leaks_by_channel["actions"] == ["State from actions"]
    assert (report.figures["distinct_observations"] == 10_000) == (cipher == "cbc")
    assert report.figures["unchanged_states_seen"] == (cipher != "cbc")
    probe = next(measure for measure in report.measures if measure.name == "State probe")
    assert lowest <= probe.interval[0] <= probe.value <= probe.interval[1] <= highest


class Framed(gym.ObservationWrapper):
    """A sound cipher in a format with zero bytes, a counter and a clock that is slow to start."""

    def __init__(self, env, seed):
        super().__init__(env)
        self.random = np.random.default_rng(seed)
        self.count = 0

    def observation(self, observation):
        self.count += 1
        header = np.array([0, 0, self.count, max(0, self.count - 500) * 7], "<u8").view(np.uint8)
        return np.concatenate([header, self.random.integers(256, size=64, dtype=np.uint8)])


@pytest.mark.parametrize("seed", range(5))
def test_no_alarm_under_a_sound_cipher(seed):
    assert audit(room("cbc"), 400, seed=seed, channels=CIPHER_CHANNELS).leaks == []
    assert not leaks(Framed(Dial(), seed), "observations", 400)


def test_no_strong_alarm_under_ckks():
    # SEAL's randomness cannot be seeded. The bound is one that chance alone does not reach.
    report = audit(ge.make(ROOM, cipher="he", key=ge.HEKey.generate()), 400, channels=CIPHER_CHANNELS, seed=0)
    assert min(measure.p_value for measure in report.measures) > 1e-15


class IgnoresSeeds(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.resets = 0
        env.reset(seed=1)

    def reset(self, seed=None, options=None):
        self.resets += 1
        return self.env.reset()


class Sensor(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.random = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.random.normal(0, 0.01, 4).astype(np.float32)


@pytest.mark.parametrize("wrapper", [gym.Wrapper, IgnoresSeeds, Sensor])
def test_ecb_leaks_even_where_no_observation_repeats(wrapper):
    assert leaks(ge.AESECB(wrapper(gym.make("CartPole-v1")), KEY), "observations") >= EQUALITY
    assert not leaks(cbc(wrapper(gym.make("CartPole-v1"))), "observations")


def test_the_control_does_not_reset_a_plant():
    plant = IgnoresSeeds(Dial())
    audit(cbc(plant), 1000, seed=0, channels="spec")
    assert plant.resets < 100


class FixedIV(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env, key):
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        gym.ObservationWrapper.__init__(self, env)
        self.cipher = Cipher(algorithms.AES(key), modes.CBC(bytes(16)))

    def observation(self, observation):
        return np.frombuffer(self.cipher.encryptor().update(observation.tobytes()), np.uint8)


def test_a_foreign_cbc_with_a_fixed_iv_and_its_key_in_the_spec():
    env = ge.ToFloat(FixedIV(IgnoresSeeds(room("none", output="bytes")), b"sixteen byte key"))
    assert leaks(env, "observations") == DETERMINISTIC
    report = audit(FixedIV(room("none", output="bytes"), b"sixteen byte key"), 200, seed=0)
    assert report.leaks_by_channel["spec"] == ["Key in the spec"]
    assert "sixteen" not in to_html(report) + json.dumps(report.to_dict())


def test_a_sound_cipher_that_is_no_observation_wrapper():
    class Pad(gym.Wrapper):
        random = np.random.default_rng(0)

        def reset(self, **options):
            observation, info = self.env.reset(**options)
            return self.encrypt(observation), info

        def step(self, action):
            observation, *rest = self.env.step(action)
            return self.encrypt(observation), *rest

        def encrypt(self, observation):
            return observation ^ self.random.integers(256, size=observation.shape, dtype=np.uint8)

    assert not leaks(Pad(room("none", output="bytes")))


class Beside(gym.ObservationWrapper):
    """30,000 random bytes, to which ``add`` adds something of the state."""

    def __init__(self, env, add):
        super().__init__(env)
        self.add = add
        self.random = np.random.default_rng(0)

    def observation(self, observation):
        return self.add(np.frombuffer(self.random.bytes(30_000), np.uint8), observation, self.random)


def insert(noise, place, values):
    return np.insert(noise, place, np.frombuffer(values.tobytes(), np.uint8))


@pytest.mark.parametrize(
    ("add", "expected"),
    [
        (lambda noise, state, random: {"cipher": noise, "state": state}, "Byte positions"),
        (lambda noise, state, random: insert(noise, 12_345, state[2]), "Byte positions"),
        (lambda noise, state, random: insert(noise, 29_999, np.uint8(state[3] > 0)), "Byte positions"),
        (
            lambda noise, state, random: insert(
                noise, 777, np.uint8(128 + 20 * state[3] + random.normal(0, 3))
            ),
            "Byte positions",
        ),
        (lambda noise, state, random: insert(noise, random.integers(30_000), state), "Plaintext copies"),
        (lambda noise, state, random: noise, None),
    ],
    ids=["in a dict", "one number", "one bit", "a noisy byte", "at a moving place", "nothing"],
)
def test_plaintext_beside_a_long_ciphertext(add, expected):
    found = leaks(Beside(gym.make("CartPole-v1"), add), "observations", 500)
    assert expected in found if expected else not found


def test_long_observations_lower_the_default_steps(monkeypatch):
    monkeypatch.setattr("gym_encrypt.audit.rollout._DEFAULT_BYTES", 300 * 32)
    assert audit(cbc(Dial()), channels="spec").steps == 300


# --- Actions, rewards and episode ends.


class ActionIsState(Dial):
    def move(self, action):
        self.state = action
        return 0.0


class RewardIsState(Dial):
    def move(self, action):
        super().move(action)
        return 1e6 + 1e-4 * self.state


class RewardIsTheStateBefore(Dial):
    def move(self, action):
        before = self.state
        self.state = self.np_random.integers(4)
        return 1e-12 * before


class RewardIsSecretOfEndlessEpisode(Dial):
    length = np.inf

    def move(self, action):
        return float(self.state)


class RewardIsStatePlusAction(Dial):
    def move(self, action):
        self.state = self.np_random.integers(4)
        return float((self.state + action) % 4)


class LengthIsState(Dial):
    def move(self, action):
        self.length = 4 + self.state
        return 0.0


class Clock(Dial):
    def reset(self, seed=None, options=None):
        self.time = self.state = 0
        return self.observe(), {}

    def move(self, action):
        self.state = self.time % 4
        return 0.0


@pytest.mark.parametrize(
    ("env", "channel"),
    [
        (ActionIsState, "actions"),
        (RewardIsState, "rewards"),
        (RewardIsTheStateBefore, "rewards"),
        (RewardIsSecretOfEndlessEpisode, "rewards"),
        (RewardIsStatePlusAction, "rewards"),
        (LengthIsState, "episode_ends"),
        (Clock, "episode_ends"),
    ],
)
def test_the_channel_that_tells_the_state_is_named(env, channel):
    assert leaking_channels(cbc(env()), ["observations", *HISTORY]) == [channel]


class Drifting(Dial):
    """The state and the reward both drift slowly from a fixed start, each on its own."""

    length = 200

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.reward = 0.0
        return self.observe(), {}

    def move(self, action):
        self.state += self.np_random.normal()
        self.reward += self.np_random.normal()
        return self.reward + action


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env", [Dial, Drifting])
def test_no_alarm_if_the_state_is_independent_of_the_history(env, seed):
    assert leaking_channels(cbc(env()), steps=2000, seed=seed) == []


def test_the_swap_test_holds_its_level_although_steps_are_alike():
    random = np.random.default_rng(0)
    groups = groups_of_like_length(np.split(np.arange(600), 12))
    p_values = []
    for _ in range(300):
        guesses, truth = random.integers(3, size=(2, 24)).repeat(25, axis=1)
        p_values.append(swap_test(guesses, truth, groups))
    assert np.mean(np.array(p_values) < 0.05) <= 0.05
    # If every episode differs, only the true order in each group of six gets all right.
    distinct = np.arange(600) // 50
    assert swap_test(distinct, distinct, groups) == pytest.approx(720.0**-2)


# --- Info and final observations.


class Chatty(gym.Wrapper):
    def __init__(self, env, make):
        super().__init__(env)
        self.make = make
        self.random = np.random.default_rng(0)

    def reset(self, **options):
        observation, info = super().reset(**options)
        return observation, {**info, **self.make(self.unwrapped, self.random)}

    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, **self.make(self.unwrapped, self.random)}


@pytest.mark.parametrize(
    ("make", "leak"),
    [
        (lambda room, random: {"debug": {"where": room.agent_pos}}, True),
        (lambda room, random: {"episode": {"r": 0.0, "where": room.agent_pos}}, True),
        (lambda room, random: {"note": f"facing {room.agent_dir}"}, True),
        (lambda room, random: {"gps": room.agent_pos + random.normal(0, 0.1, 2)}, True),
        (lambda room, random: {"version": 3, "nonce": random.bytes(8)}, False),
    ],
)
def test_state_planted_in_info(make, leak):
    assert leaks(Chatty(room("cbc"), make), "info") == ({"State in info"} if leak else set())


def test_an_iv_a_kept_nonce_and_bookkeeping_in_info_are_no_leak():
    assert not leaks(gym.wrappers.RecordEpisodeStatistics(room("cbc", keep_shape=True)))
    inner = Chatty(Dial(), lambda env, random: {"nonce": random.bytes(8)})
    assert not leaks(ge.AESCBC(inner, KEY, keep_info="nonce"), "info")


@pytest.mark.parametrize("name", ["_where", 7])
def test_state_under_any_name_in_the_info_of_a_vector_env(name):
    envs = gym.vector.SyncVectorEnv([lambda: Chatty(cbc(Dial()), lambda dial, random: {name: dial.state})])
    assert leaks(envs, "info", 200) == {"State in info"}


def test_plaintext_in_the_final_observations_of_a_vector_env():
    class Careless(gym.vector.VectorWrapper):
        def step(self, actions):
            *result, info = self.env.step(actions)
            for index in np.flatnonzero(info.get("_final_obs", [])):
                info["final_obs"][index] = ge.decrypt(self.env, info["final_obs"][index])
            return *result, info

    options = {"output": "bytes", "vector_kwargs": {"autoreset_mode": AutoresetMode.SAME_STEP}}
    envs = ge.make_vec("CartPole-v1", 4, cipher="cbc", key=KEY, **options)
    assert not leaks(envs)
    assert leaks(Careless(envs)) == {"Final observations"}


def test_envs_in_other_processes_are_refused():
    workers = AsyncVectorEnv([Dial])
    with pytest.raises(TypeError, match="this process"):
        audit(workers)
    workers.close()


# --- What cannot be examined.


def test_an_episode_longer_than_the_cut_is_played_to_its_end():
    assert audit(cbc(Drifting()), 200, seed=0, channels="final_observations").not_examined == {}


def test_an_endless_env_is_not_passed():
    report = audit(cbc(RewardIsSecretOfEndlessEpisode()), 200, seed=0, channels="final_observations")
    assert report.not_examined == {"final_observations": ["Final observations"]}
    assert "No leak found" not in report.verdict
    assert "NOT EXAMINED" in to_html(report) and "nothing found" not in to_html(report)


def test_a_state_that_cannot_be_held_still_is_not_passed():
    random = np.random.default_rng(0)
    report = audit(cbc(Dial()), 200, seed=0, state=lambda env: random.random(), channels="observations")
    assert set(report.not_examined["observations"]) == {*EQUALITY, "Histogram", "Byte positions"}


def test_a_state_that_never_changes_is_not_passed():
    report = audit(cbc(Dial()), 200, seed=0, state=lambda env: 1, channels=HISTORY)
    assert list(report.not_examined) == HISTORY


# --- Envs as owners have them.


class Masked(Dial):
    """Gives a fixed mask in info or through a method, and notes the actions that it gets."""

    def __init__(self, space, mask, way):
        self.action_space = space
        self.info = {"action_mask": mask} if way == "info" else {}
        self.seen = set()
        if way == "method":
            self.action_masks = lambda: mask

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        self.seen.add(tuple(np.ravel(action)))
        return *super().step(action)[:4], self.info


@pytest.mark.parametrize("way", ["info", "method"])
@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (Discrete(4, start=1), [True, False, False, True], {(1,), (4,)}),
        (MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1]), {(1, 0), (1, 2)}),
        (MultiBinary(3), np.array([1, 0, 0, 1, 1, 1]), {(0, 1, 0), (0, 1, 1)}),
    ],
)
def test_action_masks_are_obeyed(space, mask, allowed, way):
    env = Masked(space, mask, way)
    audit(cbc(env), 200, seed=0, channels="spec")
    assert env.seen == allowed


def test_dict_actions_in_a_vector_env():
    class Steered(Dial):
        action_space = Dict(gear=Discrete(4), wheel=Box(-1, 1, (2,)))

        def move(self, action):
            self.state = action["gear"]
            return 0.0

    assert leaking_channels(gym.vector.SyncVectorEnv([lambda: cbc(Steered())] * 2)) == ["actions"]


def test_the_env_is_left_as_it_was():
    env = room("ecb")
    audit(env, 200, channels="spec")
    assert not {"step", "reset"} & {*vars(env.unwrapped), *vars(env.env.env)}


# --- The report.


def test_channels_are_chosen_and_named():
    env = cbc(RewardIsState())
    report = audit(env, 1000, seed=0)
    assert report.channels == list(CHANNELS)
    assert report.verdict == "Leaks through rewards (State from rewards)."
    assert "<td>rewards</td><td>State from rewards</td><td>LEAK</td>" in to_html(report)
    chosen = audit(env, 1000, seed=0, channels=["spec", "observations"])
    assert chosen.channels == ["observations", "spec"]
    assert chosen.verdict.startswith("No leak found. Channels left out: actions, rewards,")


@pytest.mark.parametrize(
    ("channels", "message"), [(["reward"], "no channel 'reward'.*rewards"), ([], "Got no")]
)
def test_an_unknown_channel_is_refused(channels, message):
    with pytest.raises(ValueError, match=message):
        audit(cbc(Dial()), channels=channels)


def test_the_same_seeds_give_the_same_report(monkeypatch):
    reports = []
    for _ in range(2):
        monkeypatch.setattr("gym_encrypt.transforms.ciphers.urandom", np.random.default_rng(0).bytes)
        reports.append(audit(cbc(Dial()), 200, seed=0).to_dict())
    assert reports[0] == reports[1]


def test_the_page_is_self_contained_and_keeps_text_as_text():
    env = Chatty(room("cbc"), lambda room, random: {"<script>": room.agent_dir})
    page = to_html(audit(env, 200, seed=0, channels=["observations", "info"]))
    assert "&lt;script&gt;" in page and "<script>" not in page and "proves nothing" in page
    assert page.count('src="data:image/png') == page.count("src=") == 2


def test_holm():
    measures = holm([Measure("", 0, (0, 0), None, p, "") for p in (0.04, 0.01, 0.03)])
    assert [measure.p_value for measure in measures] == pytest.approx([0.06, 0.03, 0.06])


# --- The command.


def test_the_command_fails_on_the_chosen_channels_only(cli, tmp_path):
    KEY.save(tmp_path / "fixed.key")
    line = "audit MiniGrid-Empty-5x5-v0 --steps 1000 --seed 0 --key fixed.key"
    printed = cli(f"{line} --cipher ecb --channel observations --html page.html")
    assert "Leaks through observations" in printed and "proves nothing" in printed
    assert "LEAK" in (tmp_path / "page.html").read_text()
    result = cli(f"{line} --cipher cbc --fail-on-leak --json", 1)
    assert "actions" in result["leaks_by_channel"] and "observations" not in result["leaks_by_channel"]
    result = cli(f"{line} --cipher cbc --fail-on-leak --json --channel observations --channel info")
    assert result["leaks"] == [] and result["channels"] == ["observations", "info"]
    assert "There is no channel 'obs'" in cli(f"{line} --cipher cbc --channel obs", 2)


PLANT = """
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Boiler(gym.Env):
    action_space = Discrete(2)

    def __init__(self, sensors=1, length=5):
        self.length = length
        self.observation_space = Dict(mode=Discrete(3), pascals=Box(1e5, 3e5, (sensors,)))

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 0.0, self.time == self.length, False, {}


def build(**keywords):
    return Boiler(**keywords)


gym.register("AuditedBoiler-v0", build)
"""


@pytest.fixture
def plant_module(tmp_path, monkeypatch):
    (tmp_path / "audited_plant.py").write_text(PLANT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield "audited_plant"
    sys.modules.pop("audited_plant", None)
    gym.registry.pop("AuditedBoiler-v0", None)


@pytest.mark.parametrize(("name", "cipher"), [("AuditedBoiler-v0", "ecb"), ("build", "ecb"), ("build", "he")])
def test_the_command_takes_a_local_env_with_many_large_features(cli, plant_module, name, cipher):
    line = f"audit {plant_module}:{name} --env-kwarg sensors=1500 --cipher {cipher} --steps 200 --seed 0"
    result = cli(f"{line} --channel observations --json")
    assert result["figures"]["distinct_observations"] == 200
    repeats = next(measure for measure in result["measures"] if measure["name"] == "Repeated observations")
    assert repeats["leak"] == (cipher == "ecb")


def test_the_command_does_not_pass_what_it_could_not_examine(cli, plant_module):
    line = f"audit {plant_module}:build --env-kwarg length=0 --cipher cbc --steps 200 --seed 0"
    assert "NOT EXAMINED" in cli(f"{line} --channel final_observations")
    assert "could not examine" in cli(f"{line} --channel final_observations --fail-on-leak", 2)
