"""Probing a video or audio file from its headers and its first and last packets."""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from avdemo.errors import InputError
from avdemo.media.audio_tracks import (
    AudioTrackInfo,
    bind_audio_stream,
    list_audio_tracks,
    select_audio_stream,
)
from avdemo.media.container import (
    TimedFrame,
    Track,
    create_damaged_file_error,
    decode_first_frame,
    iter_packets,
    open_container,
)
from avdemo.media.duration import find_end_time, has_discontinuity, has_frame_index
from avdemo.media.image_decoder import Photo
from avdemo.media.limits import MAX_SIDE
from avdemo.media.tone_mapping import needs_tone_mapping
from avdemo.media.video_decoder import TIMESTAMP_TOLERANCE_SECONDS, Orientation, Video

MIN_FPS = Fraction(1)
MAX_FPS = Fraction(240)
DEFAULT_FPS = Fraction(25)
NTSC_RATES = [Fraction(1000 * rate, 1001) for rate in (24, 30, 48, 60, 120, 240)]
RATE_PACKET_COUNT = 120  # packets on which the nominal frame rate is measured
COVER_ART_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails


@dataclass(frozen=True)
class Source:
    """The contents of one file."""

    visual_source: Video | Photo | None
    audio: Track | None = None
    channel_count: int = 0
    audio_tracks: tuple[AudioTrackInfo, ...] = ()
    duration: float = 0.0  # seconds of data actually present
    is_truncated: bool = False  # the header declares more than `duration`
    is_playable: bool = False


def probe_source(path: Path, audio_track: int | None = None) -> Source:
    """Probe the video or audio file at `path`, using track number `audio_track` or else the best one.

    Raises InputError if the file is damaged, cannot be decoded, is over a limit or has no such track.
    """
    with open_container(path) as container:
        try:
            return _probe_container(path, container, audio_track)
        except (av.FFmpegError, OSError) as error:
            raise create_damaged_file_error(path) from error


def _probe_container(path: Path, container: InputContainer, audio_track: int | None) -> Source:
    video_streams = [
        stream for stream in container.streams.video if not stream.disposition & COVER_ART_DISPOSITIONS
    ]
    video_stream, first_video_frame = _select_video_stream(path, video_streams)
    audio_stream = select_audio_stream(path, container, audio_track)
    first_audio_frame = decode_first_frame(path, audio_stream) if audio_stream else None
    streams = [stream for stream in (video_stream, audio_stream) if stream]
    if not streams:
        if any(stream.cctx is None for stream in container.streams.audio):
            raise InputError(f"The audio codec of {path.name} is not supported; export it as WAV or AAC.")
        raise create_damaged_file_error(path)

    start_times = [timed_frame[0] for timed_frame in (first_video_frame, first_audio_frame) if timed_frame]
    origin = min(start_times) if abs(min(start_times)) > TIMESTAMP_TOLERANCE_SECONDS else 0.0
    is_spliced = container.format.name in ("mpegts", "mpeg") and has_discontinuity(path, streams[0].index)
    track = Track(path, streams[0].index, origin, is_spliced)
    video = _build_video(container, track, first_video_frame[1]) if first_video_frame else None
    end, is_truncated = find_end_time(
        path, container, streams, float(1 / video.rate) if video else 0, is_spliced
    )
    if end <= origin:
        raise create_damaged_file_error(path)

    if video and first_video_frame:
        is_video_playable = (
            _is_browser_compatible(video, video_stream, first_video_frame[1])
            and "mp4" in container.format.name
            and all(abs(start) <= TIMESTAMP_TOLERANCE_SECONDS for start in start_times)
            and not is_truncated
        )
        video = replace(video, is_playable=is_video_playable)
    is_audio_playable = not container.streams.audio
    audio = None
    channel_count = 0
    if first_audio_frame:
        channel_count = first_audio_frame[1].layout.nb_channels
        is_spherical = bool(first_video_frame and first_video_frame[1].side_data.get("SPHERICAL"))
        track = replace(track, is_ambisonic=is_spherical and channel_count == 4)
        audio = bind_audio_stream(track, container, audio_stream)
        is_only_track = len(container.streams.audio) == 1
        is_audio_playable = is_only_track and audio_stream.name == "aac" and channel_count <= 2
    return Source(
        visual_source=video,
        audio=audio,
        channel_count=channel_count,
        audio_tracks=list_audio_tracks(container),
        duration=round(end - origin, 9),
        is_truncated=is_truncated,
        is_playable=bool(video and video.is_playable) and len(video_streams) == 1 and is_audio_playable,
    )


def _select_video_stream(path: Path, streams: list[Any]) -> tuple[Any, TimedFrame | None]:
    """Return the stream that a player would show and its first frame, or (None, None) without `streams`."""
    # An animated AVIF also holds a still image, as a stream of one frame.
    ranked_streams = sorted(
        streams, key=lambda stream: (stream.frames == 1, not stream.disposition & Disposition.default)
    )
    for stream in ranked_streams:
        if stream.cctx and max(stream.cctx.width, stream.cctx.height) > MAX_SIDE:
            raise InputError(
                f"{path.name} is {stream.cctx.width}x{stream.cctx.height}, over the limit of "
                f"{MAX_SIDE} pixels per side; export a smaller copy."
            )
        if first_frame := decode_first_frame(path, stream):
            return stream, first_frame
    if not streams:
        return None, None
    if all(stream.cctx is None for stream in streams):
        raise InputError(f"The video codec of {path.name} is not supported; export it as H.264 MP4.")
    raise InputError(f"The video stream of {path.name} cannot be decoded; export it as H.264 MP4 or JPEG.")


def _build_video(container: InputContainer, track: Track, frame: Any) -> Video:
    stream: Any = container.streams[track.index]
    track = replace(track, alpha_index=_find_alpha_stream(container, stream))
    orientation = Orientation.from_frame(frame)
    pixel_aspect = stream.sample_aspect_ratio or 1
    width, height = orientation.orient_size(max(1, round(frame.width * pixel_aspect)), frame.height)
    if max(width, height) > 2 * MAX_SIDE:
        raise create_damaged_file_error(track.path)
    rate = min(max(_measure_frame_rate(container, stream), MIN_FPS), MAX_FPS)
    return Video(
        track, width, height, rate, orientation, pixel_aspect == 1, _find_timecode(container, stream)
    )


def _find_alpha_stream(container: InputContainer, stream: Any) -> int | None:
    """Return the index of the grayscale track in which an animated AVIF stores the alpha of `stream`."""
    if container.metadata.get("major_brand") != "avis":
        return None
    for other_stream in container.streams.video:
        is_parallel = other_stream.index > stream.index and other_stream.frames == stream.frames
        if is_parallel and other_stream.cctx and (other_stream.cctx.pix_fmt or "").startswith("gray"):
            return other_stream.index
    return None


def _find_timecode(container: InputContainer, stream: Any) -> str:
    """MOV stores the timecode in the video stream or in a separate track, MXF and DV in the container."""
    tags = (tag for owner in (stream, container, *container.streams) for tag in owner.metadata.items())
    return next((value for name, value in tags if name.lower() == "timecode"), "")


def _measure_frame_rate(container: InputContainer, stream: Any) -> Fraction:
    """Return the frame rate during motion. Headers often declare the time base's rate instead."""
    timestamps = [packet.pts for packet in islice(iter_packets(container, stream), RATE_PACKET_COUNT)]
    unique_timestamps = np.unique([timestamp for timestamp in timestamps if timestamp is not None])
    intervals = np.diff(unique_timestamps) * float(stream.time_base)
    declared_rate = Fraction(1) * (stream.guessed_rate or DEFAULT_FPS)  # PyAV has its own fraction type
    if not len(intervals):
        return declared_rate if declared_rate <= MAX_FPS else DEFAULT_FPS
    short_interval = np.quantile(intervals, 0.25, method="lower")
    is_regular = (intervals > 0.5 * short_interval) & (intervals < 1.7 * short_interval)
    measured_rate = 1 / intervals[is_regular].mean()
    if measured_rate < (stream.average_rate or 0) <= 60:  # the file starts below its average rate
        measured_rate = float(stream.average_rate)
    if abs(declared_rate / measured_rate - 1) <= 0.02:
        return _match_ntsc_rate(float(declared_rate)) or declared_rate
    return _match_ntsc_rate(1 / short_interval) or Fraction(round(measured_rate))


def _match_ntsc_rate(rate: float) -> Fraction | None:
    return next((ntsc_rate for ntsc_rate in NTSC_RATES if abs(rate / ntsc_rate - 1) < 2e-4), None)


def _is_browser_compatible(video: Video, stream: Any, frame: Any) -> bool:
    return (
        stream.name == "h264"
        and stream.cctx.profile in ("Constrained Baseline", "Baseline", "Main", "High")
        and frame.format.name in ("yuv420p", "yuvj420p")
        and has_frame_index(stream)
        and not (needs_tone_mapping(frame) or frame.interlaced_frame or video.orientation.is_mirrored)
    )
