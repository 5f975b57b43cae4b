"""Recognizes the checkpoints of releases that trained architecture version 1, so that they resume."""

from pathlib import Path
from typing import NamedTuple

from avdemo.errors import DamagedFileError
from avdemo.training.artifacts import read_checkpoint

SHARED_STAGE_NAME = "rhythm"
VERSION_1_STAGE_NAMES = ("attention", "sound")

type ExampleNames = list[list[str]]
"""The file names of the training examples, and those of the validation examples."""


class RunIdentity(NamedTuple):
    architecture_version: int
    data_fingerprint: ExampleNames


def identify_run(
    work_directory: Path, method: str, steps: int, seed: int, default: RunIdentity
) -> RunIdentity:
    """Return the identity under which the checkpoints in `work_directory` resume, or else `default`.

    Earlier examples have other names, so a run is recognized by its steps, its seed and its videos' chunks.
    """
    for stage_name in *VERSION_1_STAGE_NAMES, SHARED_STAGE_NAME:
        path = work_directory / f"{method}-{stage_name}.checkpoint"
        try:
            run = read_checkpoint(path)["run"] if path.is_file() else None
        except DamagedFileError:
            continue
        if not run or (run["steps"], run["seed"]) != (steps, seed):
            continue
        expected_prefixes = [
            [f"{name.rsplit('-', 2)[0]}-1" for name in names] for names in default.data_fingerprint
        ]
        if [[name.rsplit("-", 1)[0] for name in names] for names in run["data"]] == expected_prefixes:
            version = 1 if stage_name in VERSION_1_STAGE_NAMES else default.architecture_version
            return RunIdentity(version, run["data"])
    return default
