"""`ResultWriter`, through which every result is saved."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from avdemo import __version__
from avdemo.core.filesystem import check_output_directory, find_unused_path, write_atomically
from avdemo.errors import AvdemoError, OutputConflictError
from avdemo.media import Clip, PathLike
from avdemo.results.manifest import (
    FORMAT_VERSION,
    SUMMARY_FILE_NAME,
    Manifest,
    Summary,
    encode_summary,
    get_task_summary_name,
    hash_file,
    read_manifests,
    summarize_source,
)
from avdemo.results.text_formats import Cell, write_csv

LOCK_FILE_NAME = ".avdemo-save.lock"
STAGING_DIRECTORY_NAME = ".avdemo-save.partial"
BOOKKEEPING_KEYS = frozenset({"avdemo", "files", "hashes", "checksum", "request"})


class ResultWriter:
    """Collects a result's files and then saves all of them, or none, into one directory.

    An existing file is replaced or deleted only if the task's earlier manifest proves that avdemo wrote
    it, and only if that result is the same as the new one or `overwrite` is set. Anything else raises
    OutputConflictError before a file is written.
    """

    def __init__(
        self,
        directory: PathLike,
        task: str,
        source: Clip | list[Clip],
        *,
        overwrite: bool = False,
        other_inputs: Sequence[Clip] = (),
    ) -> None:
        self._directory = Path(directory).expanduser()
        check_output_directory("folder", self._directory)  # the parameter's name in every `save` method
        self._task = task
        self._source = source
        self._inputs = [*([source] if isinstance(source, Clip) else source), *other_inputs]
        self._overwrite = overwrite
        self._file_names: list[str] = []
        self._pending_writes: list[tuple[list[str], Callable[[list[Path]], object]]] = []

    def add_files(self, names: list[str], write: Callable[[list[Path]], object]) -> None:
        """Register files that one call writes. `commit_files` passes `write` a temporary path for each."""
        self._file_names += names
        self._pending_writes.append((names, write))

    def add_file(self, name: str, write: Callable[[Path], object]) -> None:
        self.add_files([name], lambda paths: write(paths[0]))

    def add_bytes(self, name: str, content: bytes) -> None:
        self.add_file(name, lambda path: path.write_bytes(content))

    def add_json(self, name: str, content: dict[str, Any]) -> None:
        self.add_bytes(name, json.dumps({"format": FORMAT_VERSION, **content}).encode())

    def add_csv(self, name: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        self.add_file(name, lambda path: write_csv(path, columns, rows))

    def add_arrays(self, name: str, **arrays: np.ndarray) -> None:
        self.add_file(name, lambda path: np.savez(path, allow_pickle=False, **arrays))

    def add_subdirectory(self, name: str, write: Callable[[Path], object]) -> None:
        """Register a tree of files under the first unused one of NAME, NAME-2 and so on.

        It is never replaced or deleted later, because a file in it may by then be the user's only copy.
        """
        self.add_file(find_unused_path(self._directory / name).name, write)

    def commit_files(self, content: Summary) -> list[Path]:
        """Write the registered files and last result.json, with the keys of `content`. Return their paths."""
        summary = {"format": FORMAT_VERSION, "avdemo": __version__, "task": self._task}
        summary |= self._summarize_sources() | content
        with lock_directory(self._directory), self._create_staging_directory() as staging_directory:
            self._check_conflicts(summary)
            for names, write in self._pending_writes:
                write([staging_directory / name for name in names])
            staged_files = sorted(path for path in staging_directory.rglob("*") if path.is_file())
            hashes = {
                path.relative_to(staging_directory).as_posix(): hash_file(path) for path in staged_files
            }
            summary_bytes = encode_summary(summary | {"files": self._file_names, "hashes": hashes})
            (staging_directory / SUMMARY_FILE_NAME).write_bytes(summary_bytes)
            self._check_conflicts(summary)  # the directory may have changed while a video was encoded
            self._move_into_directory(staging_directory)
        return [self._directory / name for name in (*self._file_names, SUMMARY_FILE_NAME)]

    def _summarize_sources(self) -> Summary:
        if isinstance(self._source, Clip):
            return {"source": summarize_source(self._source)}
        return {"sources": [summarize_source(clip) for clip in self._source]}

    @contextmanager
    def _create_staging_directory(self) -> Iterator[Path]:
        staging_directory = self._directory / STAGING_DIRECTORY_NAME
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
        staging_directory.mkdir()
        try:
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def _check_conflicts(self, summary: Summary) -> None:
        manifests = read_manifests(self._directory)
        previous_manifest = self._find_previous_manifest(manifests)
        previous_names = previous_manifest.list_existing_names() if previous_manifest else []
        for name in [*self._file_names, *previous_names]:
            path = self._directory / name
            if any(clip.uses_file(path) for clip in self._inputs):
                raise self._build_conflict(f"Saving would overwrite {name}, which is this result's input")
        self._check_other_results([manifest for manifest in manifests if manifest is not previous_manifest])
        owned_names = {*previous_names, *(manifest.path.name for manifest in manifests)}
        for name in [*self._file_names, SUMMARY_FILE_NAME]:
            if name not in owned_names and os.path.lexists(self._directory / name):
                raise self._build_conflict(f"{name} exists, and is not part of a result that avdemo saved")
        if previous_manifest:
            self._check_replaceable(previous_manifest, summary)

    def _check_other_results(self, manifests: list[Manifest]) -> None:
        for manifest in manifests:
            if shared_names := set(manifest.file_names) & set(self._file_names):
                raise self._build_conflict(f"{min(shared_names)} belongs to a saved {manifest.task} result")
            renamed_path = self._directory / get_task_summary_name(manifest.task)
            if manifest.path.name == SUMMARY_FILE_NAME and os.path.lexists(renamed_path):
                raise self._build_conflict(
                    f"{SUMMARY_FILE_NAME} cannot be kept as {renamed_path.name}, which exists"
                )

    def _check_replaceable(self, previous_manifest: Manifest, summary: Summary) -> None:
        if previous_manifest.summary["format"] > FORMAT_VERSION:
            raise self._build_conflict(f"{previous_manifest.path.name} was written by a newer avdemo")
        if modified_names := previous_manifest.list_modified_names():
            raise self._build_conflict(f"{modified_names[0]} has been modified since avdemo saved it")
        is_same_result = _strip_bookkeeping(previous_manifest.summary) == _strip_bookkeeping(summary)
        keeps_all_files = set(previous_manifest.list_existing_names()) <= set(self._file_names)
        if not (self._overwrite or (is_same_result and keeps_all_files)):
            raise self._build_conflict(
                f"A different {self._task} result is saved there", ", or pass overwrite=True to replace it"
            )

    def _move_into_directory(self, staging_directory: Path) -> None:
        manifests = read_manifests(self._directory)
        previous_manifest = self._find_previous_manifest(manifests)
        previous_names = previous_manifest.list_existing_names() if previous_manifest else []
        for name in set(previous_names) - set(self._file_names):
            (self._directory / name).unlink(missing_ok=True)
        for name in self._file_names:
            (staging_directory / name).replace(self._directory / name)
        for manifest in manifests:
            if manifest is not previous_manifest and manifest.path.name == SUMMARY_FILE_NAME:
                manifest.path.replace(self._directory / get_task_summary_name(manifest.task))
        (staging_directory / SUMMARY_FILE_NAME).replace(self._directory / SUMMARY_FILE_NAME)
        if previous_manifest and previous_manifest.path.name != SUMMARY_FILE_NAME:
            previous_manifest.path.unlink()

    def _find_previous_manifest(self, manifests: list[Manifest]) -> Manifest | None:
        return next((manifest for manifest in manifests if manifest.task == self._task), None)

    def _build_conflict(self, cause: str, alternative: str = "") -> OutputConflictError:
        return OutputConflictError(
            f"Nothing was saved in folder={str(self._directory)!r}. {cause}; "
            f"choose another directory{alternative}."
        )


def record_request(saved_paths: list[Path], request: dict[str, str]) -> Manifest:
    """Add `request` to the manifest of the result whose `save` has just returned `saved_paths`."""
    *file_paths, summary_path = saved_paths
    file_names = [path.name for path in file_paths]
    with lock_directory(summary_path.parent):
        for manifest in read_manifests(summary_path.parent):
            if manifest.file_names == file_names:
                summary_bytes = encode_summary(manifest.summary | {"request": request})
                with write_atomically(manifest.path) as temporary_path:
                    temporary_path.write_bytes(summary_bytes)
                return Manifest(manifest.path, json.loads(summary_bytes))
    raise AvdemoError(f"Another process changed {summary_path} while it was saved; run the command again.")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and keep other avdemo processes from saving into it during the block."""
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK_FILE_NAME):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file; there FileLock does it
                (directory / LOCK_FILE_NAME).unlink()


def _strip_bookkeeping(summary: Summary) -> str:
    normalized_summary = json.loads(json.dumps(summary))
    content = {key: value for key, value in normalized_summary.items() if key not in BOOKKEEPING_KEYS}
    return json.dumps(content, sort_keys=True)
