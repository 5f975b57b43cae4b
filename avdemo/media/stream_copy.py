"""Copy a time span of a stream into an MP4 without decoding it."""

import math
from collections.abc import Iterator
from itertools import chain, dropwhile
from typing import Any

from av.stream import Discard

from avdemo.media.clip import Clip
from avdemo.media.container import Track, iter_packets, open_container, seek_stream
from avdemo.media.muxing import Mp4Writer, ProgressCallback, get_decode_time, report_progress
from avdemo.media.video_decoder import TIMESTAMP_TOLERANCE_SECONDS

# Codecs that MP4 can hold and that common players decode.
COPYABLE_CODECS = {"h264", "hevc", "vp9", "av1", "aac", "mp3", "ac3", "eac3", "opus", "flac", "alac"}
TIMESTAMPED_FORMATS = ("mp4", "matroska")  # those with a PTS on every packet and a keyframe index
AUDIO_PREROLL_SECONDS = 0.1  # copied from before the in point, to prime the decoder


def is_copyable(stream: Any) -> bool:
    """Return whether `copy_stream` supports the input `stream`."""
    has_timestamps = any(name in stream.container.format.name for name in TIMESTAMPED_FORMATS)
    return has_timestamps and stream.cctx is not None and stream.cctx.codec.canonical_name in COPYABLE_CODECS


def copy_stream(
    writer: Mp4Writer, source_stream: Any, track: Track, clip: Clip, progress: ProgressCallback | None = None
) -> Any:
    """Add the span of `clip` from `track`, whose open stream is `source_stream`, and return the new stream.

    A trimmed copy includes the packets outside the span that are needed to decode it. Its edit list hides
    them.
    """
    stream = writer.container.add_stream_from_template(source_stream, opaque=True)
    if source_stream.cctx.codec_tag == "hvc1":
        stream.cctx.codec_tag = "hvc1"  # the only HEVC tag that Apple's players accept
    end = math.inf
    if clip.end < clip.source_duration:
        end = clip.end
        writer.max_duration = clip.duration
    span_packets = _read_span(track, clip.start, end)
    writer.add_packets(stream, report_progress(span_packets, math.ceil(clip.duration * clip.fps), progress))
    return stream


def _read_span(track: Track, start: float, end: float) -> Iterator[Any]:
    """Yield the packets that decode `start` to `end` seconds, with `start` moved to timestamp 0."""
    pending_packets: list[Any] = []  # displayed after `end`, but a later packet may depend on them
    for packet in _read_from_keyframe(track, start):
        if get_decode_time(packet) >= end - start - TIMESTAMP_TOLERANCE_SECONDS:
            return
        pending_packets.append(packet)
        if packet.pts * packet.time_base < end - start - TIMESTAMP_TOLERANCE_SECONDS:
            yield from pending_packets
            pending_packets.clear()


def _read_from_keyframe(track: Track, start: float) -> Iterator[Any]:
    """Yield packets from the last keyframe that is displayed by `start`, moved to timestamp 0."""
    seek_margin = 0.0
    while True:
        with open_container(track.path) as container:
            stream: Any = container.streams[track.index]
            is_video = stream.type == "video"
            seek_time = start - seek_margin - (0 if is_video else AUDIO_PREROLL_SECONDS)
            has_seeked = seek_time > 0 and seek_stream(container, stream, seek_time + track.origin)
            for other_stream in container.streams:
                other_stream.discard = Discard.default if other_stream is stream else Discard.all
            packets = _shift_packets(iter_packets(container, stream), start + track.origin)
            if has_seeked:
                packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
            tolerance = TIMESTAMP_TOLERANCE_SECONDS if is_video else -AUDIO_PREROLL_SECONDS
            leading_packets = _read_leading_packets(packets, tolerance)
            first_time = (
                leading_packets[0].pts * leading_packets[0].time_base if leading_packets else math.inf
            )
            # A seek can overshoot, and an open GOP's first frames need the previous GOP.
            if not has_seeked or first_time <= tolerance:
                if is_video and start:
                    _align_first_frame(leading_packets)
                _fill_missing_dts(leading_packets)
                yield from chain(leading_packets, packets)
                return
        seek_margin = 4 * seek_margin or 1.0


def _shift_packets(packets: Iterator[Any], seconds: float) -> Iterator[Any]:
    for packet in packets:
        if packet.pts is not None:
            ticks = round(seconds / packet.time_base)
            packet.pts -= ticks
            if packet.dts is not None:
                packet.dts -= ticks
            yield packet


def _read_leading_packets(packets: Iterator[Any], time: float) -> list[Any]:
    """Consume packets until one is decoded after `time` seconds; return those from the last keyframe."""
    leading_packets: list[Any] = []
    for packet in packets:
        if packet.is_keyframe and packet.pts * packet.time_base <= time:
            leading_packets.clear()
        leading_packets.append(packet)
        if packet.dts is not None and get_decode_time(packet) > time:
            break
    return leading_packets


def _align_first_frame(leading_packets: list[Any]) -> None:
    """Start the frame that is displayed at time 0 exactly then, or demuxers drop it and shift the rest."""
    displayed_packets = [
        packet for packet in leading_packets if packet.pts * packet.time_base <= TIMESTAMP_TOLERANCE_SECONDS
    ]
    if displayed_packets:
        first_packet = max(displayed_packets, key=lambda packet: packet.pts)
        first_packet.pts = 0
        if first_packet.dts is not None:
            first_packet.dts = min(first_packet.dts, 0)


def _fill_missing_dts(leading_packets: list[Any]) -> None:
    """Matroska stores no DTS, and FFmpeg derives none for the first frames of a stream with B-frames."""
    for index in reversed(range(len(leading_packets))):
        packet = leading_packets[index]
        if packet.dts is None:
            packet.dts = packet.pts
            if index + 1 < len(leading_packets):
                packet.dts = min(packet.pts, leading_packets[index + 1].dts - (packet.duration or 1))
