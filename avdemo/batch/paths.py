"""A command's input files, and the directory of each request's result: NAME, NAME-2, NAME-3 and so on."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from avdemo.batch.digest import hash_input
from avdemo.batch.request import CHECKPOINT_FILE_NAME, TaskRequest, get_numbered_directory
from avdemo.core.filesystem import write_atomically
from avdemo.errors import InputError
from avdemo.media import is_media
from avdemo.results.manifest import Manifest, read_manifests
from avdemo.results.reports import list_report_names

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

MAX_LISTED_FILES = 5  # in a sentence


class InputFile(NamedTuple):
    path: Path
    name: Path  # relative to the directory argument, if it came from one
    is_from_directory: bool


class SkippedFile(NamedTuple):
    name: Path  # relative to the directory argument
    reason: str


class InputScan(NamedTuple):
    files: list[InputFile]
    skipped_files: list[SkippedFile]


def scan_inputs(arguments: Iterable[Path], output_directory: Path | None = None) -> InputScan:
    """Return each file once, with a directory expanded to its media files, and the files that are skipped.

    Hidden files, and results in an `output_directory` within a directory argument, are in neither list.
    """
    arguments = list(arguments)
    files: dict[Path, InputFile] = {}
    skipped_by_path: dict[Path, SkippedFile] = {}
    for argument in arguments:
        if not argument.is_dir():
            files.setdefault(argument.absolute(), InputFile(argument.absolute(), Path(argument.name), False))
            continue
        for name, reason in _scan_directory(argument.resolve(), output_directory):
            path = argument.absolute() / name
            if reason:
                skipped_by_path.setdefault(path, SkippedFile(name, reason))
            else:
                files.setdefault(path, InputFile(path, name, True))
    skipped_files = [file for path, file in skipped_by_path.items() if path not in files]
    if not files:
        locations = ", ".join(repr(str(argument)) for argument in arguments)
        message = f"No videos, photos or sounds were found in {locations}. {describe_skipped(skipped_files)}"
        raise InputError(message.rstrip())
    return InputScan(list(files.values()), skipped_files)


def describe_skipped(files: list[SkippedFile]) -> str:
    if not files:
        return ""
    names = ", ".join(str(file.name) for file in files[:MAX_LISTED_FILES])
    unlisted_count = len(files) - MAX_LISTED_FILES
    if unlisted_count > 0:
        return f"Passed over: {names} and {unlisted_count:,} more."
    return f"Passed over: {names}."


def get_base_directory(file: InputFile, output_directory: Path) -> Path:
    """Return the unnumbered directory for the file's results."""
    return output_directory / file.name.parent / (file.path.stem.strip(". ") or "clip")


class OutputDirectories:
    """Finds saved results and allocates directories, for requests that name their unnumbered directory."""

    def __init__(self, runtime: "Runtime | None" = None) -> None:
        self._runtime = runtime
        self._allocated_keys: set[str] = set()
        self._first_free_numbers: dict[str, int] = {}
        self._subdirectories: dict[Path, dict[str, list[Path]]] = {}
        self._digest_indices: dict[str, dict[str, list[Path]]] = {}

    def find_saved_result(self, request: TaskRequest) -> Manifest | None:
        """Return a result with the request's digest, if all its files are present and unmodified."""
        directories_by_digest = self._get_digest_index(request.output_directory)
        if not directories_by_digest:
            return None
        digest = request.compute_digest(self._runtime)
        for directory in directories_by_digest.get(digest, []):
            for manifest in read_manifests(directory):
                if manifest.request.get("digest") == digest and manifest.is_complete():
                    return manifest
        return None

    def allocate_directory(self, request: TaskRequest) -> TaskRequest:
        """Return the request with the first numbered directory in which it would displace nothing."""
        base_directory = request.output_directory
        first_number = self._first_free_numbers.get(_get_key(base_directory), 1)
        while _get_key(get_numbered_directory(base_directory, first_number)) in self._allocated_keys:
            first_number += 1
        self._first_free_numbers[_get_key(base_directory)] = first_number
        candidates = (get_numbered_directory(base_directory, number) for number in count(first_number))
        directory = next(
            candidate
            for candidate in candidates
            if _get_key(candidate) not in self._allocated_keys and self._can_save_in(candidate, request)
        )
        self._allocated_keys.add(_get_key(directory))
        request = replace(request, output_directory=directory, base_directory=base_directory)
        return self._attach_checkpoint(request, base_directory) if request.uses_checkpoint else request

    def _can_save_in(self, directory: Path, request: TaskRequest) -> bool:
        """Whether `directory` is unused, or has only compatible results of the same source file."""
        if not directory.is_dir():
            return not os.path.lexists(directory)
        manifests = read_manifests(directory)
        if not manifests:
            allowed_names = [CHECKPOINT_FILE_NAME] if request.uses_checkpoint else []
            return all(path.name in allowed_names for path in directory.glob("[!.]*") if path.is_file())
        if request.takes_clip_set:
            return False
        source_id = hash_input(request.paths[0]) if request.paths else None
        return all(
            manifest.source_id == source_id and self._is_compatible(manifest, request)
            for manifest in manifests
        )

    def _is_compatible(self, manifest: Manifest, request: TaskRequest) -> bool:
        if "hashes" not in manifest.summary:
            return False  # an older version wrote it, so a user's edits cannot be ruled out
        if request.paths and manifest.request.get("function") != request.function_name:
            return True  # another task's result of the same file
        digest = request.compute_digest(self._runtime)
        return request.can_replace(manifest, digest) and not manifest.list_modified_names()

    def _attach_checkpoint(self, request: TaskRequest, base_directory: Path) -> TaskRequest:
        """If an earlier part of the run has to stay in another directory, resume from a copy of it."""
        checkpoint_path = request.output_directory / CHECKPOINT_FILE_NAME
        steps_by_directory = {
            directory: step
            for directory in self._list_numbered_directories(base_directory)
            for step in map(request.get_resumable_step, read_manifests(directory))
            if step is not None
        }
        if steps_by_directory and not checkpoint_path.exists():
            source_directory = max(steps_by_directory, key=steps_by_directory.__getitem__)
            with write_atomically(checkpoint_path) as temporary_path:
                shutil.copyfile(source_directory / CHECKPOINT_FILE_NAME, temporary_path)
        return replace(request, run_options=request.run_options | {"checkpoint": checkpoint_path})

    def _get_digest_index(self, base_directory: Path) -> dict[str, list[Path]]:
        key = _get_key(base_directory)
        if key not in self._digest_indices:
            self._digest_indices[key] = defaultdict(list)
            for directory in self._list_numbered_directories(base_directory):
                for manifest in read_manifests(directory):
                    self._digest_indices[key][manifest.request.get("digest", "")].append(directory)
        return self._digest_indices[key]

    def _list_numbered_directories(self, base_directory: Path) -> list[Path]:
        """Return the existing ones. The parent is listed once for all its children."""
        parent = base_directory.parent
        if parent not in self._subdirectories:
            self._subdirectories[parent] = defaultdict(list)
            for directory in sorted(parent.glob("*/")):
                name = directory.name.casefold()
                for base_name in {name, re.sub(r"-\d+$", "", name)}:
                    self._subdirectories[parent][base_name].append(directory)
        return self._subdirectories[parent].get(base_directory.name.casefold(), [])


def _get_key(directory: Path) -> str:
    """Names that differ only in case are one directory on macOS and Windows."""
    return str(directory).casefold()


def _scan_directory(root: Path, output_directory: Path | None) -> list[tuple[Path, str]]:
    """Return the relative name of each file under `root`, with the reason to skip it or else ""."""
    list_saved_names = cache(_list_saved_names)
    output_root = output_directory.resolve() if output_directory else None
    if output_root and not output_root.is_relative_to(root):
        output_root = None
    entries = []
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root)
        if any(part.startswith(".") for part in name.parts) or (path.is_dir() and not path.is_symlink()):
            continue
        is_in_output = output_root is not None and path.is_relative_to(output_root)
        if is_in_output and _is_result_file(root, name, list_saved_names):
            continue
        if is_in_output and output_root != root:
            entries.append((name, "It is in the output directory."))
        else:
            entries.append((name, _get_skip_reason(path)))
    return entries


def _get_skip_reason(path: Path) -> str:
    if path.is_dir():
        return "It is a link to a directory; give it as an argument to process it."
    if not path.is_file():
        return "It is a broken link or a special file."
    return "" if is_media(path) else "Its suffix is not that of a video, photo or sound."


def _is_result_file(root: Path, name: Path, list_saved_names: Callable[[Path], set[str]]) -> bool:
    return any(path.name in list_saved_names(root / path.parent) for path in (name, *name.parents))


def _list_saved_names(directory: Path) -> set[str]:
    names = set(list_report_names(directory))
    for manifest in read_manifests(directory):
        names.update([manifest.path.name, *manifest.file_names, CHECKPOINT_FILE_NAME])
    return names
