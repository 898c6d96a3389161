"""What each party sees. Each test runs again without the mask that it guards, and must then fail."""

import contextlib
import copy
import os
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import gym_encrypt as ge
from gym_encrypt import container, he
from gym_encrypt.acting.shares import secrecy
from gym_encrypt.acting.shares.field import PRIME, signed
from gym_encrypt.lattice import hazmat
from gym_encrypt.protocol import LocalLink

ENV = gym.make("CartPole-v1")
HERE = [0.1, 0, 0.1, 0]
THERE = [-1, 2, -0.1, 1]
# The chance that a test of a sound protocol fails.
ALARM = 1e-9


def exported(seed, env=ENV, outputs=2):
    """Policies with the same plan and other weights, which all take the last action, or the highest."""
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, outputs))
    network[-1].bias.data[-1] = 3 + seed
    return he.export(network, env, bounds=(-5, 5), steps=10)


POLICIES = exported(0), exported(1)


@pytest.fixture
def traffic(monkeypatch):
    """The messages that go up to the provider and down to the owner."""
    seen = {"up": [], "down": []}
    send, receive = LocalLink.send_bytes, LocalLink.receive_bytes

    def sending(link, data):
        seen["up"].append(container.unpack(data, 2, ""))
        send(link, data)

    def receiving(link):
        data = receive(link)
        seen["down"].append(container.unpack(data, 2, ""))
        return data

    monkeypatch.setattr(LocalLink, "send_bytes", sending)
    monkeypatch.setattr(LocalLink, "receive_bytes", receiving)
    # With nothing prepared in the background, the order of messages does not depend on the clock.
    monkeypatch.setattr("gym_encrypt.acting.shares.stocks.Needs.is_stocked", lambda *_: True)
    return seen


def words(messages):
    return np.concatenate([np.frombuffer(each.blobs[0], "<i8") for each in messages if each.kind == "Masked"])


def view(traffic, way, policy, observation, **options):
    """The outline of one party's view of many equal actions, and its words, one row for each action."""
    traffic[way].clear()
    with he.LocalPolicy(policy, ENV) as actor:
        actions = {int(actor.predict(observation, **options)[0]) for _ in range(60)}
    outline = [(each.kind, each.fields, [len(blob) for blob in each.blobs]) for each in traffic[way]]
    return actions, outline, words(traffic[way]).reshape(60, -1) / PRIME


def assert_alike(one, other):
    """Each word is uniform in both views, and so are its changes from one word and one action to the next."""
    assert one[1] == other[1]
    for rows in one[2], other[2]:
        for values in rows, np.diff(rows, axis=0) % 1, np.diff(rows, axis=1) % 1:
            assert stats.kstest(values, "uniform").pvalue.min() > ALARM / values.shape[1]


@contextlib.contextmanager
def without(monkeypatch, mask):
    """Take away the masks of some shape. A test of secrecy must then fail."""
    if mask is None:
        yield
        return
    uniform = secrecy.uniform

    def draw(*shape):
        caller = sys._getframe(1)
        is_target = (type(caller.f_locals.get("self")).__name__, caller.f_code.co_name) == mask
        return np.ones(shape, np.int64) if is_target else uniform(*shape)

    monkeypatch.setattr(secrecy, "uniform", draw)
    with pytest.raises(AssertionError):
        yield


@pytest.mark.parametrize("mask", [None, ("OwnerPreparation", "layer"), ("OwnerPreparation", "dots")])
def test_the_providers_view_is_the_same_for_other_observations_and_masks(traffic, monkeypatch, mask):
    with without(monkeypatch, mask):
        one = view(traffic, "up", POLICIES[0], HERE)
        other = view(traffic, "up", POLICIES[0], THERE, action_masks=[1, 0])
        assert_alike(one, other)
    assert (one[0], other[0]) == ({1}, {0})


@pytest.mark.parametrize("mask", [None, ("ProviderPreparation", "dots")])
def test_the_owners_view_is_the_same_for_other_weights_that_take_the_same_action(traffic, monkeypatch, mask):
    with without(monkeypatch, mask):
        one, other = (view(traffic, "down", policy, HERE) for policy in POLICIES)
        assert_alike(one, other)
    assert one[0] == other[0] == {1}
    assert POLICIES[0].plan.to_bytes() == POLICIES[1].plan.to_bytes()


def test_a_box_action_is_clipped_and_rounded_before_it_is_opened(traffic):
    env = gym.wrappers.TransformAction(ENV, lambda action: 0, gym.spaces.Box(-1, 1, (1,)))
    for seed in range(2):
        with he.LocalPolicy(exported(seed, env, 1), env) as actor:
            run = actor._conversation.client._run
            opened = []
            run.actions = lambda values, opened=opened: opened.append(signed(values)) or np.zeros((1, 1))
            actor.predict([HERE] * 50)
        # The scores are near 3 and 4. What is opened is the top of the range, give or take one step.
        steps = opened[0] / (PRIME / 8) * 4096 - 4096
        assert abs(steps).max() <= 0.51 and steps.std() > 0.1


def first_reply(traffic, policy):
    """The owner's secrets and its first request for the first layer, with the provider's reply."""
    actor = he.LocalPolicy(policy, ENV)
    actor.prepare(1)
    owner = actor._conversation.client._preparation
    request, reply = (
        next(m for m in traffic[way] if m.kind == "Ciphertexts").blobs[0] for way in ("up", "down")
    )
    return owner, request[: hazmat.ciphertext_bytes(secrecy.PARAMETERS, 3)], reply


@pytest.mark.parametrize("mask", [None, ("ProviderPreparation", "_answer")])
def test_dividing_a_decrypted_reply_by_its_request_gives_no_weight(traffic, monkeypatch, mask):
    with without(monkeypatch, mask):
        owner, *payloads = first_reply(traffic, POLICIES[0])
        asked, got = (
            owner.encoder.decode_uint64(
                owner._decryptor.decrypt(owner.context.from_cipher_str(payload))
            ).tolist()
            for payload in payloads
        )
        weights = set(((POLICIES[0].weights[0].matrix + PRIME // 2) % PRIME).ravel().tolist())
        quotients = {
            (y - shift) * pow(x, -1, PRIME) % PRIME
            for x, y in zip(asked, got, strict=True)
            if x
            for shift in (0, 1)
        }
        assert not quotients & weights


@pytest.mark.parametrize("refreshed", [True, False])
def test_a_reply_is_no_function_of_its_request_and_the_weights(monkeypatch, refreshed):
    """If it were, dividing its polynomials by the request's would give the weights, or confirm a guess."""
    policy = POLICIES[0]
    party = secrecy.Party(policy.plan, is_owner=True)
    owner = secrecy.OwnerPreparation(party)
    layer = policy.plan.layers[0]
    factors = secrecy.Factors(policy.plan, {layer: policy.weights[0].matrix})
    provider = secrecy.ProviderPreparation(party, factors, owner.public_key)
    if not refreshed:
        # The mask is still added, but not as a new encryption.
        monkeypatch.setattr(
            provider, "_encryptor", type("Plain", (), {"encrypt": staticmethod(lambda plain: plain)})
        )
        plain_adder = {"add_inplace": factors.evaluator.add_plain_inplace}
        plain_adder["mod_switch_to_inplace"] = factors.evaluator.mod_switch_to_inplace
        evaluator = type("Evaluator", (), {name: staticmethod(call) for name, call in plain_adder.items()})
    request = owner._encryptor.encrypt_symmetric(owner.encode(secrecy.uniform(8192)))
    product = factors.evaluator.multiply_plain(request, factors.encode(secrecy.uniform(8192)))
    guess = factors.evaluator.mod_switch_to(product, factors.context.last_parms_id()).to_string()
    if not refreshed:
        monkeypatch.setattr(factors, "evaluator", evaluator)
    reply = provider._make_safe(product, secrecy.uniform(8192))
    second = [np.frombuffer(payload[-8 * 8192 :], "<u8") for payload in (reply, guess)]
    assert (np.mean(second[0] == second[1]) < 0.01) == refreshed


@pytest.mark.parametrize("switched", [True, False])
def test_a_replys_noise_does_not_tell_large_weights_from_small(monkeypatch, switched):
    policy = POLICIES[0]
    party = secrecy.Party(policy.plan, is_owner=True)
    owner = secrecy.OwnerPreparation(party)
    factors = secrecy.Factors(policy.plan, {})
    provider = secrecy.ProviderPreparation(party, factors, owner.public_key)
    if not switched:
        monkeypatch.setattr(
            factors, "context", type("Top", (), {"last_parms_id": factors.context.first_parms_id})
        )
    budgets = []
    for weights in np.ones(8192, np.int64), secrecy.uniform(8192):
        request = owner._encryptor.encrypt_symmetric(owner.encode(secrecy.uniform(8192)))
        reply = provider._make_safe(
            factors.evaluator.multiply_plain(request, factors.encode(weights)), weights
        )
        budgets.append(owner._decryptor.invariant_noise_budget(owner.context.from_cipher_str(reply)))
    assert (abs(budgets[0] - budgets[1]) <= 1) == switched and min(budgets) >= 4


def test_the_parameters_give_the_bound_that_is_stated():
    parameters = secrecy.PARAMETERS
    assert sum(prime.bit_length() for prime in parameters.primes) <= 214 and parameters.degree == 8192
    noise = 21.5 * parameters.degree * PRIME / 2 + 2**14
    assert 2 * parameters.degree * noise / (parameters.primes[1] * parameters.primes[2]) < 2**-42


def test_masks_beyond_the_prime_are_drawn_again(monkeypatch):
    draws = iter(
        [np.int64([5, PRIME, -1, 7]).tobytes(), np.int64([PRIME + 1, 2]).tobytes(), np.int64([3]).tobytes()]
    )
    monkeypatch.setattr(secrecy.os, "urandom", lambda size: next(draws))
    assert secrecy.uniform(4).tolist() == [5, 3, 2, 7]


def assert_no_word_repeats(messages):
    sent = words(messages)
    assert len(sent) > 1000 and len(np.unique(sent)) >= len(sent) - 1


def test_no_mask_serves_twice_through_copy_pickle_error_and_reconnection(traffic, monkeypatch):
    actor = he.LocalPolicy(POLICIES[0], ENV)
    actor.prepare(4)
    for each in copy.copy(actor), copy.deepcopy(actor), pickle.loads(pickle.dumps(actor)), actor:
        assert each.predict(HERE)[0] == 1
    client = actor._conversation.client
    for clone in copy.deepcopy, pickle.dumps, copy.copy:
        with pytest.raises(TypeError, match="serve once"):
            clone(client._party.dot_masks)

    def lose(link):
        raise KeyboardInterrupt

    with monkeypatch.context() as broken:
        broken.setattr(LocalLink, "receive_bytes", lose)
        with pytest.raises(KeyboardInterrupt):
            actor.predict(HERE)
    with pytest.raises(ConnectionError):
        client.act(np.array([HERE]), None)
    assert actor.predict(HERE)[0] == 1
    actor.close()
    assert actor.predict(HERE)[0] == 1
    assert_no_word_repeats(traffic["up"])
    assert_no_word_repeats(traffic["down"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_mask_serves_twice_through_a_fork(traffic, tmp_path):
    actor = he.LocalPolicy(POLICIES[0], ENV)
    actor.prepare(4)
    stock = actor._conversation.client._party.dot_masks
    child = os.fork()
    if not child:
        try:
            with pytest.raises(ge.ProtocolError, match="another process"):
                stock.take(1)
            assert actor.predict(HERE)[0] == 1
            np.save(tmp_path / "words.npy", words(traffic["up"]))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    actor.predict(HERE)
    theirs = np.load(tmp_path / "words.npy")
    assert len(theirs) > 100 and len(np.intersect1d(theirs, words(traffic["up"]))) == 0
