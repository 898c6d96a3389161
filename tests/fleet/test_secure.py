import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from fleet import support
from fleet.support import assert_equals_clear, make_fleet, make_prior, make_samples, take_part

from gym_encrypt import fleet
from gym_encrypt.fleet.fixed_point import SYSTEM_LIMIT

PRIOR = make_prior()


@pytest.fixture
def ledgers(tmp_path):
    return [fleet.Ledger(tmp_path / f"{index}.db", limit=2) for index in range(5)]


def calls(samples, ledgers, role=take_part, prior=PRIOR, variance=(False,) * 5):
    return [(role, prior, own, ledgers[i], variance[i]) for i, own in enumerate(samples)]


def results(futures):
    return [future.result() for future in futures]


def assert_fail(futures, message):
    for future in futures:
        with pytest.raises(fleet.FleetError, match=message):
            future.result()


def test_mean_and_variance_over_tls_equal_the_function_space_form(
    run_parties, ledgers, pinned_parties, identities
):
    samples, query = make_fleet(), make_samples(20, seed=9)
    options = [{"key": key} for _, key in identities]
    runs = run_parties(*calls(samples, ledgers, variance=[True] * 3), parties=pinned_parties, options=options)
    model, inputs = results(runs)[0], (query.states, query.actions)
    mean, variance = fleet.predict_function_space(PRIOR, samples[0], samples[1:], (0.99, -0.9), *inputs)
    np.testing.assert_allclose(model.mean(*inputs), mean, atol=1e-6)
    np.testing.assert_allclose(model.variance(*inputs), variance, atol=1e-8)


def test_an_ill_conditioned_fit_near_the_limit_stays_accurate(run_parties, ledgers):
    prior = make_prior(noise=1e-5, correlations=(0.5, 1))
    samples = [make_samples(850, seed=seed, spread=0.01) for seed in range(3)]
    assert fleet.fit_clear(prior, samples[0], samples[1:], (1, 1)).precision.max() > SYSTEM_LIMIT / 2
    assert_equals_clear(results(run_parties(*calls(samples, ledgers, prior=prior)))[0], samples)


def test_reciprocals_over_the_whole_range(run_parties):
    values = np.array([1, 0.3, 2.0**-4, 2.0**-4 - 2.0**-56, 2.0**-12, 3 * 2.0**-25, 1 / SYSTEM_LIMIT])
    answer = results(run_parties(*[(support.apply, support.reciprocals, values)] * 3))[0]
    np.testing.assert_allclose(answer, 1 / values, rtol=1e-14)


def test_truncations_mask_covers_the_largest_product(run_parties):
    # A mask smaller than the product would leave this negative, and it would wrap around.
    values = np.array([[-(2.0**27) - 0.5] * 8, [2.0**27 + 0.25] * 8])
    answer = results(run_parties(*[(support.apply, support.product, values)] * 3))[0]
    np.testing.assert_allclose(answer, values[0] * values[1], rtol=1e-14)


def test_one_source_can_veto_the_variance_at_no_cost(run_parties, ledgers):
    samples = make_fleet()
    assert_fail(run_parties(*calls(samples, ledgers, variance=[True, True, False])), "party 2 .* not allow")
    assert ledgers[1].runs(samples[1]) == 0


def test_different_settings_end_all_parties(run_parties, ledgers):
    odd = calls(make_fleet(), ledgers, prior=make_prior(noise=0.01))[2]
    assert_fail(run_parties(*calls(make_fleet(), ledgers)[:2], odd), "settings of party .* differ")


@pytest.mark.parametrize("victim", [0, 2])
def test_a_party_killed_mid_run_ends_the_others(run_parties, ledgers, victim):
    roles = calls(make_fleet(), ledgers)
    roles[victim] = (support.die_while_solving, *roles[victim][1:])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as doomed:
        runs = run_parties(*roles, pools={victim: doomed})
        del runs[victim]
        assert_fail(runs, f"lost the connection to .*party {victim}")
    assert ledgers[1].runs(make_fleet()[1]) == 1


def test_a_silent_party_ends_the_others(run_parties):
    runs = run_parties(*[(support.wait_for_a_silent_party,)] * 3)
    assert_fail(runs[:1], "no message from .*party 2")
    assert_fail(runs[1:], "lost the connection")


def test_a_malformed_message_ends_all_parties(run_parties):
    operations = support.product, support.product, support.product_with_short_messages
    assert_fail(run_parties(*[(support.apply, each, np.ones((2, 3))) for each in operations]), "ended early")


@pytest.mark.parametrize(
    ("index", "prior", "samples"),
    [
        (0, make_prior(noise=1e-9), make_samples(10)),
        (0, PRIOR, make_samples(10, gain=1e3)),
        (1, PRIOR, make_samples(10, gain=1e4)),
        (1, make_prior(noise=1e-9, correlations=(1,)), make_samples(10)),
    ],
)
def test_values_outside_the_fixed_point_range_are_refused(ledgers, index, prior, samples):
    with pytest.raises(ValueError, match="outside the fixed-point range"):
        take_part(fleet.Network(fleet.local_parties(), index, timeout=1), prior, samples, ledgers[1])


def test_a_source_past_its_limit_does_not_connect(tmp_path):
    ledger, samples = fleet.Ledger(tmp_path / "runs.db"), make_samples(5)
    ledger.charge(samples)
    with pytest.raises(fleet.RunLimitError):
        fleet.serve_source(PRIOR, samples, fleet.Network(fleet.local_parties(), 1, timeout=1), ledger=ledger)


def test_roles_follow_the_index(ledgers):
    parties, samples = fleet.local_parties(), make_samples(5)
    with pytest.raises(ValueError, match="Call serve_source"):
        fleet.fit_target(PRIOR, samples, fleet.Network(parties, 1))
    with pytest.raises(ValueError, match="Call fit_target"):
        fleet.serve_source(PRIOR, samples, fleet.Network(parties, 0), ledger=ledgers[0])


HOST_PROGRAM = """
import asyncio, logging, sys
from gymnasium.spaces import Box
from gym_encrypt import fleet

assert "mpyc" not in sys.modules
prior = fleet.Prior(Box(0, 1), Box(0, 1), length_scales=1, change_scales=1)
network = fleet.Network(fleet.local_parties(), 0, timeout=0.1)

async def as_in_a_notebook():
    try:
        fleet.fit_target(prior, fleet.Transitions([[0]], [[0]], [[0]]), network)
    except fleet.FleetError as error:
        print(str(error)[:13], asyncio.get_running_loop().get_exception_handler())

asyncio.run(as_in_a_notebook())
print(sys.argv[1:], logging.root.handlers)
"""


def test_the_host_program_keeps_its_arguments_logging_and_loop():
    command = [sys.executable, "-c", HOST_PROGRAM, "-V", "-K", "1"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("No connection None\n['-V', '-K', '1'] []\n", "")
