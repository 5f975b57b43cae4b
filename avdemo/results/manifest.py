"""result.json: a saved result's summary, and the record of which files avdemo wrote for it."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avdemo.errors import InputError
from avdemo.media import Clip, compute_content_id

FORMAT_VERSION = 1  # of result.json and the files beside it
SUMMARY_FILE_NAME = "result.json"

Summary = dict[str, Any]


@dataclass(frozen=True)
class Manifest:
    """A result.json or result-TASK.json that avdemo wrote."""

    path: Path
    summary: Summary

    @property
    def directory(self) -> Path:
        return self.path.parent

    @property
    def task(self) -> str:
        return self.summary["task"]

    @property
    def file_names(self) -> list[str]:
        return self.summary["files"]

    @property
    def request(self) -> dict[str, str]:
        """The `function`, `digest` and `answer` of the command or endpoint; empty after a library call."""
        return self.summary.get("request", {})

    @property
    def source_id(self) -> str | None:
        return self.summary.get("source", {}).get("id")

    def is_complete(self) -> bool:
        """Whether the summary and every file are present and have the content that avdemo wrote."""
        if self.summary.get("checksum") != compute_checksum(self.summary):
            return False
        hashes = self.summary["hashes"]
        return all(
            hash_file(self.directory / name) == expected_hash for name, expected_hash in hashes.items()
        )

    def list_existing_names(self) -> list[str]:
        """The listed files that still exist, without subdirectories, which are never replaced."""
        paths = [self.directory / name for name in self.file_names]
        return [path.name for path in paths if os.path.lexists(path) and not path.is_dir()]

    def list_modified_names(self) -> list[str]:
        """The existing files, this one included, whose content is not what avdemo wrote."""
        names = [name for name in self.list_existing_names() if self._is_file_modified(name)]
        if self.summary.get("checksum") not in (None, compute_checksum(self.summary)):
            names.append(self.path.name)
        return names

    def _is_file_modified(self, name: str) -> bool:
        path = self.directory / name
        if "hashes" in self.summary:
            return hash_file(path) != self.summary["hashes"].get(name)
        # A manifest without hashes was also written after its files, so a newer file has been modified.
        return path.is_symlink() or path.stat().st_mtime_ns > self.path.stat().st_mtime_ns


def read_manifests(directory: Path) -> list[Manifest]:
    """Every manifest in `directory`. A file that only has a manifest's name is ignored."""
    manifests = []
    for path in sorted(directory.glob("result*.json")):
        summary = read_json_object(path)
        if _is_summary(summary) and path.name in (SUMMARY_FILE_NAME, get_task_summary_name(summary["task"])):
            manifests.append(Manifest(path, summary))
    return manifests


def get_task_summary_name(task: str) -> str:
    """The name that a task's result.json takes when another task saves into the same directory."""
    return f"result-{task}.json"


def encode_summary(summary: Summary) -> bytes:
    """The content of result.json, with a `checksum` by which a later edit is detected."""
    normalized_summary = json.loads(json.dumps(summary))
    return json.dumps(normalized_summary | {"checksum": compute_checksum(normalized_summary)}).encode()


def compute_checksum(summary: Summary) -> str:
    content = {key: value for key, value in summary.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str | None:
    """The hash of a regular file's content, or None for a link or a missing or unreadable file."""
    try:
        return compute_content_id(path) if path.is_file() and not path.is_symlink() else None
    except (InputError, OSError):
        return None


def summarize_source(clip: Clip) -> Summary:
    audio_path = clip.audio_source.path if clip.audio_source else None
    return {
        "name": clip.name,
        "id": compute_content_id(clip.path),
        "sound": audio_path.name if audio_path else None,
        "sound_id": compute_content_id(audio_path) if audio_path else None,
        "audio_track": clip.audio_track,
        "width": clip.width,
        "height": clip.height,
        "start": clip.start,
        "end": clip.end,
    }


def read_json_object(path: Path) -> dict[str, Any]:
    """The JSON object in the file, or an empty one if the file holds anything else."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _is_summary(summary: Summary) -> bool:
    task = summary.get("task")
    names = summary.get("files")
    return (
        "avdemo" in summary
        and isinstance(summary.get("format"), int)
        and isinstance(task, str)
        and task.isidentifier()
        and isinstance(names, list)
        and all(isinstance(name, str) and name == Path(name).name and name.strip(".") for name in names)
        and all(isinstance(summary.get(key, {}), dict) for key in ("source", "request", "hashes"))
    )
