"""Reproduce the experiments of A. Jesu's thesis, then plot them and print a table.

    python examples/reproduce                             # every cell, on a small budget
    python examples/reproduce --only 8x8-random/ecb       # one cell
    python examples/reproduce --full --ray HOST:PORT      # the thesis's settings, on a Ray cluster

Runs that the CSV file already holds are skipped, so the same command resumes. Shuffle and ECB are not secure.
"""

from __future__ import annotations

import fnmatch
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro
from tqdm import tqdm  # type: ignore[import-untyped]

from reproduce import grid, plots, results, summary, workers


@dataclass(frozen=True)
class Args:
    """The command's options."""

    only: tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]] = ()
    """Names of cells, or patterns such as '*/cbc'."""
    full: bool = False
    """Use the thesis's steps, settings and 10 seeds."""
    seeds: int | None = None
    """How many seeds. Without it 3, or 10 with --full."""
    steps: int | None = None
    """Steps of every run, in place of the budget."""
    csv: Path = Path("runs/reproduce/results.csv")
    """The file of finished runs."""
    plots: Path | None = None
    """The plots' directory. Without it, that of the CSV file."""
    jobs: int = -1
    """Runs at once on this machine. -1 is one for each core."""
    ray: Annotated[str | None, tyro.conf.arg(metavar="HOST:PORT")] = None
    """Run on this Ray cluster, whose nodes have gym-encrypt[examples]."""
    list: bool = False
    """Print each cell with its options, and run nothing."""
    no_run: bool = False
    """Only plot and print what the CSV file holds."""


def select(cells: list[grid.Cell], patterns: list[str]) -> list[grid.Cell]:
    """The cells that match, with the baselines of their places."""
    names: set[str] = set()
    for pattern in patterns:
        matches = fnmatch.filter((cell.name for cell in cells), pattern)
        if not matches:
            raise ValueError(
                f"No cell matches {pattern!r}. Names look like 8x8-random/ecb; --list has them all."
            )
        names.update(matches)
    places = {cell.place for cell in cells if cell.name in names}
    names.update(cell.name for cell in cells if cell.is_baseline and cell.place in places)
    return [cell for cell in cells if cell.name in names]


def missing(cells: list[grid.Cell], seeds: int, done: list[results.Result]) -> list[tuple[grid.Cell, int]]:
    """The runs still to do, seed by seed, so that a grid cut short has every cell. A baseline runs once."""
    finished = {result.identity for result in done}
    runs = []
    for seed in range(seeds):
        for cell in cells:
            if cell.is_baseline and seed > 0:
                continue
            if (cell.name, seed, cell.options) not in finished:
                runs.append((cell, seed))
    return runs


def _patterns(args: Args) -> list[str]:
    """The patterns of every ``--only``, or one that matches all cells."""
    if not args.only:
        return ["*"]
    if not all(args.only):
        raise ValueError("--only needs a cell's name or a pattern, such as '*/cbc'.")
    return [pattern for patterns in args.only for pattern in patterns]


def _reproduce(args: Args) -> None:
    seeds = args.seeds
    if seeds is None:
        seeds = 10 if args.full else 3
    if seeds < 1 or args.jobs == 0:
        raise ValueError("--seeds and --jobs must be 1 or more.")
    all_cells = list(grid.cells(args.full, args.steps))
    chosen = select(all_cells, _patterns(args))
    # Making a cell's settings checks them, so a bad --steps is refused before any run starts.
    for cell in chosen:
        cell.args(seed=0)
    if args.list:
        for cell in chosen:
            print(f"{cell.name}  {cell.options}")
        return

    runs = missing(chosen, seeds, results.read(args.csv))
    if runs and not args.no_run:
        finished = workers.run_all(runs, args.jobs, args.ray)
        results.append(args.csv, tqdm(finished, total=len(runs), unit="run", smoothing=0))

    done = results.read(args.csv)
    chosen_curves = summary.collect(chosen, done)
    if not chosen_curves:
        raise ValueError(f"{args.csv} has no such runs. Check --csv, --full and --steps, or drop --no-run.")
    plots.save(summary.collect(all_cells, done), args.plots or args.csv.parent)
    print(summary.table(chosen_curves))


def main(argv: list[str] | None = None) -> None:
    """Run the command, with the flags in ``argv`` or else those of the command line."""
    args = tyro.cli(
        Args,
        args=argv,
        prog="python examples/reproduce",
        description=__doc__,
        config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
    )
    try:
        _reproduce(args)
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print(f"Stopped. Finished runs are in {args.csv}, and the same command resumes.", file=sys.stderr)
        sys.exit(130)
