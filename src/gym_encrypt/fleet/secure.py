"""The target's and the sources' halves of a secure fit."""

from gym_encrypt.fleet.errors import FleetError
from gym_encrypt.fleet.ledger import Ledger
from gym_encrypt.fleet.model import Model
from gym_encrypt.fleet.network import TARGET, Network
from gym_encrypt.fleet.prior import Prior
from gym_encrypt.fleet.protocol import contribute, fit_shares
from gym_encrypt.fleet.session import Session, run_session
from gym_encrypt.fleet.transitions import Transitions


def fit_target(prior: Prior, samples: Transitions, network: Network, *, variance: bool = False) -> Model:
    """Fit this machine's model with the help of the sources, which each call ``serve_source``.

    Args:
        prior: The settings, the same for all parties.
        samples: This machine's samples. They are never sent.
        network: The fleet, with ``index=0``.
        variance: Ask for the variance too. Every source must allow it.

    Raises:
        FleetError: A party is absent, was lost, or disagrees on the settings.
        ValueError: The samples are outside the fixed-point range.
    """
    if network.index != TARGET:
        raise ValueError(f"The target is party 0, but this is party {network.index}. Call serve_source.")
    contribution = contribute(prior, samples, network)

    async def take_part(session: Session) -> Model | None:
        opened = await _agree(session, prior, network, variance)
        return await fit_shares(session.mpc, prior, contribution, opened)

    model = run_session(network, take_part)
    assert model is not None
    return model


def serve_source(
    prior: Prior, samples: Transitions, network: Network, *, ledger: Ledger, allow_variance: bool = False
) -> None:
    """Lend this machine's samples to one fit of the target's model. A source gets no output.

    Args:
        prior: The settings, the same for all parties.
        samples: This machine's samples. They are never sent, but the target's model is a function of them.
        network: The fleet, with an index above 0.
        ledger: Limits the fits for each sample. A fit counts once all have agreed to it, even if it fails.
        allow_variance: Let the target ask for the variance, which tells where the sources sampled.

    Raises:
        RunLimitError: The samples have been used as often as the ledger allows.
        FleetError: A party is absent, was lost, or disagrees on the settings.
        ValueError: The samples are outside the fixed-point range.
    """
    if network.index == TARGET:
        raise ValueError("Party 0 is the target. Call fit_target, or give this source its own index.")
    contribution = contribute(prior, samples, network)
    ledger.check(samples)

    async def take_part(session: Session) -> None:
        opened = await _agree(session, prior, network, allow_variance)
        ledger.charge(samples)
        await fit_shares(session.mpc, prior, contribution, opened)

    run_session(network, take_part)


async def _agree(session: Session, prior: Prior, network: Network, variance: bool) -> bool:
    """Check that all parties have the same settings, and return whether the variance is opened."""
    settings = prior.fingerprint + bytes([len(network.parties)])
    terms = await session.announce(settings + bytes([variance]))
    differing = [peer for peer in network.peers if terms[peer][:-1] != settings]
    if differing:
        raise FleetError(
            f"The settings of {network.name(*differing)} differ from this party's. Give all the same Prior "
            "and the same parties."
        )
    wishes = {peer: message[-1] == 1 for peer, message in terms.items()}
    wishes[network.index] = variance
    refusing = [party for party in sorted(wishes) if not wishes[party]]
    if wishes[TARGET] and refusing:
        raise FleetError(
            f"The target asked for the variance, which {network.name(*refusing)} did not allow. Fit without "
            "variance=True, or have each source pass allow_variance=True."
        )
    return wishes[TARGET]
