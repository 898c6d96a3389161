import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import trustme
from fleet.support import in_process

from gym_encrypt import fleet


@pytest.fixture(scope="session")
def run_parties():
    """Run one (role, *arguments) in each party's process, and return their futures."""

    def run(*calls, parties=None, options=None, pools=None):
        parties = parties or fleet.local_parties(len(calls))
        return [
            (pools or {})
            .get(i, pool)
            .submit(in_process, role, parties, i, options[i] if options else {}, rest)
            for i, (role, *rest) in enumerate(calls)
        ]

    with ProcessPoolExecutor(7, multiprocessing.get_context("spawn")) as pool:
        yield run


@pytest.fixture
def identities(tmp_path):
    """Four (certificate, key) paths, all signed by one authority."""
    authority, paths = trustme.CA(), []
    for index in range(4):
        leaf = authority.issue_cert("fleet.test")
        paths.append((tmp_path / f"{index}.crt", tmp_path / f"{index}.key"))
        leaf.cert_chain_pems[0].write_to_path(paths[-1][0])
        leaf.private_key_pem.write_to_path(paths[-1][1])
    return paths


@pytest.fixture
def pinned_parties(identities):
    free = fleet.local_parties()
    return [fleet.Party(port=party.port, certificate=identities[i][0]) for i, party in enumerate(free)]
