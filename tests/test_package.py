"""What PyPI gets, and what the set-up script installs."""

import email
import os
import re
import subprocess
import tarfile
import zipfile

import pytest
from hatchling import build
from toys import ROOT

import gym_encrypt as ge

REPOSITORY = "https://forge.example/owner/project"
LINK = re.compile(r"(!?)\[[^\]]*\]\(([^)]+)\)")


def build_wheel(source, out, monkeypatch):
    monkeypatch.chdir(source)
    with zipfile.ZipFile(out / build.build_wheel(str(out))) as wheel:
        metadata = wheel.read(f"gym_encrypt-{ge.__version__}.dist-info/METADATA").decode()
        return email.message_from_string(metadata), wheel.namelist()


def test_each_link_of_the_published_page_leads_to_a_file_of_the_tag(tmp_path, monkeypatch):
    monkeypatch.setenv("GYM_ENCRYPT_REPOSITORY", REPOSITORY)
    monkeypatch.setenv("GYM_ENCRYPT_TAG", "v9")
    monkeypatch.chdir(ROOT)
    with tarfile.open(tmp_path / build.build_sdist(str(tmp_path))) as archive:
        archive.extractall(tmp_path, filter="data")
    metadata, names = build_wheel(tmp_path / f"gym_encrypt-{ge.__version__}", tmp_path, monkeypatch)

    links = LINK.findall(metadata.get_payload())
    assert len(links) == len(LINK.findall((ROOT / "README.md").read_text(encoding="utf-8")))
    for picture, address in links:
        start = f"{REPOSITORY}/{'raw' if picture else 'blob'}/v9/"
        assert address.startswith(start)
        assert (ROOT / address.removeprefix(start).split("#")[0]).is_file()
    assert f"Source, {REPOSITORY}" in metadata.get_all("Project-URL")
    assert "gym_encrypt/py.typed" in names


def test_a_build_that_knows_no_repository_has_no_links(tmp_path, monkeypatch):
    monkeypatch.delenv("GYM_ENCRYPT_REPOSITORY", raising=False)
    metadata, _ = build_wheel(ROOT, tmp_path, monkeypatch)
    assert "threat model" in metadata.get_payload()
    assert not LINK.findall(metadata.get_payload())
    assert not metadata.get_all("Project-URL")


def test_the_changelog_starts_with_this_version():
    assert (
        re.findall("^## (.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.M)[0] == ge.__version__
    )


@pytest.mark.parametrize(
    ("extras", "needs_torch"),
    [
        ("", False),
        ("he,audit", False),
        ("docs", False),
        ("distill", True),
        ("he, examples", True),
        ("dev", True),
    ],
)
def test_setup_fetches_torch_only_for_extras_that_need_it(extras, needs_torch, tmp_path):
    python = tmp_path / "bin" / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\necho "$@"\n')
    python.chmod(0o755)
    (tmp_path / "pyvenv.cfg").touch()
    environment = {**os.environ, "VENV": str(tmp_path)}
    calls = subprocess.check_output([ROOT / "scripts" / "setup", extras], env=environment, text=True)
    assert ("torch" in calls) == needs_torch
    assert calls.rstrip().endswith(f".[{extras}]" if extras else " .")
