"""``audit``."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gym_encrypt.cli.common import (
    EnvId,
    Json,
    KeyFile,
    Seed,
    check_folder,
    console,
    load_key,
    print_table,
    report,
)
from gym_encrypt.pipelines import make
from gym_encrypt.pipelines.recipe import CipherName, new_key


def audit(
    env_id: EnvId,
    cipher: Annotated[CipherName, typer.Option(help="shuffle and ecb are not secure.")],
    key: KeyFile = None,
    keep_info: Annotated[list[str] | None, typer.Option(help="A name in info to pass on.")] = None,
    steps: Annotated[int, typer.Option(help="Observations to examine.")] = 10_000,
    labelled: Annotated[int, typer.Option(help="True states that the probe is told.")] = 100,
    html: Annotated[Path | None, typer.Option(help="Also write a self-contained page.")] = None,
    fail_on_leak: Annotated[bool, typer.Option("--fail-on-leak", help="Exit with 1 on a leak.")] = False,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Report what a provider without the key could learn. A throwaway key is used unless you pass one."""
    from gym_encrypt import audit as auditing

    check_folder(html)
    secret = load_key(key, cipher) if key else new_key(cipher)
    with (
        make(env_id, cipher=cipher, key=secret, keep_info=keep_info or ()) as env,
        console(stderr=True).status("Auditing"),
    ):
        result = auditing.audit(env, steps, labelled, seed)
    if as_json:
        report(result.to_dict(), as_json)
    else:
        rows = [measure.cells() for measure in result.measures]
        print_table(auditing.findings.COLUMNS, rows, result.verdict, auditing.findings.CAVEAT)
    if html:
        html.write_text(auditing.to_html(result), encoding="utf-8")
    if fail_on_leak and result.leaks:
        raise typer.Exit(1)
