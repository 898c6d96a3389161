"""What ``train``, ``serve`` and ``connect`` do for Q-learning."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_encrypt import container, he
from gym_encrypt.cli.common import progress, report
from gym_encrypt.cli.runs import judge, say, showing
from gym_encrypt.training.folder import Folder
from gym_encrypt.training.methods import Method


def _option(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Q-learning", **limits)


MethodOption = Annotated[
    Method, typer.Option(help="q is Q-learning on an encrypted replay, for Discrete actions.")
]
Steps = Annotated[int, _option("The most steps of training.")]
Units = Annotated[int | None, _option("Random units. By default they follow from the observation's size.")]
Discount = Annotated[float, _option("The discount for each decision.")]
Capacity = Annotated[int, _option("Chunks of 63 decisions that the replay keeps.")]
Quota = Annotated[int, _option("The most bytes that one owner's replay may take on disk.")]
Replays = Annotated[int, _option("The most replays to keep.")]

_FIGURES = "steps", "survey_steps", "evaluation_steps", "updates", "seconds", "encrypted", "cut_episodes"


def load_replay_key(path: Path | None) -> he.ReplayKey | None:
    """The key in the file of ``--key``, if one was given."""
    if path is None:
        return None
    if not path.is_file() or container.kind_of(path) != he.ReplayKey.file_kind:
        raise ValueError(
            f"{path} is no replay key. Pass the replay.key of a run, or leave --key out: the run then keeps "
            "its key in its folder."
        )
    return he.ReplayKey.load(path)


def run(train: Callable[..., he.QResult], options: he.QOptions, out: Path, as_json: bool) -> None:
    """Call ``train`` with these options and this folder, and print its progress and its result."""
    with progress(options.steps) as update:
        result = train(options, out=out, on_round=showing(update))
    if result.resumed_at is not None:
        say(f"This run was resumed from step {result.resumed_at} of the checkpoint in {out}.")
    folder = Folder(out)
    figures = {name: getattr(result, name) for name in _FIGURES}
    figures["resumed"] = result.resumed_at is not None
    files = {"policy": folder.policy, "curve": folder.curve}
    report({**judge(result.mean_return, result.target), **figures, **files}, as_json)
