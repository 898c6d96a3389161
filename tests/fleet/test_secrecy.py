"""The promises of docs/fleet.md, tested on what each party sees."""

import math

import gmpy2
import numpy as np
import pytest
from fleet.support import assert_equals_clear, make_prior, make_samples
from fleet.views import record_view

from gym_encrypt import fleet
from gym_encrypt.fleet.fixed_point import FRACTION_BITS, INTEGER_BITS

PRIOR = make_prior(features=2, correlations=(-0.5, 0.9))
MASKED_OPENERS = {"np_random_bits", "np_trunc", "np_sgn", "np_is_zero_public"}


def fit(run_parties, folder, samples):
    """Return each party's view of a fit whose sources allow the variance, which the target does not want."""
    ledgers = [fleet.Ledger(folder / f"{index}.db") for index in range(len(samples))]
    calls = [(record_view, PRIOR, own, ledgers[index], index > 0) for index, own in enumerate(samples)]
    views = [future.result() for future in run_parties(*calls)]
    assert_equals_clear(views[0].result, samples)
    assert all(ledgers[index].runs(samples[index]) == 1 for index in range(1, len(samples)))
    return views


@pytest.fixture(scope="module", params=[3, 4, 5, 7], ids="{} parties".format)
def views(request, run_parties, tmp_path_factory):
    samples = [make_samples(10 + index, gain=(-1) ** index, seed=index) for index in range(request.param)]
    return fit(run_parties, tmp_path_factory.mktemp("ledgers"), samples)


def interpolate(points, at, prime):
    """The value at ``at`` of the polynomial through ``points``, a dict from x to y."""
    total = 0
    for x, y in points.items():
        others = [other for other in points if other != x]
        numerator = math.prod(at - other for other in others)
        denominator = math.prod(x - other for other in others)
        total += y * numerator * pow(denominator, -1, prime)
    return total % prime


def has_degree(points, degree, prime):
    """Whether ``points`` lie on a polynomial of at most that degree."""
    first = dict(list(points.items())[: degree + 1])
    return all(interpolate(first, x, prime) == y for x, y in points.items())


def most_colluders(views):
    return (len(views) - 1) // 2


def test_no_zero_test_opens_a_multiple_of_its_secret(views):
    """Such a polynomial can be factored, which gives the pivots of I + ΣP and the differences of scores."""
    for view in views:
        zero_tests = view.opened_by("np_is_zero_public")
        # There is one for each pivot, and one in the argmin of each source.
        assert len(zero_tests) == PRIOR.size + len(views) - 1
        for label, opening in zero_tests.items():
            for place, value in enumerate(opening.values):
                if value == 0 and most_colluders(views) == 1:
                    # A line through the origin divides every polynomial through it, which tells nothing.
                    continue
                quotients = {}
                for x, row in opening.shares.items():
                    divisor = views[x - 1].openings[label].secret_share[place]
                    quotients[x] = row[place] * pow(divisor, -1, view.prime) % view.prime
                assert not has_degree(quotients, most_colluders(views), view.prime)


def test_the_opened_squares_do_not_give_the_random_bits(views):
    """With no mask each share would be a square, and its roots would give the bit."""
    for view in views:
        for opening in view.opened_by("np_random_bits").values():
            shares = [share for row in opening.shares.values() for share in row]
            assert any(gmpy2.legendre(share, view.prime) == -1 for share in shares)


@pytest.mark.parametrize(
    ("opener", "secret_bits"),
    [("np_trunc", INTEGER_BITS + 2 * FRACTION_BITS), ("np_sgn", INTEGER_BITS + FRACTION_BITS)],
)
def test_truncations_and_comparisons_have_masks_40_bits_beyond_their_secrets(views, opener, secret_bits):
    openings = views[-1].opened_by(opener).values()
    largest = max(value for opening in openings for value in opening.values)
    assert 2 ** (secret_bits + 40) < largest < views[-1].prime // 2
    assert all(len(opening.shares) == most_colluders(views) + 1 for opening in openings)


def test_only_the_weights_are_opened_and_only_to_the_target(views):
    target, *sources = views
    unmasked = [opening for opening in target.openings.values() if opening.opener not in MASKED_OPENERS]
    assert [len(opening.values) for opening in unmasked] == [PRIOR.size * PRIOR.outputs]
    with pytest.raises(ValueError, match="allow_variance"):
        target.result.variance([0, 0], [0])
    for source in sources:
        assert source.result is None
        assert {opening.opener for opening in source.openings.values()} == MASKED_OPENERS


def test_it_takes_half_of_the_parties_to_read_an_input(views):
    prime = views[0].prime
    for owner, view in enumerate(views):
        others = [index for index in range(len(views)) if index != owner]
        half = others[: most_colluders(views) + 1]
        assert len(view.own_inputs) == 2
        for number, values in view.own_inputs.items():
            secret = round(values[0] * 2**FRACTION_BITS) % prime
            shares = [(index + 1, views[index].input_shares[number][0]) for index in half]
            assert interpolate(dict(shares), 0, prime) == secret
            assert interpolate(dict(shares[:-1]), 0, prime) != secret


@pytest.mark.parametrize("views", [3], indirect=True)
def test_the_size_of_the_messages_ignores_the_samples(views, run_parties, tmp_path):
    others = fit(run_parties, tmp_path, [make_samples(count, seed=count) for count in (500, 1, 5000)])
    for view, other in zip(views, others, strict=True):
        np.testing.assert_array_equal(sorted(view.sizes_sent), sorted(other.sizes_sent))
