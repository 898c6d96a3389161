"""The picture of the trade: its script measures, and the manual shows what the stored runs give."""

import csv
import subprocess
import sys

from toys import ROOT


def trade(*arguments):
    command = [sys.executable, "-X", "utf8", ROOT / "benchmarks" / "trade", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def test_the_manual_has_the_tables_of_the_stored_runs(tmp_path):
    copy = tmp_path / "trade.csv"
    copy.write_bytes((ROOT / "docs" / "results" / "trade.csv").read_bytes())
    tables = trade("--csv", copy).strip()
    assert "LunarLander-v3" in tables
    assert tables in (ROOT / "docs" / "structure.md").read_text(encoding="utf-8")


def test_ppo_learns_through_ksame_and_the_probe_reads_it(tmp_path):
    path = tmp_path / "trade.csv"
    trade("--csv", path, "--envs", "CartPole-v1", "--settings", "k=1000", "--seeds", "1")
    (row,) = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    # Random play scores about 22.
    assert float(row["mean_return"]) > 100
    assert float(row["majority"]) < float(row["probe"]) < float(row["informed_probe"])
