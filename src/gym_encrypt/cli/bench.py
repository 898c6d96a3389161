"""``bench``."""

from pathlib import Path
from typing import Annotated

import typer

from gym_encrypt.cli.common import (
    ENV_HELP,
    EnvKwargs,
    Json,
    Seed,
    check_folder,
    console,
    env_keywords,
    print_table,
    report,
)
from gym_encrypt.extras import require


def bench(
    env_id: Annotated[
        str | None, typer.Argument(help=f"{ENV_HELP} By default, the thesis's four rooms.")
    ] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Every wrapper on small and large inputs.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Also draw the timings: a .png, .svg or .pdf.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Turns per contender.")] = 9,
    seed: Seed = 0,
    env_kwarg: EnvKwargs = None,
    as_json: Json = False,
) -> None:
    """Time each stage, each cipher and whole steps, beside the stock way to do the same."""
    from gym_encrypt import benchmark

    if sweep and (env_id or env_kwarg):
        raise ValueError("--sweep makes its own inputs. Leave the env and its keywords out.")
    keywords = env_keywords(env_id, env_kwarg)
    check_folder(plot)
    if plot:
        require("matplotlib", "audit")
    with console(stderr=True).status("Timing"):
        if sweep:
            results = benchmark.sweep(repeats)
        else:
            results = benchmark.benchmark(env_id, repeats, seed or 0, keywords)
    if as_json:
        report(results.to_dict(), as_json)
    else:
        machine = ", ".join(f"{name} {value}" for name, value in results.hardware.items())
        print_table(benchmark.results.COLUMNS, results.table(), f"Medians of {repeats} turns on {machine}.")
    if plot:
        results.plot(plot)
