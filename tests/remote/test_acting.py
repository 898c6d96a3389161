import os
import signal
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from remote.wire import recording
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from toys import random_policy
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

import gym_encrypt as ge
from gym_encrypt import he, remote
from gym_encrypt.acting.polynomial.dialogue import Observations, PublicKey, Ready, Scores
from gym_encrypt.acting.polynomial.units import Shape
from gym_encrypt.acting.task import Task
from gym_encrypt.protocol.messages import decode, encode

BALANCE = he.PolynomialPolicy([[[0, 0, 0, 0], [0.1, 0.5, 10, 2]]])
ENV = gym.make("CartPole-v1")
KEY = ge.HEKey.generate(layers=(4, 2))
SCRIPT = [
    encode(Task(4, 2, None)),
    encode(PublicKey(KEY.public().to_bytes())),
    encode(Observations(KEY.encrypt_batch([[0, 0, 1, 0]]).tobytes())),
]


@pytest.fixture(scope="module")
def server():
    with remote.PolicyServer(BALANCE, port=0) as serving:
        yield serving


def scores(actor, x):
    client = actor._conversation.client
    return np.concatenate(
        [client.scores(x[i : i + client.most_rows]) for i in range(0, len(x), client.most_rows)]
    )


def acts_well(policy):
    return policy.predict([[0, 0, 1, 0], [0, 0, -1, 0]])[0].tolist() == [1, 0]


def converse(url, script):
    """The provider's answer to the last message of ``script``."""
    with remote.connect(url, timeout=30) as link:
        answer = link.receive_bytes()
        for data in script:
            link.send_bytes(data)
            answer = link.receive_bytes()
        return answer


def test_serve_and_connect(run, tmp_path):
    BALANCE.save(tmp_path / "policy")
    result = run(f"connect {run('serve policy --port 0').url} CartPole-v1 --episodes 5").result()
    assert (result["mean_return"], result["steps"]) == (500, 2500)


def test_evaluate_policy_takes_it(server, backend):
    envs = make_vec_env("CartPole-v1", 3, seed=0)
    with remote.RemotePolicy(server.url, envs, backend=backend) as policy:
        assert evaluate_policy(policy, envs, 3)[0] == 500


def test_a_deep_policy_and_a_batch_beyond_one_message():
    for layers, count in ((4, 8, 8, 2), 3), ((4, 2), 2500):
        policy, x = random_policy(layers), np.random.default_rng(0).normal(size=(count, 4))
        with remote.PolicyServer(policy, port=0) as served, remote.RemotePolicy(served.url, ENV) as owner:
            np.testing.assert_allclose(scores(owner, x), policy(x), atol=0.01)
            assert np.mean(owner.predict(x)[0] == policy(x).argmax(axis=1)) > 0.99


def test_sixteen_owners_get_their_own_answers_beside_a_stalled_one(run, tmp_path):
    BALANCE.save(tmp_path / "policy")
    url, together = run("serve policy --port 0").url, threading.Barrier(16)

    def owner(number):
        with remote.RemotePolicy(url, ENV, timeout=30) as policy:
            together.wait(60)
            for x in np.random.default_rng(number).normal(size=(20, 1, 4)):
                np.testing.assert_allclose(scores(policy, x), BALANCE(x), atol=0.02)
            return policy._conversation.client.key.fingerprint

    with remote.connect(url) as stalled, ThreadPoolExecutor(16) as pool:
        # Half of a frame, and then nothing.
        stalled.socket.sendall(b"\x82\xfe\x10\x00mask")
        assert len(set(pool.map(owner, range(16)))) == 16


def test_traffic_holds_no_observation_and_no_secret_key(server):
    x = np.random.default_rng(0).normal(size=(5, 4))
    with recording(server.url) as (url, up, down), remote.RemotePolicy(url, ENV) as policy:
        for row in x:
            policy.predict(row)
        secret = policy._conversation.client.key._material.secret
    kinds = [type(decode(data, Task, PublicKey, Observations)).__name__ for data in up]
    assert kinds == ["Task", "PublicKey", *["Observations"] * 5]
    traffic = b"".join(up + down)
    hidden = [secret[start : start + 16] for start in range(96, 16000, 500)]
    hidden += [pair.astype(kind).tobytes() for pair in x.reshape(-1, 2) for kind in ("f4", "f8")]
    assert not any(part in traffic for part in hidden)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([SCRIPT[0][:-3]], "truncated"),
        ([SCRIPT[0], SCRIPT[1][:-100]], "truncated"),
        ([SCRIPT[2]], "out of order"),
        ([*SCRIPT[:2], SCRIPT[1]], "out of order"),
        ([SCRIPT[0][:6] + b"\x01" + SCRIPT[0][7:]], "version 1"),
        ([encode(Task(5, 2, None))], "4 features"),
        ([SCRIPT[0], encode(PublicKey(ge.HEKey.generate().public().to_bytes()))], "layers"),
        (
            [
                SCRIPT[0],
                encode(PublicKey(ge.HEKey.generate(layers=(4, 2)).public().to_bytes())),
                SCRIPT[2],
            ],
            "under the key",
        ),
        (
            [*SCRIPT[:2], encode(Observations(KEY.encrypt_batch(np.zeros((1025, 4))).tobytes()))],
            "Split",
        ),
    ],
)
def test_bad_messages_get_a_reason_while_others_are_served(server, script, message):
    with remote.RemotePolicy(server.url, ENV, reconnect=0) as other:
        with pytest.raises(ge.ProtocolError, match=message):
            decode(converse(server.url, script))
        assert acts_well(other)


@settings(max_examples=200)
@given(data=st.data(), stage=st.integers(0, 2))
def test_mutated_messages_never_break_the_server(server, data, stage):
    mutant = bytearray(SCRIPT[stage])
    at = data.draw(st.integers(0, min(len(mutant) - 1, 420)))
    kind = data.draw(st.sampled_from(["flip", "flip", "cut", "insert"]))
    if kind == "flip":
        mutant[at] ^= data.draw(st.integers(1, 255))
    else:
        mutant[at : None if kind == "cut" else at] = data.draw(st.binary(min_size=1, max_size=9))
    try:
        # It may have changed a number that can be anything, such as a coefficient.
        decode(converse(server.url, [*SCRIPT[:stage], bytes(mutant)]), (Shape, Ready, Scores)[stage])
    except ge.ProtocolError as refusal:
        assert "other side says" in str(refusal) and "provider failed" not in str(refusal)
    scores = KEY.decrypt(decode(converse(server.url, SCRIPT), Scores).ciphertext)
    np.testing.assert_allclose(scores, [[0, 10]], atol=0.02)


def test_sizes_are_refused_on_the_frame_header():
    with remote.PolicyServer(BALANCE, port=0, limits=remote.Limits(message_bytes=1000)) as small:
        assert decode(converse(small.url, SCRIPT[:2]), Ready)
        with pytest.raises(ge.ProtocolError, match="too big"):
            converse(small.url, SCRIPT)
        with remote.connect(small.url, timeout=30) as link:
            link.receive_bytes()
            link.socket.sendall(b"\x82\xff" + struct.pack(">Q", 1 << 40) + b"mask")
            with pytest.raises(ge.ProtocolError, match="too big"):
                link.receive_bytes()
    limits = remote.Limits(key_bytes=1000)
    with (
        remote.PolicyServer(BALANCE, port=0, limits=limits) as small,
        pytest.raises(ge.ProtocolError, match="too big"),
    ):
        remote.RemotePolicy(small.url, ENV)


def test_limits_on_connections_and_idle_time():
    with remote.PolicyServer(BALANCE, port=0, limits=remote.Limits(connections=1)) as served:
        with remote.RemotePolicy(served.url, ENV) as idle:
            with pytest.raises(ConnectionError, match="limit of connections"):
                remote.RemotePolicy(served.url, ENV)
            # A limit that only the next connection gets, so that no slow clock can drop a working owner.
            served.limits = remote.Limits(idle_seconds=0.5)
            with remote.connect(served.url) as silent:
                served.limits = remote.Limits()
                silent.expect_service("act")
                with pytest.raises(ConnectionError, match="Nothing moved"):
                    silent.receive(Shape)
            assert acts_well(idle)
        assert served.wait_until_idle(120)


def test_an_owner_that_was_dropped_starts_over():
    with remote.PolicyServer(BALANCE, port=0) as served, remote.RemotePolicy(served.url, ENV) as policy:
        policy._conversation.link.socket.shutdown(socket.SHUT_RDWR)
        assert acts_well(policy)


def test_no_call_hangs_on_a_frozen_or_dead_provider(run, tmp_path):
    BALANCE.save(tmp_path / "policy")
    provider = run("serve policy --port 0")
    with (
        remote.RemotePolicy(provider.url, ENV, reconnect=0) as policy,
        remote.connect(provider.url) as link,
    ):
        link.receive_bytes()
        os.kill(provider.process.pid, signal.SIGSTOP)
        os.waitpid(provider.process.pid, os.WUNTRACED)
        link.timeout = policy._conversation.link.timeout = 0.2
        with pytest.raises(ConnectionError, match="sent nothing"):
            acts_well(policy)
        with pytest.raises(ConnectionError, match="took nothing"):
            link.send_bytes(bytes(64 << 20))
        provider.stop()
        with pytest.raises(ConnectionError, match="Cannot reach"):
            acts_well(policy)


@pytest.fixture
def secrets(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "token").write_text("correct horse battery staple\n")
    (tmp_path / "windows").write_bytes(b"\xef\xbb\xbfcorrect horse battery staple\r\n\r\n")
    (tmp_path / "wrong").write_text("incorrect horse battery staple")
    return tmp_path


def test_tls_and_tokens(secrets, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    security = remote.Security(secrets / "token", secrets / "server.pem")
    with remote.PolicyServer(BALANCE, port=0, security=security) as served:

        def owner(token, authority="ca.pem", url=served.url):
            trust = remote.Security(token and secrets / token, authority=authority and secrets / authority)
            with remote.RemotePolicy(url, ENV, security=trust) as policy:
                return acts_well(policy)

        assert served.url.startswith("wss://") and owner("token") and owner("windows")
        for token in "wrong", None:
            with pytest.raises(ge.ProtocolError, match="refused the token"):
                owner(token)
        for authority in "other.pem", None:
            with pytest.raises(ge.ProtocolError, match="certificate"):
                owner("token", authority)
        with pytest.raises(ge.ProtocolError, match="certificate"):
            owner("token", url=served.url.replace("127.0.0.1", "localhost"))
        monkeypatch.setenv("GYM_ENCRYPT_TOKEN", "correct horse battery staple")
        assert owner(None)
    assert "horse" not in caplog.text


def test_beyond_loopback_needs_tls_and_a_token(secrets, monkeypatch):
    # Should a guard fail, nothing may be bound or dialled.
    for name in "bind", "connect":
        monkeypatch.setattr(socket.socket, name, lambda *_: pytest.fail("a socket was used"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a name was looked up"))
    for security in None, remote.Security(secrets / "token"), remote.Security(None, secrets / "server.pem"):
        with pytest.raises(ValueError, match="needs TLS and a token"):
            remote.PolicyServer(BALANCE, host="0.0.0.0", port=0, security=security)
    with pytest.raises(ValueError, match="wss://"):
        remote.RemotePolicy("ws://provider.invalid", ENV)


def test_threads_share_one_policy(server):
    def ask(sign):
        return {int(policy.predict([0, 0, sign, 0])[0]) for _ in range(100)}

    with remote.RemotePolicy(server.url, ENV, reconnect=0) as policy, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, [-1, 1, -1, 1])) == [{0}, {1}, {0}, {1}]


def test_a_redirect_is_not_followed(server):
    def redirect(connection, request):
        response = connection.respond(302, "")
        response.headers["Location"] = server.url
        return response

    with serve(print, "127.0.0.1", 0, process_request=redirect) as first:
        threading.Thread(target=first.serve_forever, daemon=True).start()
        with pytest.raises(ge.ProtocolError, match="redirects"):
            remote.RemotePolicy(f"ws://127.0.0.1:{first.socket.getsockname()[1]}", ENV)


def test_tls_sends_no_session_ticket(secrets):
    # One that arrives while the owner writes its request can break the handshake.
    security = remote.Security(None, secrets / "server.pem", authority=secrets / "ca.pem")
    with (
        remote.PolicyServer(BALANCE, port=0, security=security) as served,
        remote.connect(served.url, security) as link,
    ):
        link.receive_bytes()
        assert not link.socket.session.has_ticket


def test_the_network_uses_pyfhel_only_when_asked(pyfhel, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "seal", None)
    monkeypatch.delitem(sys.modules, "gym_encrypt.lattice.backends.seal_binding")
    with pytest.raises(ge.MissingExtraError):
        remote.PolicyServer(BALANCE, port=0)
    with pytest.raises(ge.MissingExtraError):
        remote.TrainingServer(tmp_path, port=0)
    with remote.PolicyServer(BALANCE, port=0, backend=pyfhel) as served:
        with pytest.raises(ge.MissingExtraError):
            remote.RemotePolicy(served.url, ENV)
        with remote.RemotePolicy(served.url, ENV, backend=pyfhel) as policy:
            assert acts_well(policy)


def test_connect_obeys_masks_and_takes_a_factory_with_keywords(run, tmp_path):
    source = "from toys import SPACES, Choices\ndef make(masks): return Choices(SPACES[0], masks)\n"
    (tmp_path / "plant.py").write_text(source)
    he.PolynomialPolicy([np.zeros((3, 4))], [[2, 0, 1]]).save(tmp_path / "policy")
    url = run("serve policy --port 0").url
    result = run(f"connect {url} plant:make --env-kwarg masks=info --envs 3 --episodes 7").result()
    assert result["steps"] == 70


def test_text_is_refused_and_fragments_are_joined(server):
    with connect(server.url, proxy=None) as other:
        other.recv()
        other.send([SCRIPT[0][:9], SCRIPT[0][9:]])
        assert decode(other.recv(), Shape).layers == [4, 2]
        other.send("text")
        with pytest.raises(ge.ProtocolError, match="binary"):
            decode(other.recv())


def test_a_web_page_cannot_connect(server):
    with (
        pytest.raises(InvalidStatus, match="403"),
        connect(server.url, origin="https://page.invalid", proxy=None),
    ):
        pass
