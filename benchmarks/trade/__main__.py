"""The picture of the trade: the return that an agent reaches, against how well the audit reads the state.

    python benchmarks/trade --csv docs/results/trade.csv --plot docs/results/trade.png

Each finished run adds a row to the CSV file, and runs that it holds are skipped.
"""

import argparse
import csv
from pathlib import Path

from grid import ENVS, SETTINGS, Result, Run
from picture import plot, table


def read(path: Path) -> dict[Run, Result]:
    """The runs that the file holds."""
    results: dict[Run, Result] = {}
    if not path.exists():
        return results
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            run = Run(row["env_id"], row["setting"], int(row["seed"]))
            results[run] = Result(*(float(row[name]) for name in Result._fields))
    return results


def append(path: Path, run: Run, result: Result) -> None:
    """Add one run to the file."""
    with path.open("a", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow([*Run._fields, *Result._fields])
        writer.writerow([*run, *(f"{figure:.4g}" for figure in result)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--csv", type=Path, required=True, help="the file of results")
    parser.add_argument("--plot", type=Path, help="where to draw the picture")
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=list(ENVS))
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--seeds", type=int, default=3, help="how many seeds, from 0 up")
    args = parser.parse_args()

    runs = [
        Run(env_id, setting, seed)
        for seed in range(args.seeds)
        for env_id in args.envs
        for setting in args.settings
    ]
    finished = read(args.csv)
    for run in runs:
        if run not in finished:
            # Drawing a finished file needs neither torch nor the audit.
            from measure import measure

            print(*run, flush=True)
            append(args.csv, run, measure(run))
    results = {run: result for run, result in read(args.csv).items() if run in runs}
    print(table(results))
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
