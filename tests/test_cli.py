import json

import cv2
import pytest
from toys import TAXI, example

import gym_encrypt as ge


def test_keygen(cli):
    assert cli("keygen a.key --bits 192 --json")["fingerprint"] == ge.Key.load("a.key").fingerprint
    assert "exists" in cli("keygen a.key", 2) and ge.Key.load("a.key").bits == 192
    cli("keygen b.key --scheme ckks --layers 8,4 --bound 5")
    assert (ge.HEKey.load("b.key").layers, ge.HEKey.load("b.key").bound) == ((8, 4), 5)


@pytest.mark.parametrize(
    ("env_id", "stages"), [("MiniGrid-Empty-8x8-v0", 10), ("LunarLander-v3", 8), (TAXI, 7)]
)
def test_show(cli, env_id, stages):
    cli(f"show {env_id}")
    picture = cv2.imread("stages.png")
    assert picture.shape[1] == 86 + 130 * stages

    def panel(row, column):
        return picture[44 + 130 * row :][:120, 86 + 130 * (stages + column) :][:, :120].tobytes()

    ecb, cbc = -3, -2
    assert panel(0, ecb) == panel(1, ecb) != panel(2, ecb) and panel(0, cbc) != panel(1, cbc)


def test_train_and_resume(cli):
    first = cli("train toys:Signs-v0 --population 16 --seed 1 --reset-seed 1 --json")
    assert first["mean_return"] >= 9.4 and ge.he.PolynomialPolicy.load(first["policy"]).layers == (2, 2)
    again = cli("train toys:Signs-v0 --population 16 --seed 1 --reset-seed 1 --json")
    assert again["generations"] == first["generations"] and again["steps"] == 2000
    assert again["resumed"] and not first["resumed"] and again["encrypted"]
    assert "resumed from generation" in cli("train toys:Signs-v0 --population 16 --seed 1 --reset-seed 1")


def test_a_missed_target_is_said(cli):
    line = "train toys:Signs-v0 --population 4 --generations 1 --validation-episodes 3 --envs 1 --clear"
    assert cli(f"{line} --target 11 --json")["reached_target"] is False
    assert cli(f"{line} --target -1 --json")["reached_target"] is True
    assert "missed its target" in cli(f"{line} --target 11")
    assert "missed" not in cli(f"{line} --target -1")


def test_each_set_of_keywords_has_a_folder_of_its_own(cli):
    line = "train toys:Reach --population 4 --generations 1 --clear --json"
    runs = [cli(f"{line} --env-kwarg high={high}") for high in (2, 3)]
    assert [ge.he.PolynomialPolicy.load(run["policy"]).action_space.high for run in runs] == [2, 3]
    assert runs[0]["reached_target"] is None


def test_version(cli):
    assert cli("--version") == f"gym-encrypt {ge.__version__}\n"


def test_bench(cli):
    result = cli("bench CartPole-v1 --repeats 1 --plot plot.png --json")
    step = next(row for row in result["rows"] if row["work"] == "Step, ecb")
    assert set(step["rivals"]) == {"stock parts", "the bare env"} and result["hardware"]["cpu"]
    assert cv2.imread("plot.png").std() > 10


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show Nothing-v0", "doesn't exist"),
        ("show CartPole-v1 --out a.key", ".png"),
        ("keygen missing/a.key", "does not exist"),
        ("keygen a.key --layers 8,4", "--scheme ckks"),
        ("train CartPole-v1 --hidden 8,8,8", "two hidden"),
        ("train CartPole-v1 --episodes 3", "even"),
        ("train CartPole-v1 --env-kwarg fast", "NAME=VALUE"),
        ("train CartPole-v1 --env-kwarg fast=1", "fast"),
        ("serve", "either a policy file or --train"),
        ("serve missing.bin", "missing.bin"),
        ("connect localhost CartPole-v1", "ws://"),
        ("audit CartPole-v1 --cipher ecb --steps 1", "steps must be"),
    ],
)
def test_mistakes_get_one_line(cli, line, message):
    output = cli(line, 2)
    assert message in output and output.startswith("error: ") and output.count("\n") == 1


def test_the_dqn_example_learns_and_its_model_refuses_another_key(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = example("sb3_dqn")
    ge.Key(bytes(range(32))).save("fixed.key")
    run(["--json", "--key", "fixed.key"])
    run(["--json", "--key", "fixed.key", "--evaluate"])
    trained, loaded = map(json.loads, capsys.readouterr().out.splitlines())
    assert trained == loaded and trained["greedy_return"] >= 0.9
    run(["--json", "--key", "other.key", "--model", "other.npz", "--steps", "10"])
    with pytest.raises(SystemExit):
        run(["--evaluate", "--key", "other.key"])
    assert "was trained under the key" in capsys.readouterr().err
