"""Q-learning from he.train and the commands: what it learns, resumes and refuses."""

import dataclasses
import functools
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toys import FIXTURES, Choices, Signs

import gym_encrypt as ge
from gym_encrypt import he, remote
from gym_encrypt.errors import WrongKeyError
from gym_encrypt.training.qlearning.explorer import Explorer
from gym_encrypt.training.qlearning.policy import RandomFeatures
from gym_encrypt.training.qlearning.study import as_inputs, study
from gym_encrypt.training.qlearning.validation import Standing

BRIEF = he.QOptions(steps=700, target=np.inf, seed=0, units=16, validation_episodes=20)


def train(env, options=BRIEF, encrypted=False, **keywords):
    return he.train(env, options, method="q", encrypted=encrypted, reset_seed=0, **keywords)


def longer(steps, **changes):
    return dataclasses.replace(BRIEF, steps=steps, **changes)


def test_one_env_is_learnt_under_encryption_as_in_the_clear(tmp_path):
    encrypted = train(Signs(), encrypted=True)
    clear = train(Signs())
    assert encrypted.mean_return > 8.5
    assert (encrypted.steps, encrypted.updates) == (700, 12)
    observations = np.random.default_rng(0).uniform(-3, 3, (200, 2))
    assert np.mean(encrypted.predict(observations)[0] == clear.predict(observations)[0]) > 0.9
    encrypted.save(tmp_path / "policy.bin")
    loaded = he.QPolicy.load(tmp_path / "policy.bin")
    assert np.array_equal(loaded.predict(observations)[0], encrypted.predict(observations)[0])


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e5), (1e-3, -50)])
def test_units_and_origins_do_not_matter(unit, origin):
    space = Box(-np.inf, np.inf, (2,), np.float64)
    env = gym.wrappers.TransformObservation(
        Signs(), lambda values: origin + unit * values.astype(float), space
    )
    env = gym.wrappers.TransformReward(env, lambda reward: origin + unit * reward)
    plain_return = (train(env).mean_return - 10 * origin) / unit
    assert plain_return == pytest.approx(train(Signs()).mean_return, abs=0.11)


@pytest.mark.parametrize("masks", ["info", "method"])
def test_masks_are_obeyed_and_dict_observations_are_taken_as_they_are(masks, tmp_path):
    env = Choices(Discrete(3, start=-1), masks)
    result = train(env, longer(1500, units=64), out=tmp_path)
    assert result.mean_return > 8.5
    policy = he.QPolicy.load(tmp_path / "policy.bin")
    observation = {"signs": np.float32([-0.8, 0]), "banned": 0}
    assert policy.predict(observation)[0] == -1
    assert policy.predict(observation, action_masks=[0, 1, 0])[0] == 0


def test_a_room_is_learnt_from_its_pixels():
    room = "MiniGrid-Empty-5x5-v0"
    result = train(room, he.QOptions(seed=0, target=0.9, validation_episodes=5))
    assert result.reached_target
    assert result.steps < 10_000
    pixels = ge.make(room, cipher="none")
    assert result.predict(pixels.reset()[0])[0] in pixels.action_space
    with pytest.raises(ValueError, match='cipher="none"'):
        result.predict(gym.make(room).reset()[0])


def test_a_slow_envs_action_is_held_while_its_observations_follow_each_other():
    policy = dataclasses.replace(train(Signs()).policy, hold=3)
    path = np.linspace([0.5, -0.5], [-0.7, 0.7], 13)
    held = [policy.predict(observation)[0] for observation in path]
    assert held == np.repeat(policy.predict(path)[0][::3], 3)[:13].tolist()
    assert [policy.predict(np.array(far))[0] for far in ([2, -2], [-2, 2], [2, -2])] == [2, 1, 2]


def test_a_lucky_validation_does_not_end_the_run():
    def stops(*samples):
        remaining = iter(samples)
        standing = Standing()
        standing.validate(lambda kind, episodes: np.resize(next(remaining), episodes), 100, 10.0, False)
        return standing.is_done(10.0)

    assert stops([11.0], [11.0], [11.0])
    assert not stops([11.0], [1.0, 21.0])
    assert not stops([11.0], [12.0], [9.9])


def test_without_a_target_it_stops_once_it_gains_no_more():
    result = train(Choices(Discrete(2)), longer(50_000, target=None, units=32))
    assert result.reached_target is None
    assert result.mean_return > 9
    assert result.steps < 25_000


def test_a_killed_owner_and_a_killed_provider_go_on(tmp_path):
    servers = []

    def start_provider():
        service = he.ReplayService(tmp_path / "provider")
        servers.append((remote.Server(service, port=0), service))

    def stop_provider():
        for part in servers[-1]:
            part.close()

    class Eventful(Signs):
        steps_in_all = 0

        def step(self, action):
            self.steps_in_all += 1
            # The survey takes the first 4,090.
            if self.steps_in_all == 4090 + 200:
                stop_provider()
                start_provider()
            if self.steps_in_all == 4090 + 500:
                raise KeyboardInterrupt
            return super().step(action)

    run = functools.partial(
        he.train_q, options=BRIEF, out=tmp_path / "owner", provider=lambda: remote.connect(servers[-1][0].url)
    )
    start_provider()
    with pytest.raises(KeyboardInterrupt):
        run(Eventful())
    key_file = (tmp_path / "owner" / "replay.key").rename(tmp_path / "moved.key")
    with pytest.raises(WrongKeyError, match="Pass that key's file"):
        run(Signs())
    with pytest.raises(ValueError, match="Use the provider and the folder that it had"):
        run(Signs(), key=key_file, provider=None)
    result = run(Signs(), key=key_file)
    stop_provider()
    assert len(servers) == 2
    assert (result.resumed_at, result.steps, result.updates) == (316, 700, 12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encrypted": True}, "another mode"),
        ({"options": longer(700, units=8)}, "number of units"),
        ({"options": longer(700, discount=0.5)}, "another discount"),
        ({"env": "CartPole-v1"}, "another env"),
    ],
)
def test_another_runs_folder_is_refused_and_kept(changes, message, tmp_path):
    folder = shutil.copytree(FIXTURES / "q-clear-run-v1", tmp_path / "run")
    with pytest.raises(ValueError, match=message):
        train(**{"env": Signs(), "out": folder, **changes})
    assert (folder / "checkpoint.bin").read_bytes() == (
        FIXTURES / "q-clear-run-v1/checkpoint.bin"
    ).read_bytes()


@pytest.mark.parametrize(("version", "q_values"), [(1, [-0.0428, 0.1058]), (2, [-0.0972, 0.0671])])
def test_a_stored_policy_keeps_its_q_values_also_when_saved_again(version, q_values):
    stored = he.QPolicy.load(FIXTURES / f"q-clear-run-v{version}" / "policy.bin")
    for policy in stored, he.QPolicy.from_bytes(stored.to_bytes()):
        assert policy.features([[2, -2]])[0] @ policy.weights == pytest.approx(q_values, abs=1e-4)


@pytest.mark.parametrize("name", ["q-run-v1", "q-clear-run-v1", "q-clear-run-v2"])
def test_a_stored_run_goes_on(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    shutil.copy(FIXTURES / "replay-v1.key", folder / "replay.key")
    assert he.QPolicy.load(folder / "policy.bin").predict([[2, -2], [-2, 2]])[0].tolist() == [2, 1]
    result = train(Signs(), longer(700), encrypted=name == "q-run-v1", out=folder)
    assert (result.resumed_at, result.updates) == (320, 12)
    assert result.mean_return > 8.5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train Pendulum-v1 --method q", "needs a Discrete space"),
        ("train CartPole-v1 --method q --population 8", "--population means nothing to Q-learning"),
        ("train CartPole-v1 --steps 8", "--steps means nothing to evolution"),
        ("train CartPole-v1 --method q --backend pyfhel", "seal-python alone"),
        ("train CartPole-v1 --method q --discount 1", "below 1"),
        ("train CartPole-v1 --method q --units 5000", "from 1 to 2048"),
        ("serve --method q --target 3", "--target means nothing"),
    ],
)
def test_bad_commands_are_named_and_leave_no_folder(line, message, cli, tmp_path):
    assert message in cli(line, status=2)
    assert not list(tmp_path.glob("runs/*"))


def test_the_commands_train_locally_and_with_a_provider(cli, tmp_path):
    flags = "Signs-v0 --steps 330 --units 16 --validation-episodes 5 --target 11 --json"
    local = cli(f"train {flags} --method q")
    assert (local["steps"], local["reached_target"], local["encrypted"]) == (330, False, True)
    assert cli(f"train {flags} --method q")["resumed"]
    with he.ReplayService(tmp_path / "provider") as service, remote.Server(service, port=0) as server:
        connected = cli(f"connect {server.url} {flags}")
        assert "no replay key" in cli(f"connect {server.url} Signs-v0 --key missing.key", status=2)
    assert connected["updates"] == 6
    assert he.QPolicy.load(connected["policy"]).action_space == Signs().action_space
    assert len(list((tmp_path / "provider").rglob("*.chunk"))) == 5


def test_one_lucky_end_in_random_play_is_not_taken_for_a_fixed_length():
    class Corridor(Signs):
        """Only the first episode that is played past 600 steps ends for good, and it is the longest."""

        has_ended = False

        def step(self, action):
            observation, reward, *_ = super().step(action)
            terminated = self.steps == 601 and not self.has_ended
            truncated = self.steps == 600 and self.has_ended
            self.has_ended |= terminated
            return observation, reward - 2, terminated, truncated, {}

    _, habits, _ = study(Corridor(), "")
    assert (habits.fixed_length, habits.reward_origin) == (None, 0)


@pytest.mark.parametrize(
    ("env_id", "expected"), [("CartPole-v1", True), ("FrozenLake-v1", False), ("MountainCar-v0", False)]
)
def test_an_env_pays_to_survive_if_each_step_is_rewarded_until_a_failure(env_id, expected):
    _, habits, _ = study(as_inputs(gym.make(env_id)), "")
    assert habits.pays_to_survive == expected


def test_play_is_random_until_the_first_reward():
    env = Signs()
    inputs, habits, _ = study(env, "")
    explorer = Explorer(env, RandomFeatures.draw(inputs, 8, seed=0), habits, 0.9, seed=0)
    actions = [explorer.decide(np.zeros((8, 2)), 0, 1).action for _ in range(400)]
    assert 0.4 < np.mean(actions) < 0.6
