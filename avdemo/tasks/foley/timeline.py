"""The visual input of Foley: one video, or a slideshow of photos."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from avdemo.errors import InputError
from avdemo.media import MAX_DURATION, Clip, MediaType, fit, require_clip
from avdemo.media.clip import PHOTO_RATE
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.tasks.foley.mixer import AudioSegment

DEFAULT_PHOTO_SECONDS = 5.0
MIN_PHOTO_SECONDS = 0.5
MAX_PHOTO_COUNT = 1000
MAX_SLIDESHOW_SIDE = 1920  # pixels


@dataclass(frozen=True)
class VisualTimeline:
    """Times are on the video's own clock, or start at 0 with the first photo."""

    clips: tuple[Clip, ...]
    photo_seconds: float | None = None  # None if the clip keeps its own duration

    @classmethod
    def from_clips(cls, clips: Clip | Sequence[Clip], length: float | None = None) -> Self:
        """`length` is each photo's duration in seconds. A video keeps its own."""
        clip_list: list[Any] = list(clips) if isinstance(clips, list | tuple) else [clips]
        clip_count = len(clip_list)
        if not 0 < clip_count <= MAX_PHOTO_COUNT:
            raise InputError(
                f"Give one video, or from 1 to {MAX_PHOTO_COUNT} photos; got {clip_count} clips."
            )
        for clip in clip_list:
            require_clip(clip, "generate_sound")
            clip.require_frames()
        videos = [clip for clip in clip_list if clip.media_type is MediaType.video]
        if videos and clip_count > 1:
            raise InputError(
                f"Only photos can be joined, but {videos[0].name} is a video; pass it by itself."
            )
        # A single photo with an audio track lasts as long as that track by default.
        if videos or (length is None and clip_count == 1 and clip_list[0].duration):
            return cls((clip_list[0],))
        length = DEFAULT_PHOTO_SECONDS if length is None else length
        max_length = MAX_DURATION / clip_count
        if not MIN_PHOTO_SECONDS <= length <= max_length:
            raise InputError(
                f"length must be from {MIN_PHOTO_SECONDS:g} to {max_length:g} s a photo, got {length:g}."
            )
        end = round(float(length), 3)
        return cls(
            tuple(
                replace(photo, start=0.0, end=end, source_duration=max(photo.source_duration, length))
                for photo in clip_list
            ),
            photo_seconds=end,
        )

    @property
    def video(self) -> Clip | None:
        """None for photos."""
        return self.clips[0] if self.clips[0].media_type is MediaType.video else None

    @property
    def edges(self) -> np.ndarray:
        """The start time of each clip, and then the end time."""
        return self.start + np.cumsum([0, *(clip.duration for clip in self.clips)])

    @property
    def start(self) -> float:
        return self.clips[0].start

    @property
    def end(self) -> float:
        return float(self.edges[-1])

    @property
    def has_audio(self) -> bool:
        return any(clip.has_audio for clip in self.clips)

    @property
    def sample_count(self) -> int:
        """The length of its audio track."""
        return self._get_sample_index(self.end)

    def iter_original_audio(self) -> Iterator[AudioSegment]:
        """Yield the clips' own audio."""
        for clip, start in zip(self.clips, self.edges, strict=False):
            if not clip.has_audio:
                continue
            start_index = self._get_sample_index(start)
            for block in clip.sound_blocks(OUTPUT_SAMPLE_RATE, channels=2):
                yield AudioSegment(start_index, block)
                start_index += block.shape[1]

    def get_video_options(self) -> dict[str, Any]:
        """Return keywords for `write_video`, with which each photo lasts a whole number of frames."""
        if self.video:
            return {}
        first_photo = self.clips[0]
        photo_seconds = Fraction(first_photo.duration).limit_denominator(1000)
        return {
            "size": fit(first_photo.width, first_photo.height, MAX_SLIDESHOW_SIDE),
            "rate": math.ceil(photo_seconds * PHOTO_RATE) / photo_seconds,
        }

    def _get_sample_index(self, time: float) -> int:
        return round(time * OUTPUT_SAMPLE_RATE) - round(self.start * OUTPUT_SAMPLE_RATE)
