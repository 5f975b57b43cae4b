"""Edit decision lists (EDL) in the CMX 3600 format, from which a video editor rebuilds a cut list."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from avdemo.core.smpte import Timecode, find_standard_rate
from avdemo.media import Clip, PathLike
from avdemo.media.clip import PHOTO_RATE
from avdemo.media.video_decoder import Video
from avdemo.results.text_formats import write_text

MAX_TITLE_LENGTH = 70
AUXILIARY_SOURCE_ID = "AX"  # a source that is not a tape; editors find it by the clip name
# By whether the event has video, and its number of audio channels.
TRACK_CODES = {(True, 0): "V", (True, 1): "B", (True, 2): "AA/V", (False, 1): "A", (False, 2): "AA"}
# Includes every character that a parser may treat as a line break.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")

Cut = tuple[Clip, float, float, str]  # start and end in seconds on the source's clock, and a comment


class _Event(NamedTuple):
    track_code: str
    source_in: Timecode
    record_offset: int  # frames from the start of the edited sequence
    frame_count: int
    notes: list[str]


def write_edl(path: PathLike, title: str, cuts: Iterable[Cut]) -> None:
    """Write `cuts` consecutively, in the given order, with their times rounded to frames.

    An EDL has one standard frame rate, here that of the fastest video. The format has no field for the
    rate and editors prompt for it, so it is appended to `title`.
    """
    cuts = list(cuts)
    rates = (find_standard_rate(clip.picture.rate) for clip, *_ in cuts if isinstance(clip.picture, Video))
    rate = max(rates, default=Fraction(PHOTO_RATE))
    events = list(_iter_events(cuts, rate))
    is_drop_frame = bool(events) and events[0].source_in.is_drop_frame
    record_start = Timecode(0, rate, is_drop_frame)
    suffix = f" ({_format_rate(rate)})"
    lines = [f"TITLE: {title[: MAX_TITLE_LENGTH - len(suffix)]}{suffix}", _format_mode(is_drop_frame), ""]
    for number, event in enumerate(events, 1):
        if event.source_in.is_drop_frame != is_drop_frame:
            is_drop_frame = event.source_in.is_drop_frame
            lines.append(_format_mode(is_drop_frame))
        lines += [_format_event(number, event, record_start), *event.notes, ""]
    write_text(path, "".join(CONTROL_CHARACTERS.sub(" ", line) + "\r\n" for line in lines))


def _iter_events(cuts: list[Cut], rate: Fraction) -> Iterator[_Event]:
    record_offset = 0
    for clip, start, end, comment in cuts:
        start_frame, end_frame = _compute_frame_range(clip, start, end, rate)
        frame_count = end_frame - start_frame
        for file_name, track_code, video in _iter_source_files(clip):
            origin = Timecode.from_label(video.timecode, video.rate, rate) if video else Timecode(0, rate)
            notes = [f"* FROM CLIP NAME: {file_name}"]
            if video and video.rate != rate:
                native_start, native_end = _compute_frame_range(clip, start, end, video.rate)
                notes.append(f"* SOURCE FRAMES: {native_start} to {native_end} at {_format_rate(video.rate)}")
            if comment:
                notes.append(f"* COMMENT: {comment}")
            yield _Event(track_code, origin.add_frames(start_frame), record_offset, frame_count, notes)
        record_offset += frame_count


def _compute_frame_range(clip: Clip, start: float, end: float, rate: Fraction) -> tuple[int, int]:
    """Return a non-empty range [start, end) of frame indices, within the source if it has a duration."""
    source_frame_count = max(1, round((clip.source_duration or end) * rate))
    start_frame = min(max(round(start * rate), 0), source_frame_count - 1)
    end_frame = min(max(round(end * rate), start_frame + 1), source_frame_count)
    return start_frame, end_frame


def _iter_source_files(clip: Clip) -> Iterator[tuple[str, str, Video | None]]:
    """Yield each file's name, track code and video. Replacement audio needs a separate event."""
    video = clip.picture if isinstance(clip.picture, Video) else None
    audio = clip.audio_source
    channel_count = min(clip.channels, 2)
    if audio is None or audio.path == clip.path:
        yield clip.name, TRACK_CODES[clip.has_frames, channel_count], video
        return
    if clip.has_frames:
        yield clip.name, TRACK_CODES[True, 0], video
    yield audio.path.name, TRACK_CODES[False, channel_count], None


def _format_event(number: int, event: _Event, record_start: Timecode) -> str:
    source_span = event.source_in.format_span(event.frame_count)
    record_span = record_start.add_frames(event.record_offset).format_span(event.frame_count)
    number_text = f"{number:03}"  # padded to four columns, so that event 1000 does not shift the fields
    spans = f"{source_span} {record_span}"
    return f"{number_text:4} {AUXILIARY_SOURCE_ID:8} {event.track_code:5} C        {spans}"


def _format_mode(is_drop_frame: bool) -> str:
    return "FCM: DROP FRAME" if is_drop_frame else "FCM: NON-DROP FRAME"


def _format_rate(rate: Fraction) -> str:
    return f"{float(rate):.5g} fps"
