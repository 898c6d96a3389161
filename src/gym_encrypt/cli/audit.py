"""``audit``."""

from pathlib import Path
from typing import Annotated, Any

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
    progress,
    refuse_unused,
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
_SOURCE_HELP = (
    "Query only from this: play, practice, unsure, jacobian, fgsm or pgd. "
    "Repeat it for more. The default is all."
)
_FEATURES_HELP = "The feature map of a privately trained policy. By default, the features.bin beside it."

_CIPHER_OPTIONS = "key", "channel", "keep_info", "steps", "labelled", "fail_on_leak"
_POLICY_OPTIONS = "features", "queries", "episodes", "source", "envs"


def _for_policy(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Copying a policy", **limits)


def audit(
    context: typer.Context,
    env_id: EnvId,
    cipher: Annotated[CipherName | None, typer.Option(help="shuffle and ecb are not secure.")] = None,
    key: KeyFile = None,
    env_kwargs: EnvKwargs = None,
    channel: Annotated[list[str] | None, typer.Option(help=_CHANNEL_HELP)] = None,
    keep_info: Annotated[list[str] | None, typer.Option(help="A name in info to pass on.")] = None,
    steps: Annotated[int | None, typer.Option(help=_STEPS_HELP)] = None,
    labelled: Annotated[int, typer.Option(help="True states that the probe is told.")] = 100,
    html: Annotated[Path | None, typer.Option(help="Also write a self-contained page.")] = None,
    fail_on_leak: Annotated[bool, typer.Option("--fail-on-leak", help=_FAIL_HELP)] = False,
    policy: Annotated[Path | None, _for_policy("A policy's file, as serve takes it.")] = None,
    features: Annotated[Path | None, _for_policy(_FEATURES_HELP)] = None,
    queries: Annotated[int, _for_policy("The most queries for one copy.")] = 3000,
    episodes: Annotated[int, _for_policy("The episodes behind the verdict.")] = 100,
    source: Annotated[list[str] | None, _for_policy(_SOURCE_HELP)] = None,
    envs: Annotated[int | None, _for_policy("The most copies of the env.", min=1)] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Report what a provider could learn through a --cipher, or how easily an owner could copy a --policy.

    A cipher gets a throwaway key unless you pass one.
    """
    from gym_encrypt import audit as auditing
    from gym_encrypt.audit.copying.report import CAVEAT as COPY_CAVEAT

    if (cipher is None) == (policy is None):
        raise ValueError(
            "Pass either --cipher, to see what the env leaks, or --policy, to see how easily that is copied."
        )
    check_folder(html)
    keywords = env_keywords(env_id, env_kwargs)
    if policy is not None:
        refuse_unused(context, "an audit of a policy", *_CIPHER_OPTIONS)
        with progress(100) as update:
            copies = auditing.audit_policy(
                env_id,
                policy,
                features,
                queries=queries,
                episodes=episodes,
                sources=source or None,
                seed=seed,
                envs=envs,
                env_kwargs=keywords,
                on_progress=lambda done, text: update(round(100 * done), text),
            )
        if as_json:
            report(copies.to_dict(), as_json)
        else:
            print_table(*copies.table(), *copies.notes, "", *copies.findings, COPY_CAVEAT)
        if html:
            html.write_text(auditing.to_html(copies), encoding="utf-8")
        return

    assert cipher is not None
    refuse_unused(context, "an audit of a cipher", *_POLICY_OPTIONS)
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
