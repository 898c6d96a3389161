"""A run's folder: resuming, and keeping other runs out."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation
from toys import Reach, Signs

import gym_encrypt as ge
from gym_encrypt import he, remote

SMALL = functools.partial(he.Options, population=16, episodes=4, seed=0)
clear = functools.partial(he.train, encrypted=False)


class Interrupt(Exception):
    pass


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.mark.parametrize("hidden", [(), (80,)])
@pytest.mark.parametrize("generation", [3, 11])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, hidden, generation):
    def stop(point):
        if point.generation == generation:
            raise Interrupt

    run = functools.partial(clear, Signs, SMALL(hidden=hidden, generations=12, target=99))
    with pytest.raises(Interrupt):
        run(out=tmp_path, on_round=stop)
    resumed, unbroken = run(out=tmp_path), run()
    assert resumed.curve == unbroken.curve and resumed.steps < unbroken.steps
    assert (resumed.resumed_at, unbroken.resumed_at) == (generation, None)
    np.testing.assert_allclose(resumed.policy.to_vector(), unbroken.policy.to_vector())
    with pytest.raises(ge.FormatError, match="another folder"):
        clear(Signs, SMALL(population=8), out=tmp_path)


def signs(factor=1):
    return TransformObservation(Signs(), lambda x: x * np.float32(factor), Signs.observation_space)


class Twin(Signs):
    spec = None


@pytest.mark.parametrize(
    ("first", "second", "keywords"),
    [
        (Signs, Twin, {}),
        (Signs, signs, {}),
        (Reach, lambda: Reach(high=2), {}),
        (Reach, Reach, {"reward_unit": 2}),
        ("FrozenLake-v1", gym.make("FrozenLake-v1", is_slippery=False), {}),
        (signs, lambda: signs(-1), {}),
    ],
    ids=["name", "wrappers", "actions", "keywords", "spec", "behaviour"],
)
def test_a_checkpoint_refuses_another_env_and_stays_as_it_was(tmp_path, first, second, keywords):
    clear(first, SMALL(generations=4), out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"another folder|action space"):
        clear(second, SMALL(), out=tmp_path, env_kwargs=keywords)
    assert contents(tmp_path) == before


def test_a_provider_resumes_only_with_an_env_that_it_knows(tmp_path):
    def join(env):
        with remote.TrainingServer(tmp_path, SMALL(generations=4), port=0) as server:
            return remote.join_training(server.url, env, seed=0)

    join(signs)
    with pytest.raises(ge.ProtocolError, match="another env"):
        join(Twin)
    with pytest.raises(ge.ProtocolError, match="here it earns"):
        join(lambda: signs(-1))
    assert join(signs).mean_return > 9


def test_a_finished_run_goes_on_if_its_policy_falls_short(tmp_path):
    first = clear(signs, SMALL(), out=tmp_path)
    again = clear(lambda: signs([1, 0.6]), SMALL(), out=tmp_path)
    # The stored map scales the features as it did, so the policy now errs near the boundary.
    assert first.reached_target and again.generations > first.generations


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_run_keeps_its_mode(tmp_path, encrypted):
    assert he.train(Signs, SMALL(generations=1), out=tmp_path, encrypted=encrypted).encrypted is encrypted
    with pytest.raises(ge.FormatError, match="another folder"):
        he.train(Signs, SMALL(), out=tmp_path, encrypted=not encrypted)
    if not encrypted:
        with pytest.raises(ge.FormatError, match="in the clear"):
            remote.TrainingServer(tmp_path, SMALL(), port=0)


@pytest.mark.parametrize("when", ["before", "between", "during"])
def test_a_foreign_policy_is_never_overwritten(tmp_path, when):
    foreign = he.PolynomialPolicy([[[1, 2], [3, 4]]])

    def plant(point=None):
        foreign.save(tmp_path / "policy.bin")

    if when == "between":
        clear(Signs, SMALL(generations=1), out=tmp_path)
    if when != "during":
        plant()
        with pytest.raises(ValueError, match=r"not from this run|another folder"):
            remote.TrainingServer(tmp_path, SMALL(), port=0)
    with pytest.raises(ValueError, match="not from this run"):
        clear(Signs, SMALL(), out=tmp_path, on_round=plant)
    assert he.PolynomialPolicy.load(tmp_path / "policy.bin").weights[0].tolist() == [[1, 2], [3, 4]]


def test_a_crash_between_the_checkpoint_and_the_policy_loses_nothing(tmp_path):
    policies = []
    options = SMALL(generations=1)
    first = clear(Signs, options, out=tmp_path, on_round=lambda _: policies.append(contents(tmp_path)))
    (tmp_path / "policy.bin").write_bytes(policies[0]["policy.bin"])
    clear(Signs, options, out=tmp_path)
    assert (
        he.PolynomialPolicy.load(tmp_path / "policy.bin").weights[0].tolist()
        == first.policy.weights[0].tolist()
    )


def test_a_folder_is_locked_while_in_use(tmp_path):
    with remote.TrainingServer(tmp_path, port=0):
        for start in lambda: clear(Signs, out=tmp_path), lambda: remote.TrainingServer(tmp_path, port=0):
            with pytest.raises(ValueError, match="Another run is using"):
                start()
    assert clear(Signs, SMALL(generations=1), out=tmp_path).generations == 1
