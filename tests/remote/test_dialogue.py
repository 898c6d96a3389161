"""A dialogue that the library has never heard of runs in one process and over the network."""

import contextlib

import pytest

import gym_encrypt as ge
from gym_encrypt import remote
from gym_encrypt.protocol import Count, Finished, LocalLink, Message, Service, Waiting, receive


class Guess(Message, frozen=True):
    number: Count


class Hint(Message, frozen=True):
    higher: bool


class Guessing(Service):
    name = "guess"

    def converse(self):
        while (guess := (yield from receive(Guess))).number != 37:
            if guess.number > 100:
                raise ValueError("Stay within 100.")
            yield Waiting()
            yield Hint(guess.number < 37)


@pytest.fixture(params=["in one process", "over the network"])
def link(request):
    with contextlib.ExitStack() as stack:
        if request.param == "in one process":
            link = LocalLink(Guessing())
        else:
            link = remote.connect(stack.enter_context(remote.Server(Guessing(), port=0)).url)
        link.expect_service("guess")
        yield stack.enter_context(link)


def test_many_rounds(link):
    low, high, guesses = 0, 100, []
    while True:
        guesses.append((low + high) // 2)
        link.send(Guess(guesses[-1]))
        reply = link.receive(Hint, Finished)
        if isinstance(reply, Finished):
            break
        low, high = (guesses[-1], high) if reply.higher else (low, guesses[-1])
    assert guesses == [50, 25, 37]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (Guess(101), "within 100"),
        (Guess(-1), "number"),
        (Guess("7"), "wrong type"),
        (Hint(True), "out of order"),
    ],
)
def test_a_bad_message_is_refused(link, message, reason):
    link.send(message)
    with pytest.raises((ge.ProtocolError, ValueError), match=reason):
        link.receive(Hint)
