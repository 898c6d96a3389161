import asyncio
import socket
import ssl
from dataclasses import replace

import pytest

from gym_encrypt import fleet
from gym_encrypt.fleet.links import Links

LOCAL = [fleet.Party(port=port) for port in (7000, 7001, 7002)]


async def join(*networks):
    """Return, for each network, the peers that it accepted and its error."""
    links = [Links(network) for network in networks]
    errors = await asyncio.gather(*(link.open() for link in links), return_exceptions=True)
    await asyncio.gather(*(link.close() for link in links))
    return [(sorted(link.peers), error) for link, error in zip(links, errors, strict=True)]


async def connect(party, listening):
    """Connect to ``party`` as soon as the task ``listening`` has opened its port."""
    while True:
        await asyncio.sleep(0.01)
        try:
            return await asyncio.open_connection(party.host, party.port)
        except ConnectionRefusedError:
            assert not listening.done()


JOINED = [([1, 2], None), ([0, 2], None), ([0, 1], None)]


def test_parties_bind_loopback_only(monkeypatch):
    bound, start_server = [], asyncio.start_server

    async def observed(*args, **kwargs):
        server = await start_server(*args, **kwargs)
        bound.extend(listener.getsockname()[0] for listener in server.sockets)
        return server

    monkeypatch.setattr(asyncio, "start_server", observed)
    parties = fleet.local_parties()
    assert asyncio.run(join(*(fleet.Network(parties, i) for i in range(3)))) == JOINED
    assert bound == ["127.0.0.1"] * 2


def test_a_stray_connection_does_not_end_the_wait():
    parties = fleet.local_parties()

    async def scenario():
        last = asyncio.create_task(join(fleet.Network(parties, 2)))
        reader, writer = await connect(parties[2], last)
        writer.write(b"GET / HTTP/1.1\r\nHost: fleet.test\r\n\r\n")
        assert await reader.read() == b""
        writer.close()
        return await join(fleet.Network(parties, 0), fleet.Network(parties, 1)) + await last

    assert asyncio.run(scenario()) == JOINED


@pytest.mark.parametrize("held", [1, 3], ids=["another party's", "an outsider's"])
@pytest.mark.parametrize(("impostor", "honest"), [(0, 2), (2, 0)], ids=["dialling", "listening"])
def test_a_party_needs_its_own_certificate(pinned_parties, identities, held, impostor, honest):
    posing = list(pinned_parties)
    posing[1] = replace(posing[1], certificate=identities[impostor][0])
    posing[impostor] = replace(posing[impostor], certificate=identities[held][0])
    honest_links = Links(fleet.Network(pinned_parties, honest, key=identities[honest][1]))
    posing_links = Links(fleet.Network(posing, impostor, key=identities[held][1]))

    async def scenario():
        attempts = [asyncio.create_task(links.open()) for links in (honest_links, posing_links)]
        # The dialling side is the one that always learns of a refusal.
        dialler = honest_links if honest < impostor else posing_links
        while not (honest_links.peers or was_refused(dialler) or attempts[0].done()):
            await asyncio.sleep(0)
        for attempt in attempts:
            attempt.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
        await asyncio.gather(honest_links.close(), posing_links.close())
        return was_refused(dialler)

    assert asyncio.run(scenario())
    assert not honest_links.peers


def was_refused(links):
    return "was dropped" in links._last_failure or "CERTIFICATE_VERIFY_FAILED" in links._last_failure


def test_links_need_tls_1_3(pinned_parties, identities):
    tls = fleet.Network(pinned_parties, 0, key=identities[0][1]).tls
    assert tls.client.minimum_version == tls.server.minimum_version == ssl.TLSVersion.TLSv1_3


def test_a_party_of_the_first_protocol_is_dropped():
    """Version 1 opened its zero tests with no mask."""
    parties = fleet.local_parties()
    links = Links(fleet.Network(parties, 2))

    async def scenario():
        attempt = asyncio.create_task(links.open())
        reader, writer = await connect(parties[2], attempt)
        writer.write(b"gym-encrypt fleet 1\0")
        reply = await reader.read(1)
        writer.close()
        attempt.cancel()
        await links.close()
        return reply

    assert asyncio.run(scenario()) == b""


def test_the_right_certificates_are_accepted(pinned_parties, identities):
    networks = [fleet.Network(pinned_parties, i, key=identities[i][1]) for i in range(3)]
    assert asyncio.run(join(*networks)) == JOINED


def test_an_absent_party_is_named():
    parties = fleet.local_parties()
    [(_, error)] = asyncio.run(join(fleet.Network(parties, 1, timeout=0.1)))
    assert isinstance(error, fleet.FleetError)
    assert f"party 0 (127.0.0.1:{parties[0].port}) and party 2" in str(error)


def test_a_taken_port_is_named():
    parties = fleet.local_parties()
    with socket.create_server((parties[2].host, parties[2].port)):
        [(_, error)] = asyncio.run(join(fleet.Network(parties, 2)))
    assert f"Cannot listen on 127.0.0.1:{parties[2].port}" in str(error)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fleet.Network([*LOCAL[:2], fleet.Party(host="car.invalid", port=1)], 0), "not a loopback"),
        (lambda: fleet.Network(LOCAL, 1, listen="0.0.0.0"), "not a loopback"),
        (lambda: fleet.Network(LOCAL, 1, listen=""), "not a loopback"),
        (lambda: fleet.Network(LOCAL, 0, key="party.key"), "only partly"),
        (lambda: fleet.Network(LOCAL[:2], 0), "3 to 7 parties"),
        (lambda: fleet.Network([fleet.Party(port=port) for port in range(1, 9)], 0), "3 to 7 parties"),
        (lambda: fleet.Network([LOCAL[0]] * 3, 0), "same host and port"),
        (lambda: fleet.Network(LOCAL, 3), "from 0 to 2"),
        (lambda: fleet.Network(LOCAL, 0, timeout=float("inf")), "finite"),
        (lambda: fleet.Party(port=0), "from 1 to 65535"),
    ],
)
def test_unsafe_or_senseless_settings_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_unusable_credentials_are_refused(pinned_parties, identities):
    first, second, third = pinned_parties
    key = identities[0][1]
    with pytest.raises(ValueError, match="private key of party 1"):
        fleet.Network(pinned_parties, 1, key=key)
    with pytest.raises(ValueError, match="same key"):
        fleet.Network([first, second, replace(third, certificate=second.certificate)], 0, key=key)
    with pytest.raises(ValueError, match="no PEM certificate"):
        fleet.Network([first, second, replace(third, certificate=key)], 0, key=key)
    with pytest.raises(ValueError, match="only partly"):
        fleet.Network(pinned_parties, 0)
