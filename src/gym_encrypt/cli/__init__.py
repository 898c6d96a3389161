"""The command line: argument parsing and printing only."""

import sys
from typing import Annotated

import gymnasium as gym
import typer

from gym_encrypt import __version__
from gym_encrypt.cli import audit, bench, export, files, network, training

# Rich tracebacks can print local variables, and so keys.
app = typer.Typer(
    help="Reinforcement learning on observations that the agent's side must not read.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (
    files.keygen,
    files.show,
    training.train,
    export.export,
    network.serve,
    network.connect,
    bench.bench,
    audit.audit,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gym-encrypt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake exits with 2 and one line, as 1 means that an audit found a leak."""
    try:
        app(arguments, prog_name="gym-encrypt")
    except (ValueError, OSError, ImportError, gym.error.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
