"""Options and output that several commands share."""

import ast
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from gym_encrypt.he import HEKey
from gym_encrypt.keys import Key
from gym_encrypt.lattice import BackendName

_PIPE_WIDTH = 160
_WORDS = {"true": True, "false": False, "none": None, "null": None}

ENV_HELP = "A Gymnasium id, MODULE:ID or MODULE:FACTORY. The module may be in the current folder."
EnvId = Annotated[str, typer.Argument(help=ENV_HELP)]
EnvKwargs = Annotated[
    list[str] | None,
    typer.Option("--env-kwarg", metavar="NAME=VALUE", help="A keyword for the env. Repeat it for more."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Makes the run repeatable.")]
Backend = Annotated[BackendName | None, typer.Option(help="The binding of SEAL.")]
KeyFile = Annotated[Path | None, typer.Option("--key", help="A key file from keygen.")]


def console(stderr: bool = False) -> Console:
    """A console that prints text as it is."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def sizes(text: str) -> tuple[int, ...]:
    """Read a list such as 8,64,4."""
    try:
        return tuple(int(part) for part in text.replace(",", " ").split())
    except ValueError:
        raise ValueError(f"{text!r} is not a list of sizes. Write it as 64,64.") from None


def env_keywords(env_id: str | None, pairs: Sequence[str] | None) -> dict[str, Any]:
    """Read each ``--env-kwarg``, and let the env's module be found in the current folder."""
    if env_id and ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    keywords = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals or not name.isidentifier():
            raise ValueError(f"--env-kwarg got {pair!r}. Write it as NAME=VALUE, such as is_slippery=False.")
        keywords[name] = _literal(text)
    return keywords


def _literal(text: str) -> Any:
    """The number, list or other Python literal that ``text`` spells, or else the text itself."""
    # The text "false" would count as true.
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def load_key(path: Path, cipher: str) -> Key | HEKey:
    """The key in a file, of the kind that ``cipher`` takes."""
    return HEKey.load(path) if cipher == "he" else Key.load(path)


def report(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a result on standard output."""
    if as_json:
        print(json.dumps(result, default=str))
        return
    for name, value in result.items():
        print(f"{name.replace('_', ' ')}: {round(value, 3) if isinstance(value, float) else value}")


@contextmanager
def progress(total: int | None) -> Iterator[Callable[[int, str], None]]:
    """A progress bar on standard error, or one line per update where that is no terminal."""
    screen = console(stderr=True)
    if not screen.is_terminal:
        yield lambda done, text: screen.print(f"{done}{f'/{total}' if total else ''} {text}", soft_wrap=True)
        return
    text_column = TextColumn("{task.description}", markup=False)
    with Progress(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), text_column, console=screen) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=text)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], *notes: str) -> None:
    """Print a table, and notes below it."""
    table, screen = Table(box=None, pad_edge=False), console()
    for name in columns:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if not screen.is_terminal:
        screen.width = _PIPE_WIDTH
    screen.print(table, "", *notes, sep="\n")


def check_folder(path: Path | None) -> None:
    """Fail before the work, and not after it."""
    if path is not None and not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it.")


def refuse_unused(context: typer.Context, user: str, *names: str) -> None:
    """Refuse any option among ``names`` that was given, as ``user`` would ignore it."""
    for name in names:
        source = context.get_parameter_source(name)
        if source is not None and source.name == "COMMANDLINE":
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} means nothing to {user}. Leave it out.")
