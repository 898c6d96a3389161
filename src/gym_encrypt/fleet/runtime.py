"""MPyC, set up without its side effects and without its networking.

Every private attribute of MPyC that this package reaches, and every workaround of it, is in this file.
They hold for MPyC 0.11, which is why the ``fleet`` extra pins that version.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar
from unittest.mock import patch

from gym_encrypt.extras import require
from gym_encrypt.fleet.fixed_point import FRACTION_BITS
from gym_encrypt.fleet.links import Link

T = TypeVar("T")

STATISTICAL_SECURITY = 40

# MPyC sizes the mask in an array's truncation as if a product had no more fraction bits than its factors.
# And each key for shared randomness supplies only a part of that mask: a 64th, with seven parties.
_MASK_BITS = STATISTICAL_SECURITY + FRACTION_BITS + 6

# With --mix32-64bit MPyC sends arrays as plain integers. Without it, it unpickles what peers send.
# Its other uses of pickle are transfer() and shutdown(), which this package never calls.
_OPTIONS = ["--no-log", "--mix32-64bit"]

# MPyC labels its messages with 64-bit hashes, so these will not meet one.
TERMS_LABEL = -(2**63)
DONE_LABEL = TERMS_LABEL + 1


@dataclass(frozen=True)
class _MaskingFactor:
    """Shares of random numbers, whose product with a secret also gets a random sharing of zero added."""

    random: Any
    zero: Any

    def __rmul__(self, secret: Any) -> Any:
        return secret * self.random + self.zero


def _mask_zero_tests(mpc: Any) -> None:
    """Make the zero tests of ``mpc`` show nothing but their answer.

    Each comparison ends in a zero test, which opens the product of a secret and a random number. The shares
    of that product lie on the product of two polynomials. A party can factor it, and read the secret.
    MPyC's sharing of zero prevents that, but MPyC adds it only in fields far smaller than ours.
    """
    draw = mpc._np_randoms
    share_zero = _import_mpyc().thresha.np_pseudorandom_share_0

    def draw_with_mask(field: Any, count: int, bound: int | None = None) -> Any:
        random = draw(field, count, bound)
        # Of the operations that a fit uses, only the zero test draws from the whole field.
        if bound is not None:
            return random
        zero = share_zero(field, len(mpc.parties), mpc.pid, mpc.prfs(field.order), mpc._prss_uci(), count)
        return _MaskingFactor(random, zero)

    mpc._np_randoms = draw_with_mask


def run_with_mpyc(index: int, count: int, main: Callable[[Any], Coroutine[Any, Any, T]]) -> T:
    """Run ``main`` on a new event loop, with a fresh and unconnected runtime for party ``index``."""
    with ExitStack() as stack, asyncio.Runner() as runner:
        loop = runner.get_loop()
        # The runtime must outlast the loop, whose cancelled tasks still report to it.
        mpc = _install_runtime(index, count, stack)
        task = loop.create_task(main(mpc))
        task.add_done_callback(lambda _: loop.stop())
        # MPyC stops the loop when one of its tasks fails, and the connections must still be closed.
        while not task.done():
            loop.run_forever()
        return task.result()


def expect_peers(mpc: Any) -> asyncio.Future[None]:
    """Return a future that MPyC resolves once it has every peer's keys for shared randomness."""
    connected: asyncio.Future[None] = asyncio.Future()
    mpc.parties[mpc.pid].protocol = connected
    return connected


def make_exchanger(mpc: Any, peer: int, link: Link) -> Any:
    """Return MPyC's ``MessageExchanger`` for ``peer``, which writes to ``link``."""
    # MPyC takes the peer's number from the side that dialled, and None from the side that was dialled.
    dialled_peer = peer if peer > mpc.pid else None
    exchanger = _import_mpyc().asyncoro.MessageExchanger(mpc, dialled_peer)
    exchanger.connection_made(link)
    return exchanger


async def accept_number(exchanger: Any, peer: int, link: Link) -> bool:
    """Pass on the party number that opens a stream, if it is ``peer``'s. MPyC would believe any."""
    claim = await link.reader.readexactly(2)
    if int.from_bytes(claim, "little") != peer:
        return False
    exchanger.data_received(claim)
    return True


def is_awaited(exchanger: Any) -> bool:
    """Tell whether MPyC waits for a peer's opening message or for a later one."""
    return exchanger.peer_pid is None or any(map(asyncio.isfuture, exchanger.buffers.values()))


def _install_runtime(index: int, count: int, cleanup: ExitStack) -> Any:
    """Return a fresh runtime, which MPyC's modules use until ``cleanup`` closes."""
    mpyc = _import_mpyc()
    options = mpyc._get_arg_parser().parse_args(_OPTIONS)
    options.threshold = (count - 1) // 2
    options.sec_param = _MASK_BITS
    runtime = mpyc.runtime.Runtime(index, map(mpyc.runtime.Party, range(count)), options)
    _mask_zero_tests(runtime)
    for module in mpyc.asyncoro, mpyc.sectypes, mpyc.mpctools:
        cleanup.enter_context(patch.object(module, "runtime", runtime))
    return runtime


def _import_mpyc() -> Any:
    """Import MPyC, which would otherwise consume ``sys.argv`` and set the log format and loop policy."""
    # basicConfig leaves a logger alone if it has a handler.
    guard = logging.NullHandler()
    logging.root.addHandler(guard)
    try:
        with patch("sys.argv", ["mpyc", "--no-log", "--no-uvloop"]):
            require("mpyc.runtime", "fleet")
        return require("mpyc", "fleet")
    finally:
        logging.root.removeHandler(guard)
