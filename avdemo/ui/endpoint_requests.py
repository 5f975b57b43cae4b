"""Validation of an endpoint's arguments, which happens before its job enters the queue."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from avdemo.batch.request import TaskRequest
from avdemo.core.filesystem import find_unused_path
from avdemo.core.task_spec import InputMode, ParsedOptions, TaskSpec
from avdemo.errors import InputError
from avdemo.media import PROBE_SECONDS, load
from avdemo.ui import session_files
from avdemo.ui.limits import LIMITS


def prepare_request(task: TaskSpec, paths: Sequence[Path], values: Mapping[str, Any]) -> TaskRequest:
    """Return the request to run, or raise InputError. It opens the files, but runs no model."""
    options = task.parse_options(values)
    _check_server_limits(task, options)
    if task.input_mode is not InputMode.NONE:
        _check_inputs(paths, options)
    return TaskRequest.from_options(task, options, session_files.create_output_directory(), paths)


def link_uploads(paths: Sequence[Path], directory: Path) -> list[Path]:
    """Hard-link uploads into `directory`, so that results name them without Gradio's hash directories."""
    links = []
    for path in paths:
        link = find_unused_path(directory / path.name)
        try:
            link.hardlink_to(path)
        except FileNotFoundError:
            raise InputError(f"The server no longer has {path.name}; send it again.") from None
        links.append(link)
    return links


def _check_server_limits(task: TaskSpec, options: ParsedOptions) -> None:
    for option in task.options_type.list_options():
        value = getattr(options.run, option.name) or 0
        if option.metadata.server_limit == "duration" and value > LIMITS.max_clip_seconds:
            raise InputError(
                f"{option.name} is over this server's limit of {LIMITS.max_clip_seconds:,} s, at {value:g} s."
            )
        if option.metadata.server_limit == "frames" and value > LIMITS.max_training_frames:
            raise InputError(
                f"{option.name} is over this server's limit of {LIMITS.max_training_frames:,}, at {value:,}."
            )


def _check_inputs(paths: Sequence[Path], options: ParsedOptions) -> None:
    if not paths:
        raise InputError("No clip was sent; give a file with gradio_client.handle_file.")
    LIMITS.check_file_count(len(paths))
    if len(paths) > 1:  # the task reads only a few seconds of each
        _require_readable_file(paths)
        return
    clip = load(paths[0], **options.load.to_keywords())
    LIMITS.check_duration(clip.name, clip.duration)
    options.run.check_clip(clip)
    options.save.check_clip(clip)


def _require_readable_file(paths: Sequence[Path]) -> None:
    """The task skips unreadable files and lists them, so only a set without a readable one is refused."""
    errors = []
    for path in paths:
        try:
            load(path, end=PROBE_SECONDS)
            return
        except InputError as error:
            errors.append(error)
    raise InputError(f"None of the {len(paths):,} files in clips can be read. {errors[0]}")
