"""The files that the browser fetches, in the cache directory and under names that cannot be guessed."""

import hashlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from avdemo.core.filesystem import evict_files, get_cache_path, write_atomically
from avdemo.media import Clip, fit, write_video
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.media.spherical_writer import write_ambisonics, write_video_track
from avdemo.media.video_decoder import Video
from avdemo.progress import Progress
from avdemo.settings import Settings
from avdemo.ui.limits import LIMITS
from avdemo.ui.process_directory import get_process_directory, remove_orphaned_directories

MAX_PREVIEW_SIDE = 1280
MAX_PANORAMA_SIDE = 2048


class Preview(NamedTuple):
    """A file that any browser plays."""

    path: Path
    start_time: float  # on the source's clock


def get_session_directory() -> Path:
    """Return this process's own directory: Gradio's uploads, and the files derived from them."""
    return get_process_directory(Settings.from_environment().cache_directory / "sessions")


def get_preview_directory() -> Path:
    """Return the directory of the previews that outlive a restart, which processes share."""
    return Settings.from_environment().cache_directory / "previews"


def evict_expired_files() -> None:
    """Evict this server's old files, and delete the directories of servers that were killed."""
    evict_files(get_session_directory(), LIMITS.session_storage_bytes, LIMITS.max_file_age_seconds)
    remove_orphaned_directories(get_session_directory().parent)


def create_output_directory() -> Path:
    outputs_directory = get_session_directory() / "outputs"
    evict_files(outputs_directory, LIMITS.output_storage_bytes)
    directory = outputs_directory / uuid.uuid4().hex
    directory.mkdir(parents=True)
    return directory


def store_content(content: bytes, suffix: str) -> Path:
    """Store a small file under the hash of its content, so that the browser fetches it only once."""
    path = get_cache_path(get_session_directory() / "images", hashlib.sha256(content).hexdigest(), suffix)
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    path.touch()
    return path


def get_file_url(path: Path) -> str:
    """Return the file's URL, relative to the app's root."""
    return f"/gradio_api/file={quote(path.as_posix())}"


def get_preview(clip: Clip, progress: Progress, extra_photos: Sequence[Clip] = ()) -> Preview:
    """Return the clip's own file if a browser can play it, and else a transcoded copy of its span."""
    if clip.playable:  # its path is an upload or is in the server's `allowed_paths`
        return Preview(clip.path, 0.0)
    clips = [clip, *extra_photos]
    size = fit(clip.width, clip.height, MAX_PREVIEW_SIDE)
    path = get_or_write_preview(
        _get_preview_key(clips),
        ".mp4",
        lambda path: write_video(path, clips, size=size, fast=True, progress=progress),
    )
    return Preview(path, clip.start)


def has_preview(clip: Clip) -> bool:
    return clip.playable or _get_preview_path(_get_preview_key([clip]), ".mp4").exists()


def get_panorama_preview(clip: Clip, progress: Progress) -> Preview:
    """As `get_preview`, but without audio, and at a resolution that suffices for a perspective view."""
    video_only = replace(clip, audio_source=None, channels=0)
    if isinstance(clip.picture, Video) and clip.picture.is_playable:
        path = get_or_write_preview(
            clip.visual_id, "-track.mp4", lambda path: write_video_track(path, video_only, progress)
        )
        return Preview(path, 0.0)
    size = fit(clip.width, clip.height, MAX_PANORAMA_SIDE)
    path = get_or_write_preview(
        _get_preview_key([video_only]),
        "-wide.mp4",
        lambda path: write_video(path, video_only, size=size, fast=True, progress=progress),
    )
    return Preview(path, clip.start)


def get_ambisonic_preview(track: AmbisonicTrack, progress: Progress) -> Path:
    """Return a FLAC file of the span's four AmbiX channels, which the browser mixes."""

    def iter_blocks() -> Iterator[np.ndarray]:
        sample_count = 0
        for block in track.iter_blocks(OUTPUT_SAMPLE_RATE):
            sample_count += block.shape[1]
            progress(sample_count / OUTPUT_SAMPLE_RATE / track.clip.duration)
            yield block

    return get_or_write_preview(
        _get_preview_key([track.clip]),
        f"-{track.convention}.flac",
        lambda path: write_ambisonics(path, iter_blocks()),
    )


def get_or_write_preview(key: object, suffix: str, write: Callable[[Path], None]) -> Path:
    """Return the path of the preview for `key`, calling `write` only if it does not exist."""
    path = _get_preview_path(key, suffix)
    if not path.exists():
        evict_files(path.parent, LIMITS.output_storage_bytes)
        write(path)
    path.touch()
    return path


def _get_preview_path(key: object, suffix: str) -> Path:
    """A public server reads the shared previews, but writes and evicts only in its own directory."""
    shared_path = get_cache_path(get_preview_directory(), repr(key), suffix)
    if LIMITS.keeps_previews or shared_path.exists():
        return shared_path
    return get_session_directory() / "previews" / shared_path.name


def _get_preview_key(clips: Sequence[Clip]) -> list[tuple[str, str, float, float]]:
    return [(clip.visual_id, clip.audio_id, clip.start, clip.end) for clip in clips]
