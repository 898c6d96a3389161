"""``audit``."""

from pathlib import Path
from typing import Annotated

import typer

from gym_encrypt.cli.common import (
    EnvId,
    EnvKwargs,
    Json,
    KeyFile,
    Seed,
    check_folder,
    console,
    env_keywords,
    load_key,
    print_table,
    report,
)
from gym_encrypt.pipelines import make
from gym_encrypt.pipelines.recipe import CipherName, new_key

_CHANNEL_HELP = (
    "Examine only this: observations, actions, rewards, episode_ends, info, final_observations or spec. "
    "Repeat it for more. The default is all."
)
_STEPS_HELP = "Observations to examine. The default is 10,000, or fewer if they exceed 1 GB."
_FAIL_HELP = "Exit with 1 on a leak, and with 2 if something could not be examined."


def audit(
    env_id: EnvId,
    cipher: Annotated[CipherName, typer.Option(help="shuffle and ecb are not secure.")],
    key: KeyFile = None,
    env_kwargs: EnvKwargs = None,
    channel: Annotated[list[str] | None, typer.Option(help=_CHANNEL_HELP)] = None,
    keep_info: Annotated[list[str] | None, typer.Option(help="A name in info to pass on.")] = None,
    steps: Annotated[int | None, typer.Option(help=_STEPS_HELP)] = None,
    labelled: Annotated[int, typer.Option(help="True states that the probe is told.")] = 100,
    html: Annotated[Path | None, typer.Option(help="Also write a self-contained page.")] = None,
    fail_on_leak: Annotated[bool, typer.Option("--fail-on-leak", help=_FAIL_HELP)] = False,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Report what a provider without the key could learn. A throwaway key is used unless you pass one."""
    from gym_encrypt import audit as auditing

    check_folder(html)
    keywords = env_keywords(env_id, env_kwargs)
    secret = load_key(key, cipher) if key else new_key(cipher)
    with (
        make(env_id, cipher=cipher, key=secret, keep_info=keep_info or (), **keywords) as env,
        console(stderr=True).status("Auditing"),
    ):
        result = auditing.audit(env, steps, labelled, seed, channels=channel or None)
    if as_json:
        report(result.to_dict(), as_json)
    else:
        rows = [measure.cells() for measure in result.measures]
        print_table(auditing.findings.COLUMNS, rows, result.verdict, auditing.findings.CAVEAT)
    if html:
        html.write_text(auditing.to_html(result), encoding="utf-8")
    if fail_on_leak and result.leaks:
        raise typer.Exit(1)
    if fail_on_leak and result.not_examined:
        raise ValueError(
            f"The audit could not examine all of {', '.join(result.not_examined)}, so it cannot pass. "
            "Do what the report advises, or choose the other channels with --channel."
        )
