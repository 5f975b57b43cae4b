"""Listing a file's audio tracks and selecting one."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from avdemo.errors import DamagedFileError, InputError
from avdemo.media.audio_decoder import convert_to_samples
from avdemo.media.container import Track, decode_after_seek, decode_first_frame
from avdemo.media.isobmff import read_ambisonic_channel_map

AUDIBLE_PEAK = 3e-3  # -50 dBFS, which is above the noise of an unconnected input
SILENCE_PEAK = 3e-4  # -70 dBFS, which is above the dither of a muted 16-bit input
SCAN_WINDOW_COUNT = 24
SCAN_WINDOW_SECONDS = 1.0
MAX_SCANNED_TRACK_COUNT = 16
MAX_TITLE_LENGTH = 60


@dataclass(frozen=True)
class AudioTrackInfo:
    """One audio track of a file. `title` and `language` are the file's own text, and "" if it has none."""

    number: int  # counted from 1, in file order
    title: str
    language: str
    channel_count: int


def list_audio_tracks(container: InputContainer) -> tuple[AudioTrackInfo, ...]:
    """Describe every audio stream of the container, including those that cannot be decoded."""
    streams = container.streams.audio
    return tuple(_describe_stream(number, stream) for number, stream in enumerate(streams, 1))


def select_audio_stream(path: Path, container: InputContainer, audio_track: int | None) -> Any:
    """Return the PyAV stream of track number `audio_track`, or select one if it is None.

    The selection is the default track, unless that is undecodable, or silent while another is audible. It
    depends on the whole file and not on a span. The result is None if no track can be decoded.
    """
    streams = list(container.streams.audio)
    if audio_track is not None:
        return _get_requested_stream(path, streams, audio_track)
    streams.sort(key=lambda stream: not stream.disposition & Disposition.default)
    if len(streams) > 1:
        quiet_streams = []
        for stream in streams[:MAX_SCANNED_TRACK_COUNT]:
            peak = _measure_peak(path, container, stream) if stream.cctx else 0.0
            if peak > AUDIBLE_PEAK:
                return stream
            if peak > SILENCE_PEAK:
                quiet_streams.append(stream)
        streams = quiet_streams or streams
    return next((stream for stream in streams if decode_first_frame(path, stream)), None)


def bind_audio_stream(track: Track, container: InputContainer, stream: Any) -> Track:
    """Return `track` pointed at the audio `stream`, with that stream's number and ambisonic metadata."""
    channel_map: tuple[int, ...] = ()
    if "mp4" in container.format.name and stream.cctx.channels >= 4:
        channel_map = read_ambisonic_channel_map(track.path, stream.id)
    return replace(
        track,
        index=stream.index,
        number=list(container.streams.audio).index(stream) + 1,
        is_ambisonic=track.is_ambisonic or bool(channel_map),
        channel_map=channel_map,
    )


def _describe_stream(number: int, stream: Any) -> AudioTrackInfo:
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    title = tags.get("title") or tags.get("name") or tags.get("track_name", "")
    language = _sanitize_tag(tags.get("language", ""))
    return AudioTrackInfo(
        number=number,
        title=_sanitize_tag(title),
        language="" if language == "und" else language,
        channel_count=stream.cctx.channels if stream.cctx else 0,
    )


def _sanitize_tag(value: str) -> str:
    """Reduce a metadata value to one short line of printable characters."""
    printable_text = "".join(character if character.isprintable() else " " for character in value)
    return " ".join(printable_text.split())[:MAX_TITLE_LENGTH]


def _get_requested_stream(path: Path, streams: list[Any], audio_track: int) -> Any:
    if audio_track > len(streams):
        special_cases = {0: "no audio track", 1: "1 audio track"}
        count_text = special_cases.get(len(streams), f"{len(streams)} audio tracks")
        raise InputError(f"audio_track={audio_track} is out of range: {path.name} has {count_text}.")
    stream = streams[audio_track - 1]
    if not decode_first_frame(path, stream):
        raise InputError(f"audio_track={audio_track} of {path.name} cannot be decoded; select another track.")
    return stream


def _measure_peak(path: Path, container: InputContainer, stream: Any) -> float:
    """Return the peak amplitude of the scanned frames, stopping as soon as it exceeds AUDIBLE_PEAK."""
    peak = 0.0
    with suppress(DamagedFileError), closing(_scan_frames(path, container, stream)) as frames:
        for frame in frames:
            peak = float(np.abs(convert_to_samples(frame)).max(initial=peak))
            if peak > AUDIBLE_PEAK:
                break
    return peak


def _scan_frames(path: Path, container: InputContainer, stream: Any) -> Generator[av.AudioFrame, None, None]:
    """Yield the whole of a short stream, or evenly spaced windows of a long one."""
    track = Track(path, stream.index)
    scan_seconds = SCAN_WINDOW_COUNT * SCAN_WINDOW_SECONDS
    duration = (container.duration or 0) / av.time_base
    if duration <= scan_seconds:  # also a live recording, which has neither a duration nor a seek index
        yield from _decode_window(track, None, scan_seconds)
        return
    first_timestamp = (container.start_time or 0) / av.time_base
    for offset in np.linspace(0, duration - SCAN_WINDOW_SECONDS, SCAN_WINDOW_COUNT).tolist():
        yield from _decode_window(track, first_timestamp + offset if offset else None, SCAN_WINDOW_SECONDS)


def _decode_window(track: Track, start: float | None, duration: float) -> Iterator[av.AudioFrame]:
    """Yield `duration` seconds from wherever one seek to `start` lands, which bounds the cost."""
    with closing(decode_after_seek(track, start)) as frames:
        for _, frame in frames:
            yield frame
            duration -= frame.samples / frame.sample_rate
            if duration <= 0:
                return
