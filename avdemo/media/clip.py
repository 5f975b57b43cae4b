"""`Clip`, a time span of a video, photo or audio file, and `load`, which creates one."""

import hashlib
import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from avdemo.core.timecode import parse_time
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.media.audio_decoder import iter_audio_blocks, iter_silence
from avdemo.media.audio_tracks import AudioTrackInfo
from avdemo.media.container import Track
from avdemo.media.files import PathLike, compute_content_id, require_existing_file
from avdemo.media.image_decoder import Photo, probe_photo
from avdemo.media.in_memory import store_audio_input, store_visual_input
from avdemo.media.limits import MAX_DURATION
from avdemo.media.probe import Source, probe_source
from avdemo.media.unsupported import reject_unsupported_format
from avdemo.media.video_decoder import Size, Video

PHOTO_RATE = 25  # frames per second of a photo with audio
PROBE_SECONDS = 0.01  # an `end` with which `load` returns the metadata of a file of any duration
FRAME_TOLERANCE = 1e-6  # frames; the rounding error tolerated when a time is compared with the frame grid


class MediaType(StrEnum):
    """The media type of a clip."""

    video = "video"
    photo = "photo"
    sound = "sound"


class Frame(NamedTuple):
    """A time in seconds on the source's clock, and upright uint8 RGB pixels (H, W, 3). Do not modify them."""

    time: float
    pixels: np.ndarray


@dataclass(frozen=True)
class Clip:
    """A time span of a video, a photo or an audio file, as `load` returns it.

    A clip is immutable, holds no open file and can be pickled; it decodes on demand. Times are seconds on
    the source's clock, where 0 is the start of the earliest stream in use. Methods cover the span from
    `start` to `end` unless they are given other times.

    Attributes:
        path: The absolute path of the source file.
        media_type: "video", "photo" or "sound". A photo with added audio is still a photo.
        width: The upright display width in pixels; 0 for an audio file.
        height: The upright display height in pixels; 0 for an audio file.
        fps: The nominal frame rate, from 1 to 240; 0 for a photo or an audio file.
        channels: The number of stored audio channels; 0 without audio.
        start: The in point, in seconds.
        end: The out point, in seconds.
        source_duration: The duration of the whole source in seconds; 0 for a photo without audio.
        playable: Whether a browser plays the file at `path` with the clip's timestamps, video and audio.
        audio_tracks: The number, title, language and channel count of each track of the file that provides
            the audio.
    """

    path: Path
    media_type: MediaType
    width: int
    height: int
    fps: float
    channels: int
    start: float
    end: float
    source_duration: float
    playable: bool
    picture: Video | Photo | None = field(repr=False)
    audio_source: Track | None = field(repr=False)
    audio_tracks: tuple[AudioTrackInfo, ...] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        """The file name of `path`."""
        return self.path.name

    @property
    def duration(self) -> float:
        """Seconds from `start` to `end`."""
        return self.end - self.start

    @property
    def has_frames(self) -> bool:
        """Whether the clip is a video or a photo."""
        return self.picture is not None

    @property
    def has_audio(self) -> bool:
        """Whether the clip has an audio track, silent or not."""
        return self.audio_source is not None

    @property
    def audio_track(self) -> int | None:
        """The number of the audio track in use, counted from 1, or None without audio."""
        return self.audio_source.number if self.audio_source else None

    @property
    def visual_id(self) -> str:
        """A hash of the whole video or photo file, or "" for an audio file."""
        return compute_content_id(self.path) if self.picture else ""

    @property
    def audio_id(self) -> str:
        """A hash of the whole file that provides the audio and of the track number, or "" without audio."""
        if self.audio_source is None:
            return ""
        file_id = compute_content_id(self.audio_source.path)
        if self.audio_track == 1:
            return file_id
        return hashlib.sha256(f"{file_id} {self.audio_track}".encode()).hexdigest()[: len(file_id)]

    def describe_audio_track(self) -> str:
        """Return a sentence that names the audio track in use, or "" unless the file has several.

        The sentence includes the track's title from the file, so escape it for markup.
        """
        if self.audio_track is None or len(self.audio_tracks) < 2:
            return ""
        track = self.audio_tracks[self.audio_track - 1]
        label = track.title or track.language
        suffix = f" ({label})" if label else ""
        return f"Audio track {track.number} of {len(self.audio_tracks)}{suffix} was used."

    def uses_file(self, path: Path) -> bool:
        """Return whether the file at `path` provides the clip's frames or its audio."""
        sources = [self.path, self.audio_source.path] if self.audio_source else [self.path]
        return path.exists() and any(source.exists() and path.samefile(source) for source in sources)

    def require_other_file(self, path: Path) -> None:
        """Raise InputError if writing to `path` would overwrite one of the clip's input files."""
        if self.uses_file(path):
            raise InputError(f"Saving there would overwrite {path.name} itself; choose another directory.")

    def require_frames(self) -> Video | Photo:
        """Return the video track or the photo, or raise InputError for an audio file."""
        if self.picture is None:
            raise InputError(f"{self.name} has no picture; choose a video or a photo.")
        return self.picture

    def require_audio(self) -> Track:
        """Return the audio track, or raise InputError if there is none."""
        if self.audio_source is not None:
            return self.audio_source
        if self.audio_tracks:
            raise InputError(f"The audio of {self.name} cannot be decoded; export it with AAC or PCM audio.")
        raise InputError(f"{self.name} has no sound; choose a clip with audio or add an audio file.")

    def get_frame_times(
        self, rate: float | None = None, start: float | None = None, end: float | None = None
    ) -> np.ndarray:
        """Return the times at which `frames` samples the clip.

        Args:
            rate: Frames per second. Defaults to `fps`, or to 25 for a photo.
            start: The start time in seconds. Defaults to the in point.
            end: The end time in seconds, which is excluded. Defaults to the out point.

        Returns:
            The times k / `rate` in seconds that lie within the span and the source, with shape (n,). If there
            are none, `start` alone.

        Raises:
            InputError: The clip is an audio file, `rate` is not positive, or `start` is after `end`.
        """
        self.require_frames()
        if rate is None:
            rate = self.fps or PHOTO_RATE
        _require_positive("rate", rate)
        start, end = (min(max(time, 0.0), self.source_duration) for time in self._resolve_span(start, end))
        indices = np.arange(
            math.ceil(start * rate - FRAME_TOLERANCE), math.ceil(end * rate - FRAME_TOLERANCE)
        )
        return indices / float(rate) if len(indices) else np.array([start])

    def frames(
        self,
        rate: float | None = None,
        size: Size | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Iterator[Frame]:
        """Decode the frame that is displayed at each of `get_frame_times`.

        Args:
            rate: Frames per second. Defaults to `fps`, or to 25 for a photo.
            size: The (width, height) in pixels to which frames are scaled. Defaults to the clip's.
            start: The start time in seconds. Defaults to the in point.
            end: The end time in seconds, which is excluded. Defaults to the out point.

        Returns:
            An iterator of (`time`, `pixels`): seconds, and upright uint8 RGB with shape (height, width, 3).
            Repeated frames share one array, so copy `pixels` before modifying it.

        Raises:
            InputError: The clip is an audio file, an argument is out of range, or the file is damaged.
        """
        times = self.get_frame_times(rate, start, end)
        size = size or (self.width, self.height)
        _require_positive("size", min(size))
        return map(Frame, times.tolist(), self.require_frames().pixels(times, size))

    def sound_blocks(
        self, rate: int = 16000, start: float | None = None, end: float | None = None, channels: int = 1
    ) -> Iterator[np.ndarray]:
        """Decode the audio incrementally, in constant memory. The arguments are those of `sound`.

        Returns:
            An iterator of consecutive blocks of varying length, whose concatenation is the result of `sound`.

        Raises:
            InputError: The clip has no audio, an argument is out of range, or the file is damaged.
        """
        track = self.require_audio()
        _require_positive("rate", rate)
        _require_positive("channels", channels)
        start_index, end_index = (round(time * rate) for time in self._resolve_span(start, end))
        source_start = min(max(0, start_index), end_index)
        source_end = min(max(round(self.source_duration * rate), start_index), end_index)
        decoded_blocks = (
            iter_audio_blocks(track, rate, channels, source_start, source_end)
            if source_start < source_end
            else ()
        )
        padded_blocks = chain(
            iter_silence(channels, source_start - start_index),
            decoded_blocks,
            iter_silence(channels, end_index - source_end),
        )
        return (block[0] if channels == 1 else block for block in padded_blocks)

    def sound(
        self, rate: int = 16000, start: float | None = None, end: float | None = None, channels: int = 1
    ) -> np.ndarray:
        """Decode the audio, at its recorded level.

        Args:
            rate: The sample rate of the result, in Hz.
            start: The start time in seconds. Defaults to the in point.
            end: The end time in seconds. Defaults to the out point.
            channels: The number of channels to mix to. The clip's own count gives them unmixed, in stored
                order, or in ACN order for ambisonics with a channel map.

        Returns:
            float32 samples with full scale at 1: shape (n,) for one channel, and else (`channels`, n), where
            n is `round(end * rate) - round(start * rate)`. They are zero wherever the source has no audio.

        Raises:
            InputError: The clip has no audio, an argument is out of range, or the file is damaged.
        """
        audio_blocks = self.sound_blocks(rate, start, end, channels)
        start_index, end_index = (round(time * rate) for time in self._resolve_span(start, end))
        samples = np.empty((channels, end_index - start_index), np.float32)
        offset = 0
        for block in audio_blocks:
            samples[:, offset : offset + block.shape[-1]] = block
            offset += block.shape[-1]
        return samples[0] if channels == 1 else samples

    def _resolve_span(self, start: float | None, end: float | None) -> tuple[float, float]:
        start = self.start if start is None else start
        end = self.end if end is None else end
        if not -math.inf < start <= end < math.inf:
            raise InputError(f"start={start:g} and end={end:g} must be finite, with start not after end.")
        return float(start), float(end)


@validate_arguments
def load(
    path: PathLike | Image | np.ndarray,
    audio: PathLike | np.ndarray | None = None,
    start: float | str | None = None,
    end: float | str | None = None,
    audio_track: int | None = None,
    *,
    fps: float | None = None,
    sample_rate: int | None = None,
) -> Clip:
    """Open a video, photo or audio file. The format is detected from the content.

    Args:
        path: A local file, a PIL image, uint8 RGB (H, W, 3) or (T, H, W, 3), or an audio array. URLs,
            playlists and image sequences are rejected.
        audio: A file or an array whose audio replaces that of `path`, from time 0. A video keeps its
            duration; a photo or an audio file takes the duration of `audio`.
        start: The in point, in seconds or as text such as "1:30.5". Defaults to 0.
        end: The out point, in the same form. Defaults to, and is limited to, the end of the source. The span
            may last up to 4 hours.
        audio_track: The audio track to use, counted from 1, of `audio` if given and else of `path`.
            Defaults to the file's default track, or to the first audible track if that one is silent.
        fps: The frame rate of a (T, H, W, 3) array.
        sample_rate: That of an audio array: (n,), (channels, n) or (n, channels), as float with full scale at
            1, int16 or int32.

    Returns:
        The span from `start` to `end`. Only metadata is read; frames and audio are decoded on demand.

    Raises:
        InputError: An argument is invalid, or a file is missing, damaged, unsupported or over a limit.
    """
    start = _parse_time_argument("start", start) or 0.0
    end = _parse_time_argument("end", end)
    if audio_track is not None and audio_track < 1:
        raise InputError(f"audio_track must be 1 or greater, got {audio_track}.")
    path, audio = _store_arrays(path, audio, fps, sample_rate)
    path = require_existing_file(path)
    audio_path = path if audio is None else require_existing_file(audio)
    source = _probe_source(path, end, audio_track if audio is None else None)
    audio_source = source if audio is None else _probe_replacement_audio(audio_path, start, end, audio_track)
    visual_source = source.visual_source
    video = visual_source if isinstance(visual_source, Video) else None
    duration = source.duration if video else audio_source.duration
    return Clip(
        path=path,
        media_type=MediaType.video if video else MediaType.photo if visual_source else MediaType.sound,
        width=visual_source.width if visual_source else 0,
        height=visual_source.height if visual_source else 0,
        fps=float(video.rate) if video else 0.0,
        channels=audio_source.channel_count,
        start=start,
        end=_resolve_end((path if video else audio_path).name, duration, start, end),
        source_duration=duration,
        playable=source.is_playable and audio is None,
        picture=visual_source,
        audio_source=audio_source.audio,
        audio_tracks=audio_source.audio_tracks,
    )


def require_clip(value: object, function_name: str) -> None:
    """Raise InputError, naming `function_name`, unless `value` is a Clip."""
    if not isinstance(value, Clip):
        raise InputError(
            f"{function_name} takes a clip, got {type(value).__name__}; open the file with avdemo.load first."
        )


def fit(width: int, height: int, long_side: int) -> Size:
    """Return (width, height) scaled down to at most `long_side` pixels, with even sides of at least 2."""
    scale = min(1.0, long_side // 2 * 2 / max(width, height, 1))
    new_width, new_height = (max(2, 2 * min(round(side * scale / 2), side // 2)) for side in (width, height))
    return new_width, new_height


def _store_arrays(
    source: PathLike | Image | np.ndarray,
    audio: PathLike | np.ndarray | None,
    fps: float | None,
    sample_rate: int | None,
) -> tuple[PathLike, PathLike | None]:
    """Return `load`'s first two arguments as files."""
    is_audio_source = isinstance(source, np.ndarray) and source.ndim <= 2 and source.dtype != np.uint8
    if fps is not None and not (isinstance(source, np.ndarray) and source.ndim == 4):
        raise InputError(f"fps={fps:g} applies only to an array of frames with shape (T, H, W, 3); omit it.")
    if sample_rate is not None and not (is_audio_source or isinstance(audio, np.ndarray)):
        raise InputError(f"sample_rate={sample_rate} applies only to an audio array; omit it.")
    if isinstance(source, Image | np.ndarray):
        source = (
            store_audio_input(source, sample_rate) if is_audio_source else store_visual_input(source, fps)
        )
    return source, store_audio_input(audio, sample_rate) if isinstance(audio, np.ndarray) else audio


def _parse_time_argument(name: str, value: float | str | None) -> float | None:
    message = f"{name} must be a time from 0 s up, such as 12.5 or '1:30', got {reprlib.repr(value)}."
    try:
        seconds = parse_time(value) if isinstance(value, str) else value
    except InputError:
        raise InputError(message) from None
    if seconds is not None and seconds < 0:
        raise InputError(message)
    return seconds


def _probe_source(path: Path, end: float | None, audio_track: int | None) -> Source:
    try:
        photo = probe_photo(path)
        source = Source(photo) if photo else probe_source(path, audio_track)
    except InputError:
        reject_unsupported_format(path)
        raise
    if photo and audio_track is not None:
        raise InputError(f"audio_track={audio_track} is out of range: {path.name} has no audio track.")
    if source.is_truncated and (end is None or end > source.duration):
        available_seconds = math.floor(source.duration * 10) / 10
        raise InputError(
            f"{path.name} is truncated after {available_seconds:g} s; copy it again, or set end before that."
        )
    return source


def _probe_replacement_audio(path: Path, start: float, end: float | None, audio_track: int | None) -> Source:
    source = _probe_source(path, end, audio_track)
    if source.audio is None:
        raise InputError(f"{path.name} has no sound to add; choose a file with audio.")
    if start >= source.duration:
        raise InputError(
            f"The added audio, {path.name}, ends at {round(source.duration, 2):g} s, before the in point "
            f"(start={start:g} s); set an earlier start or add a longer audio file."
        )
    return source


def _resolve_end(file_name: str, duration: float, start: float, end: float | None) -> float:
    """Validate the span against the `duration` of the file `file_name`, and return the out point."""
    if end is None:
        end = math.inf
    if start and start >= duration:
        raise InputError(
            f"{file_name} ends at {duration:g} s, before start={start:g} s; set an earlier start."
        )
    if duration and end <= start:
        raise InputError(f"end={end:g} s is not after start={start:g} s; set a later end.")
    end = min(end, duration)
    if end - start > MAX_DURATION:
        raise InputError(
            f"{file_name} is over the limit of {MAX_DURATION // 3600} hours; set start and end to use a part."
        )
    return float(end)


def _require_positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a finite number above 0, got {value}.")
