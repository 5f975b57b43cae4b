"""Reads finished training runs: those that `avdemo explore` saves, and the shipped ones."""

import json
from dataclasses import dataclass
from pathlib import Path

from avdemo.errors import InputError
from avdemo.media import PathLike
from avdemo.results.manifest import FORMAT_VERSION, SUMMARY_FILE_NAME, Summary, get_task_summary_name
from avdemo.settings import ASSETS
from avdemo.tasks.curiosity.model import Agent, Reward

TASK_NAME = "curiosity"
SHIPPED_RUNS_DIRECTORY = ASSETS / "agents"

type Curve = list[tuple[int, float]]  # (frame count, value) points


@dataclass(frozen=True)
class RunSummary:
    """The part of an `Exploration` that result.json stores. That class documents the fields."""

    game: str
    reward: Reward
    seed: int
    frames: int
    score: float | None
    score_curve: Curve
    sound_curve: Curve


def read_runs(runs_directory: PathLike | None = None) -> dict[Path, RunSummary]:
    """Return the runs in `runs_directory` and its subdirectories, by directory. Other results are ignored.

    Of several runs with one game, reward and seed, only the longest is returned: they are not independent.
    """
    directory = Path(runs_directory or SHIPPED_RUNS_DIRECTORY).expanduser()
    names = (SUMMARY_FILE_NAME, get_task_summary_name(TASK_NAME))
    paths = sorted(path for name in names for prefix in ("", "*/") for path in directory.glob(prefix + name))
    selected_runs: dict[tuple[str, Reward, int], tuple[Path, RunSummary]] = {}
    for path in paths:
        if run := _read_run(path):
            key = (run.game, run.reward, run.seed)
            if key not in selected_runs or run.frames > selected_runs[key][1].frames:
                selected_runs[key] = (path.parent, run)
    if not selected_runs:
        raise InputError(f"{directory} holds no runs; pass an output directory of `avdemo explore`.")
    return dict(selected_runs.values())


def find_agent_files(game: str, runs_directory: PathLike | None = None) -> dict[Reward, Path]:
    """Return the weights of each reward's longest run, and then lowest seed. The score is not a criterion."""
    runs = read_runs(runs_directory)
    paths = {}
    for directory in sorted(runs, key=lambda directory: (runs[directory].frames, -runs[directory].seed)):
        path = directory / Agent.get_file_name()
        if runs[directory].game == game and path.exists():
            paths[runs[directory].reward] = path
    return paths


def _read_run(path: Path) -> RunSummary | None:
    try:
        summary = json.loads(path.read_bytes())
        if summary.get("task") != TASK_NAME:
            return None
        if summary["format"] <= FORMAT_VERSION:
            return _parse_run(summary)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged; delete it and run its `avdemo explore` again.") from error
    raise InputError(f"{path} was written by a newer avdemo; upgrade to use it.")


def _parse_run(summary: Summary) -> RunSummary:
    settings = summary["settings"]
    return RunSummary(
        game=settings["game"],
        reward=Reward(settings["reward"]),
        seed=settings["seed"],
        frames=settings["frames"],
        score=summary["score"],
        score_curve=summary["score_curve"],
        sound_curve=summary["sound_curve"],
    )
