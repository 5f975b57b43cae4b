"""`TaskRequest`: one call of a task function, its digest, and the saving of its result."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from inspect import signature
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from avdemo.batch.digest import compute_digest, hash_input
from avdemo.core.filesystem import get_relative_names
from avdemo.core.task_spec import InputMode, ParsedOptions, TaskSpec
from avdemo.errors import InputError, OutputConflictError
from avdemo.media import PROBE_SECONDS, Clip, MediaType, load
from avdemo.models.gpu_session import open_gpu_session
from avdemo.progress import Progress, StageCallback, ignore_progress
from avdemo.registry import get_task_by_function
from avdemo.results.manifest import Manifest, read_manifests
from avdemo.results.writer import record_request

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

CHECKPOINT_FILE_NAME = "checkpoint.pt"


class UnsupportedMediaTypeError(InputError):
    """A file whose media type is not among a request's `media_types`."""


def ignore_stage(label: str) -> Progress:
    """The default `StageCallback`."""
    return ignore_progress


@dataclass(frozen=True)
class TaskRequest:
    """A picklable call of a task function, whose result is saved.

    Attributes:
        function_name: The public name of a function in the registry.
        output_directory: Where the result is saved.
        paths: The input files.
        load_options: The keyword arguments of `load`.
        run_options: The keyword arguments of the function.
        save_options: The keyword arguments of the result's `save`.
        media_types: Any other type of input raises UnsupportedMediaTypeError.
        base_directory: If set, a conflict in `output_directory` moves the result to BASE-2, BASE-3 and so on.
    """

    function_name: str
    output_directory: Path
    paths: tuple[Path, ...] = ()
    load_options: dict[str, Any] = field(default_factory=dict)
    run_options: dict[str, Any] = field(default_factory=dict)
    save_options: dict[str, Any] = field(default_factory=dict)
    media_types: tuple[str, ...] = tuple(MediaType)
    base_directory: Path | None = None

    @classmethod
    def from_options(
        cls, task: TaskSpec, options: ParsedOptions, output_directory: Path, paths: Sequence[Path] = ()
    ) -> Self:
        return cls(
            task.function_name,
            output_directory,
            tuple(paths),
            load_options=options.load.to_keywords(),
            run_options=options.run.to_keywords(),
            save_options=options.save.to_keywords(),
        )

    @property
    def task(self) -> TaskSpec:
        return get_task_by_function(self.function_name)

    @property
    def takes_clip_set(self) -> bool:
        """Whether the function opens the files itself, and skips those that it cannot use."""
        return self.task.input_mode is InputMode.CLIP_SET

    @property
    def uses_checkpoint(self) -> bool:
        return self.task.import_command_type().uses_checkpoint

    def run_and_save(
        self, start_stage: StageCallback = ignore_stage, runtime: "Runtime | None" = None
    ) -> Manifest:
        """Call the function on `runtime`, save its result, and record the request in its manifest."""
        inputs = self._load_inputs()  # first, so that an unreadable file fails before torch is imported
        digest = self.compute_digest(runtime)
        function = self.task.import_function()
        progress = start_stage("Working on")
        with open_gpu_session() as gpu_session:  # it ends before the export, which needs no GPU
            result = function(*inputs, **self.run_options, progress=progress, runtime=runtime)
        saved_paths = self._save_result(result, digest, start_stage)
        answer = gpu_session.append_notice(result.describe())
        record = {"function": self.function_name, "digest": digest, "answer": answer}
        return record_request(saved_paths, record)

    def compute_digest(self, runtime: "Runtime | None" = None) -> str:
        # A clip set's exports contain the relative names.
        names = get_relative_names(self.paths) if self.takes_clip_set else [path.name for path in self.paths]
        files = [(name, hash_input(path)) for name, path in zip(names, self.paths, strict=True)]
        options = self.load_options | self.run_options | self.save_options
        return compute_digest(self.function_name, files, options, runtime)

    def can_replace(self, manifest: Manifest, digest: str) -> bool:
        """Whether that result has this request's `digest`, or is an earlier part of its run."""
        return manifest.request.get("digest") == digest or self.get_resumable_step(manifest) is not None

    def get_resumable_step(self, manifest: Manifest) -> int | None:
        """Return the step of the checkpoint beside that result, or None if the request cannot resume it."""
        step = self.task.import_command_type().get_resumable_step(manifest.summary, self.run_options)
        return step if step is not None and (manifest.directory / CHECKPOINT_FILE_NAME).is_file() else None

    def _save_result(self, result: Any, digest: str, start_stage: StageCallback) -> list[Path]:
        options = dict(self.save_options)
        if "progress" in signature(result.save).parameters:
            options["progress"] = start_stage("Saving")
        for directory in self._iter_candidate_directories():
            overwrite = any(self.can_replace(manifest, digest) for manifest in read_manifests(directory))
            try:
                return result.save(directory, **options, overwrite=overwrite)
            except OutputConflictError as error:
                conflict = error
        raise conflict

    def _iter_candidate_directories(self) -> Iterator[Path]:
        yield self.output_directory
        if self.base_directory:
            directories = (get_numbered_directory(self.base_directory, number) for number in count(2))
            yield from (directory for directory in directories if not os.path.lexists(directory))

    def _load_inputs(self) -> list[Any]:
        """Return the function's positional arguments: none, a clip, or a list."""
        if self.takes_clip_set:
            return [[self._load_set_member(path) for path in self.paths]]
        clips = [load(path, **self.load_options) for path in self.paths]
        if clips and clips[0].media_type not in self.media_types:
            raise UnsupportedMediaTypeError(f"It is a {clips[0].media_type}.")
        return [clips] if len(clips) > 1 else [*clips]

    def _load_set_member(self, path: Path) -> Clip | Path:
        """An unreadable file is left for the task to skip. One that `load_options` do not fit raises."""
        if not self.load_options:
            return path
        try:
            load(path, end=PROBE_SECONDS)
        except InputError:
            return path
        return load(path, **self.load_options)


def get_numbered_directory(base_directory: Path, number: int) -> Path:
    """Return `base_directory` itself for number 1, and otherwise BASE-NUMBER."""
    return base_directory if number == 1 else base_directory.with_name(f"{base_directory.name}-{number}")
