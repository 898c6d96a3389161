import os
import shutil
from pathlib import Path

import experiment
import numpy as np
import pytest
from reproduce import baselines, cli, grid, plots, results, runner, summary
from scipy import stats

EXAMPLES = Path(__file__).parents[2] / "examples"
PUBLISHED = EXAMPLES / "reproduce" / "results.csv"
BRIEF = ["--only", "5x5-random/ecb", "--steps", "400", "--csv", "out/results.csv"]


@pytest.fixture(scope="module")
def published():
    return summary.collect(grid.cells(), results.read(PUBLISHED))


def brief_run(seed):
    cells = {cell.name: cell for cell in grid.cells(steps=400)}
    return runner.run(cells["5x5-random/ecb"], seed)


def test_the_grid_writes_runs_and_plots_and_resumes(script, tmp_path, monkeypatch):
    table = script("examples/reproduce", *BRIEF, "--seeds", "1", "--jobs", "2")
    assert "| 5x5-random/optimal | 1 |  | 0.968 |" in table
    path = tmp_path / "out" / "results.csv"
    assert path.with_name("rooms-random.png").read_bytes().startswith(b"\x89PNG")
    first = path.read_text()
    monkeypatch.chdir(tmp_path)
    cli.main([*BRIEF, "--seeds", "2", "--jobs", "1"])
    assert path.read_text().startswith(first)
    assert path.read_text().count("\n") == first.count("\n") + 1
    runs = [run for run in results.read(path) if run.cell.endswith("ecb")]
    assert [run.seed for run in runs] == [0, 1]
    assert runs[0].greedy == pytest.approx(brief_run(0).greedy, abs=1e-4)


def test_a_ray_cluster_gives_the_local_result(script, tmp_path):
    pytest.importorskip("ray")
    # Ray keeps files in the home directory.
    home = os.environ | {"HOME": str(tmp_path)}
    printed = script("tests/examples/with_ray.py", EXAMPLES / "reproduce", *BRIEF, "--seeds", "1", env=home)
    assert int(printed.split()[-1]) >= 1
    runs = {run.cell: run for run in results.read(tmp_path / "out" / "results.csv")}
    assert len(runs) == 4
    assert runs["5x5-random/ecb"].greedy == pytest.approx(brief_run(0).greedy, abs=1e-4)


def test_full_has_the_published_settings():
    cells = {cell.name: cell.args(0) for cell in grid.cells(full=True)}
    for place, steps in {
        "6x6-fixed": 200_000,
        "8x8-fixed": 250_000,
        "16x16-random": 400_000,
        "lander": 500_000,
    }.items():
        args = cells[f"{place}/ecb"]
        assert (args.steps, args.num_envs, args.inputs) == (steps, 1, "bytes")


def test_a_cells_options_are_flags_of_its_example():
    for cell in grid.cells():
        if not cell.is_baseline:
            args = cell.args(0)
            assert experiment.parse_args(type(args), argv=cell.options.split()) == args


def test_only_takes_several_cells_and_can_be_repeated(capsys):
    cli.main(["--list", "--only", "lander/ecb", "lander/cbc", "--only", "lander/none"])
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["lander/uniform", "lander/blind", "lander/none", "lander/ecb", "lander/cbc"]


def test_exact_baselines_agree_with_play():
    task = experiment.Task(random_start=True, eval_episodes=400)
    best, chances = baselines.baseline("blind", task)
    assert baselines.sampled_return(task, chances, 400) == pytest.approx(best, abs=0.03)
    room = baselines.Room(task)
    for other_chances in np.random.default_rng(0).dirichlet([1] * 3, 200):
        assert room.blind_return(other_chances) <= best + 1e-4
    # Five steps forward, a turn, and five more.
    large_room = baselines.Room(experiment.Task("MiniGrid-Empty-8x8-v0"))
    assert large_room.optimal_return() == pytest.approx(1 - 0.9 * 11 / 256)


@pytest.mark.parametrize("count", [2, 3, 10])
def test_intervals_are_students(count):
    values = np.random.default_rng(0).normal(size=count)
    mean, half = summary.interval(np.append(values, np.nan))
    assert (mean - half, mean + half) == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )


def test_the_published_file_holds_the_whole_grid():
    assert cli.missing(list(grid.cells()), 3, results.read(PUBLISHED)) == []


def test_every_panel_has_bands_and_both_baselines(published):
    panels = [axes for _, figure in plots.figures(published) for axes in figure.axes]
    assert len(panels) == 38
    for axes in panels:
        assert {"uniform random", "best blind policy"} < {line.get_label() for line in axes.lines}
        assert axes.collections


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
        lambda text: text.rstrip("\n"),
    ],
)
def test_a_resaved_file_reads_the_same_and_can_be_added_to(save, tmp_path):
    *earlier, last = PUBLISHED.read_text().splitlines(keepends=True)
    path = tmp_path / "results.csv"
    path.write_bytes(save("".join(earlier)).encode())
    results.append(path, results.read(PUBLISHED)[-1:])
    assert repr(results.read(path)) == repr(results.read(PUBLISHED))
    assert path.read_text().endswith(last)


@pytest.mark.parametrize(
    ("flags", "damage", "message"),
    [
        ("--only 7x7*", str, "No cell matches"),
        ("--only", str, "--only needs"),
        ("--seeds 0", str, "must be 1 or more"),
        ("--steps 5", str, "--steps must be"),
        ("--full --no-run --only nothing", str, "--list"),
        ("--seeds 4 --ray local", str, "joins a running cluster"),
        ("", lambda text: text.replace("cell,", "name,", 1), "does not start with the header"),
        ("", lambda text: text + "lander/ecb,7,--ciph", "delete it to run it again"),
    ],
)
def test_bad_input_is_named_and_the_file_is_kept(flags, damage, message, tmp_path, capsys):
    path = Path(shutil.copy(PUBLISHED, tmp_path))
    text = damage(path.read_text())
    path.write_text(text)
    with pytest.raises(SystemExit, match="2"):
        cli.main(["--csv", str(path), *flags.split()])
    assert message in capsys.readouterr().err
    assert path.read_text() == text
