"""Every code block of the manual runs, its links lead somewhere, and the extras that it names exist."""

import re
import subprocess
import tomllib
from pathlib import Path

import manual
import pytest
import trustme
from toys import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def bring_certificates():
    """Write what a reader gets from an authority, and from the other parties of a fleet."""
    authority = trustme.CA()
    certificate = authority.issue_cert("localhost")
    authority.cert_pem.write_to_path("ca.pem")
    certificate.cert_chain_pems[0].write_to_path("cert.pem")
    certificate.private_key_pem.write_to_path("key.pem")
    for party in 0, 2:
        authority.issue_cert(f"party{party}").cert_chain_pems[0].write_to_path(f"party{party}.crt")


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.clone_into(tmp_path)
    bring_certificates()
    return manual.Reader()


@each([page for page in PAGES if "```" in text_of(page)])
def test_the_code_runs(page, reader):
    text = text_of(page)
    assert 2 * len(manual.blocks_of(text)) == text.count("```"), "A block is indented, or left open."
    reader.follow(text)


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ("```python\nimport gym_encrypt.nothing\n```", ImportError),
        ("```sh\ngym-encrypt serve nothing.bin\n```", subprocess.CalledProcessError),
        ("```sh\ntrue\ngym-encrypt keygen --nothing\n```", subprocess.CalledProcessError),
        ("```py\nprint()\n```", NotImplementedError),
    ],
)
def test_a_broken_block_is_noticed(block, error, reader):
    with pytest.raises(error):
        reader.follow(block)


@each(PAGES)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_each_extra_that_is_named_exists():
    extras = tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    text = "".join(map(text_of, [*PAGES, *Path(ROOT, "src").rglob("*.py")]))
    patterns = r'"(?:\.|gym-encrypt)\[([a-z,]+)\]', r"`(\w+)` extra", r'needs_extra\("(\w+)"'
    named = {name for pattern in patterns for names in re.findall(pattern, text) for name in names.split(",")}
    assert {"he", "audit"} <= named <= set(extras)
