"""Measuring a file's duration. Only an MP4 header is reliable without reading packets."""

from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from avdemo.media.container import (
    MAX_GAP_SECONDS,
    MAX_OVERLAP_SECONDS,
    iter_continuous_packets,
    iter_packets,
    open_container,
    seek_stream,
)

TAIL_SECONDS = 2.0  # packets are read from this long before the declared end
MAX_SHORTFALL_SECONDS = 1.0  # by which an intact file may be shorter than its header declares
MAX_MP3_PADDING_SECONDS = 0.1
MAX_OGG_PACKET_SECONDS = 10.0  # no Ogg audio codec has longer packets
TIMESTAMP_SAMPLE_COUNT = 32  # byte offsets at which an MPEG stream is checked for discontinuities


def find_end_time(
    path: Path, container: InputContainer, streams: list[Any], frame_duration: float, is_spliced: bool
) -> tuple[float, bool]:
    """Return the timestamp in seconds at which `streams` end, and whether the file is truncated.

    `frame_duration` is the nominal duration of a video frame in seconds, or 0 without video.
    """
    declared_ends = [
        float(((stream.start_time or 0) + stream.duration) * stream.time_base)
        for stream in streams
        if stream.duration
    ]
    declared_duration = (container.duration or 0) / av.time_base
    format_name = container.format.name
    is_truncated = False
    if "mp4" in format_name:
        last_entries = [stream.index_entries[-1] for stream in streams if len(stream.index_entries)]
        is_truncated = any(entry.pos + entry.size > path.stat().st_size for entry in last_entries)
        if not is_truncated and len(declared_ends) == len(streams) and all(map(has_frame_index, streams)):
            return max(declared_ends), False
    tail_start = 0 if is_spliced else max(declared_ends, default=declared_duration) - TAIL_SECONDS
    end_times = _read_end_times(path, streams[0].index, tail_start, frame_duration, is_spliced)
    if not any(stream.index in end_times for stream in streams):
        end_times = _read_end_times(path, streams[0].index, 0, frame_duration, is_spliced)
    end = max(end_times.get(stream.index, -np.inf) for stream in streams)
    if format_name == "mp3" and declared_ends and 0 < end - declared_ends[0] < MAX_MP3_PADDING_SECONDS:
        end = declared_ends[0]  # only the header records the encoder's padding
    # Matroska declares no stream durations, so a stream that has one carries an estimate from the bit rate.
    if format_name == "flac" or ("matroska" in format_name and not declared_ends):
        is_truncated = max(end_times.values(), default=0) < declared_duration - MAX_SHORTFALL_SECONDS
    return end, is_truncated


def has_frame_index(stream: Any) -> bool:
    """Return whether an MP4 header indexes the whole `stream`, which a fragmented file's does not."""
    return 0 < len(stream.index_entries) <= stream.frames


def has_discontinuity(path: Path, stream_index: int) -> bool:
    """Return whether an MPEG stream has a timestamp discontinuity, as concatenated recordings do."""
    times: list[float] = []
    with open_container(path) as container:
        for offset in np.linspace(0, path.stat().st_size, TIMESTAMP_SAMPLE_COUNT, endpoint=False):
            container.seek(int(offset), unsupported_byte_offset=True)
            stream_packets = iter_packets(container, container.streams[stream_index])
            timed_packets = (packet for packet in stream_packets if packet.dts is not None)
            times += [float(packet.dts * packet.time_base) for packet in islice(timed_packets, 1)]
    time_steps = np.diff(times)
    if not len(time_steps):
        return False
    max_step = MAX_GAP_SECONDS + 20 * np.median(time_steps)
    return bool(time_steps.min() < -MAX_OVERLAP_SECONDS or time_steps.max() > max_step)


def _read_end_times(
    path: Path, stream_index: int, start: float, frame_duration: float, is_spliced: bool
) -> dict[int, float]:
    """Return each stream's end in seconds, reading from about `start` seconds of stream `stream_index`."""
    end_times: dict[int, float] = {}
    with open_container(path) as container:
        if start > 0 and not seek_stream(container, container.streams[stream_index], start):
            return end_times
        format_name = container.format.name
        for packet in iter_continuous_packets(container) if is_spliced else iter_packets(container):
            stream = packet.stream
            timestamp = packet.dts if packet.pts is None else packet.pts
            if stream.type == "video" and format_name == "avi" and stream.cctx:
                timestamp = packet.dts + stream.cctx.reorder_depth  # as `decode_track` times these frames
            previous_end = end_times.get(stream.index, 0.0)
            time = previous_end if timestamp is None else timestamp * float(packet.time_base)
            end = time + _get_packet_duration(packet, format_name, frame_duration)
            end_times[stream.index] = max(end, end_times.get(stream.index, end))
    return end_times


def _get_packet_duration(packet: Any, format_name: str, frame_duration: float) -> float:
    time_base = float(packet.time_base)
    duration = (packet.duration or 0) * time_base
    if packet.stream.type != "video":
        # FFmpeg derives the last Ogg packet's duration from a granule position, in unsigned 32 bits. A
        # position before the packet's start means that all of it is trimmed, but wraps to about 2^32.
        return 0.0 if format_name == "ogg" and duration > MAX_OGG_PACKET_SECONDS else duration
    if duration < frame_duration / 2:
        return frame_duration
    if 1e-6 < duration - frame_duration < time_base <= 0.001:
        return duration - time_base  # Matroska rounded up to a millisecond, which would add a frame
    return duration
