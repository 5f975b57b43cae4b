"""Turns uploaded files into a selection, under the user's own relative names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from avdemo.errors import InputError
from avdemo.media import PROBE_SECONDS, Clip, MediaType, is_media, load
from avdemo.ui.limits import LIMITS
from avdemo.ui.selection import ClipSelection, replace_audio

MAX_NAME_LENGTH = 1024


class Upload(NamedTuple):
    path: Path
    name: str  # relative, with "/" separators


def parse_upload(path: str, name: str, upload_directory: Path) -> Upload:
    """Validate what the browser reports of one file. `path` must be inside `upload_directory`."""
    relative_name = normalize_relative_name(name) or Path(path).name
    if not Path(path).resolve().is_relative_to(upload_directory.resolve()):
        raise InputError(f"{relative_name} is not an upload on this server; drop it in again.")
    return Upload(Path(path), relative_name)


def normalize_relative_name(name: str) -> str:
    """Return `name` without a root, "." or ".." segments, or control characters."""
    printable_name = "".join(character for character in name[-MAX_NAME_LENGTH:] if character >= " ")
    segments = printable_name.replace("\\", "/").split("/")
    return "/".join(segment for segment in segments if segment not in ("", ".", ".."))


def filter_directory_uploads(uploads: Iterable[Upload]) -> list[Upload]:
    """Return the media files of a directory, sorted by name, without those in hidden subdirectories."""
    media_uploads = [
        upload for upload in uploads if is_media(Path(upload.name)) and "/." not in f"/{upload.name}"
    ]
    if not media_uploads:
        raise InputError("That folder holds no videos, photos or sounds; choose another.")
    return sorted(media_uploads, key=lambda upload: upload.name)


def select_uploads(
    uploads: Sequence[Upload], current: ClipSelection | None
) -> tuple[ClipSelection, list[str]]:
    """Return the selection, and an error message for each invalid file. Raises if no file is valid.

    A video or some photos become the clip, and one audio file replaces the audio of that clip or else of
    `current`. Any other mixture is a batch, whose first visual file is the clip.
    """
    clips, errors = _probe_uploads(uploads)
    valid_uploads = list(clips)
    visual_uploads = [upload for upload in valid_uploads if clips[upload].has_frames]
    audio_uploads = [upload for upload in valid_uploads if not clips[upload].has_frames]
    has_video = any(clip.media_type is MediaType.video for clip in clips.values())
    if len(audio_uploads) > 1 or (len(visual_uploads) > 1 and has_video):
        return _set_batch(_select_file([*visual_uploads, *audio_uploads][0]), uploads), errors
    audio_path = audio_uploads[0].path if audio_uploads else None
    if not visual_uploads:
        if current and current.path.exists():
            return replace_audio(current, audio_path), errors
        return _select_file(audio_uploads[0]), errors
    first_upload, *extra_uploads = visual_uploads
    extra_paths = tuple(upload.path for upload in extra_uploads)
    selection = replace(_select_file(first_upload), audio_path=audio_path, extra_photos=extra_paths)
    if extra_uploads:
        selection = _set_batch(selection, [upload for upload in uploads if upload not in audio_uploads])
    return selection, errors


def add_uploads(uploads: Sequence[Upload], current: ClipSelection) -> tuple[ClipSelection, list[str]]:
    """As `select_uploads`, but append to the files of `current`. A repeated upload is added once."""
    current_uploads = [*map(Upload, current.batch_paths, current.get_batch_names())]
    current_uploads = current_uploads or [Upload(current.path, current.name)]
    combined_uploads = list(dict.fromkeys([*current_uploads, *uploads]))
    LIMITS.check_file_count(len(combined_uploads))
    _, errors = _probe_uploads(uploads)
    if len(combined_uploads) == len(current_uploads):
        return current, errors
    return _set_batch(replace(current, extra_photos=()), combined_uploads), errors


def _probe_uploads(uploads: Sequence[Upload]) -> tuple[dict[Upload, Clip], list[str]]:
    LIMITS.check_file_count(len(uploads))
    clips = {}
    errors = []
    for upload in uploads:
        try:
            clips[upload] = load(upload.path, end=PROBE_SECONDS)
        except InputError as error:
            message = str(error)
            has_name = upload.path.name in message
            errors.append(
                message.replace(upload.path.name, upload.name, 1) if has_name else f"{upload.name}: {message}"
            )
    if not clips:
        raise InputError("\n".join(errors))
    return clips, errors


def _select_file(upload: Upload) -> ClipSelection:
    return ClipSelection(upload.path, upload_name=upload.name)


def _set_batch(selection: ClipSelection, uploads: Sequence[Upload]) -> ClipSelection:
    paths = tuple(upload.path for upload in uploads)
    return replace(
        selection, batch_paths=paths, batch_names=deduplicate_names(upload.name for upload in uploads)
    )


def deduplicate_names(names: Iterable[str]) -> tuple[str, ...]:
    """Append " (2)", " (3)" and so on to the stem of each repeated name."""
    unique_names: dict[str, None] = {}
    for name in names:
        suffix = PurePosixPath(name).suffix
        numbers = count(2)
        candidate = name
        while candidate in unique_names:
            candidate = f"{name.removesuffix(suffix)} ({next(numbers)}){suffix}"
        unique_names[candidate] = None
    return tuple(unique_names)
