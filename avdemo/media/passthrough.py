"""Copy into an export what the task did not change: other streams, chapters, tags and timecode."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from avdemo.core.smpte import Timecode, find_standard_rate
from avdemo.media.audio_decoder import iter_silence
from avdemo.media.audio_tracks import bind_audio_stream, select_audio_stream
from avdemo.media.clip import Clip
from avdemo.media.container import Track, decode_first_frame, iter_packets, open_container
from avdemo.media.muxing import MAX_CHANNEL_COUNT, OUTPUT_SAMPLE_RATE, Mp4Writer
from avdemo.media.stream_copy import copy_stream, is_copyable
from avdemo.media.video_decoder import Video

FADE_SECONDS = 0.005  # on each side of a cut between spans, so that it does not click
MILLISECOND = Fraction(1, 1000)
# Tags that describe the source's container or encoding, and would be false in the export.
OBSOLETE_TAGS = {"major_brand", "minor_version", "compatible_brands", "encoder", "duration", "timecode"}
STREAM_TAGS = ("language", "title", "handler_name", "creation_time")  # those that MP4 stores
COVER_ART_CODECS = ("mjpeg", "png")
COPYABLE_SUBTITLE_CODECS = ("mov_text", "dvd_subtitle", "dvdsub")
MAX_SUBTITLE_BYTES = 0xFFFF
# The mov_text encoder builds its sample description from an ASS header.
SUBTITLE_HEADER = (
    b"[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\nFormat: Name, Fontname, Fontsize, PrimaryColour\n"
    b"Style: Default,Arial,16,&Hffffff\n"
)


@dataclass(frozen=True)
class Timeline:
    """Clips that play consecutively, and the seconds that each occupies in the output."""

    clips: Sequence[Clip]
    durations: Sequence[Fraction]

    @property
    def source_video(self) -> Video | None:
        """The video track from which all of the clips are cut, if there is one."""
        video = self.clips[0].picture
        is_shared = all(clip.picture == video for clip in self.clips)
        return video if isinstance(video, Video) and is_shared else None

    @property
    def boundaries(self) -> list[Fraction]:
        """The output times at which the clips start, and at which the last one ends."""
        return list(accumulate(self.durations, initial=Fraction(0)))

    def map_intervals[T](self, intervals: Sequence[tuple[float, float, T]]) -> list[tuple[int, int, T]]:
        """Convert (start, end, value) from source seconds to output milliseconds, within each span.

        The result is sorted and has no overlaps, which MP4 cannot store.
        """
        mapped_intervals = []
        for clip, output_start in zip(self.clips, self.boundaries, strict=False):
            offset = float(output_start) - clip.start
            for start, end, value in intervals:
                start_ms = round(1000 * (max(start, clip.start) + offset))
                end_ms = round(1000 * (min(end, clip.end) + offset))
                if start_ms < end_ms:
                    mapped_intervals.append((start_ms, end_ms, value))
        mapped_intervals.sort(key=lambda interval: interval[0])
        for index, (interval, next_interval) in enumerate(pairwise(mapped_intervals)):
            mapped_intervals[index] = (interval[0], min(interval[1], next_interval[0]), interval[2])
        return [interval for interval in mapped_intervals if interval[0] < interval[1]]

    def join_audio(self, channel_count: int, rate: int = OUTPUT_SAMPLE_RATE) -> Iterator[np.ndarray]:
        """Yield blocks (channel_count, n) in which each clip's audio lasts as long as its frames."""
        # Rounding the boundaries, not the durations, keeps errors from accumulating.
        boundaries = [round(time * rate) for time in self.boundaries]
        for index, (clip, (start, end)) in enumerate(zip(self.clips, pairwise(boundaries), strict=True)):
            first_sample = round(clip.start * rate)
            is_last = index == len(self.clips) - 1
            sample_count = round(clip.end * rate) - first_sample if is_last else end - start
            available_count = round(clip.source_duration * rate) - first_sample if clip.has_audio else 0
            decoded_count = max(0, min(sample_count, available_count))
            if decoded_count:
                end_time = (first_sample + decoded_count) / rate
                yield from apply_fades(
                    clip.sound_blocks(rate, clip.start, end_time, channel_count),
                    fade_in_start=0 if index else -math.inf,
                    fade_out_end=math.inf if is_last else decoded_count,
                    fade_length=round(FADE_SECONDS * rate),
                )
            yield from iter_silence(channel_count, sample_count - decoded_count)


@dataclass(frozen=True)
class MainAudio:
    """The audio that takes the position of the clip's own track: blocks (channel_count, n) at 48 kHz."""

    blocks: Iterator[np.ndarray]
    channel_count: int
    is_ambisonic: bool = False

    def add_to(self, writer: Mp4Writer) -> av.AudioStream:
        stream = writer.add_audio(self.blocks, self.channel_count)
        if self.is_ambisonic:
            writer.mark_ambisonic(stream, tuple(range(self.channel_count)))
        return stream


def add_audio_and_passthrough(
    writer: Mp4Writer, timeline: Timeline, video_stream: Any, main_audio: MainAudio | None
) -> None:
    """Add `main_audio` and, if the clips share one source video, everything else that its file holds."""
    video = timeline.source_video
    if video is None:
        if main_audio:
            main_audio.add_to(writer)
        return
    with open_container(video.track.path) as source:
        _copy_stream_tags(source.streams[video.track.index], video_stream)
        video_stream.disposition = Disposition.default
        _add_audio_streams(writer, source, timeline, video.track, main_audio)
        _add_subtitles(writer, source, timeline, video.track)
        _add_chapters(writer, source, timeline, video.track)
        if len(timeline.clips) == 1:
            _add_other_video_streams(writer, source, timeline.clips[0], video.track)
            if video.timecode:
                video_stream.metadata["timecode"] = _advance_timecode(video, timeline.clips[0].start)
        tags = {name.lower(): value for name, value in source.metadata.items()}
        writer.container.metadata.update({name: tags[name] for name in tags if name not in OBSOLETE_TAGS})


def _copy_stream_tags(source_stream: Any, stream: Any) -> None:
    tags = {name.lower(): value for name, value in source_stream.metadata.items()}
    tags.setdefault("title", tags.get("name", ""))  # the MP4 demuxer's name for it
    stream.metadata.clear()
    stream.metadata.update({name: tags[name] for name in STREAM_TAGS if tags.get(name)})
    stream.disposition = source_stream.disposition


def _advance_timecode(video: Video, seconds: float) -> str:
    if not seconds:
        return video.timecode
    rate = find_standard_rate(video.rate)
    return str(Timecode.from_label(video.timecode, video.rate, rate).add_frames(round(seconds * rate)))


def _add_audio_streams(
    writer: Mp4Writer,
    source: InputContainer,
    timeline: Timeline,
    video_track: Track,
    main_audio: MainAudio | None,
) -> None:
    """Add all audio tracks in their order, with `main_audio` as the default one."""
    clip_track = timeline.clips[0].audio_source
    if main_audio is None and clip_track is None:
        return  # the caller has muted the clip
    if clip_track and clip_track.path == video_track.path:
        replaced_stream = source.streams[clip_track.index]
    else:
        replaced_stream = select_audio_stream(video_track.path, source, None)
    if main_audio and replaced_stream is None:
        main_audio.add_to(writer).disposition = Disposition.default
    for source_stream in source.streams.audio:
        if main_audio and source_stream is replaced_stream:
            stream = main_audio.add_to(writer)
            _copy_stream_tags(source_stream, stream)
            stream.disposition |= Disposition.default
        elif decode_first_frame(video_track.path, source_stream):
            track = bind_audio_stream(video_track, source, source_stream)
            for stream in _add_unchanged_audio(writer, source_stream, track, timeline):
                _copy_stream_tags(source_stream, stream)
                stream.disposition &= ~Disposition.default


def _add_unchanged_audio(
    writer: Mp4Writer, source_stream: Any, track: Track, timeline: Timeline
) -> list[Any]:
    """Copy the track, or else transcode it without loss, in as many FLAC streams as its channels need."""
    if len(timeline.clips) == 1 and is_copyable(source_stream):
        stream = copy_stream(writer, source_stream, track, timeline.clips[0])
        if track.channel_map:
            writer.mark_ambisonic(stream, track.channel_map)
        return [stream]
    channel_count = source_stream.cctx.channels
    rate = source_stream.cctx.rate
    clips = [replace(clip, audio_source=track, channels=channel_count) for clip in timeline.clips]
    streams = []
    for first_channel in range(0, channel_count, MAX_CHANNEL_COUNT):
        selected_count = min(MAX_CHANNEL_COUNT, channel_count - first_channel)
        blocks = replace(timeline, clips=clips).join_audio(channel_count, rate)
        blocks = _select_channels(blocks, first_channel, selected_count)
        streams.append(writer.add_audio(blocks, selected_count, rate, "flac"))
    if track.channel_map and len(streams) == 1:
        writer.mark_ambisonic(streams[0], tuple(range(channel_count)))  # decoding has applied the map
    return streams


def _select_channels(
    blocks: Iterator[np.ndarray], first_channel: int, selected_count: int
) -> Iterator[np.ndarray]:
    return (block[first_channel : first_channel + selected_count] for block in blocks)


def _add_subtitles(writer: Mp4Writer, source: InputContainer, timeline: Timeline, video_track: Track) -> None:
    """Copy the subtitles that MP4 can hold, and convert other text subtitles to plain mov_text."""
    source_streams = [stream for stream in source.streams.subtitles if stream.cctx]
    if not source_streams:
        return
    cues: dict[int, list[tuple[float, float, bytes]]] = {stream.index: [] for stream in source_streams}
    for stream in source.streams:
        stream.discard = Discard.default if stream.index in cues else Discard.all
    for packet in iter_packets(source, *source_streams):
        if packet.pts is not None and (payload := _get_subtitle_payload(packet)):
            start = float(packet.pts * packet.time_base) - video_track.origin
            end = start + float(packet.duration * packet.time_base) if packet.duration else math.inf
            cues[packet.stream.index].append((start, end, payload))
    for source_stream in source_streams:
        output_cues = timeline.map_intervals(cues[source_stream.index])
        if not output_cues:
            continue
        if source_stream.name in COPYABLE_SUBTITLE_CODECS:
            stream = writer.container.add_stream_from_template(source_stream, opaque=True)
        else:
            stream = writer.container.add_stream("mov_text")
            stream.cctx.subtitle_header = SUBTITLE_HEADER
            stream.cctx.time_base = MILLISECOND
        _copy_stream_tags(source_stream, stream)
        writer.add_packets(stream, [_build_subtitle_packet(*cue) for cue in output_cues])


def _get_subtitle_payload(packet: Any) -> bytes:
    """Return the cue as an MP4 sample, or b"" if it is empty, undecodable or a bitmap."""
    if packet.stream.name in COPYABLE_SUBTITLE_CODECS:
        return bytes(packet) if packet.size > 2 else b""  # a gap is a sample with a text length of 0
    try:
        rectangles = packet.decode()
    except av.FFmpegError:
        return b""
    lines = [rectangle.dialogue for rectangle in rectangles if rectangle.type != b"bitmap"]
    text = b"\n".join(lines)[:MAX_SUBTITLE_BYTES]
    return struct.pack(">H", len(text)) + text if text else b""


def _build_subtitle_packet(start_ms: int, end_ms: int, payload: bytes) -> Any:
    packet = av.Packet(payload)
    packet.time_base = MILLISECOND
    packet.pts = packet.dts = start_ms
    packet.duration = end_ms - start_ms
    packet.is_keyframe = True
    return packet


def _add_chapters(writer: Mp4Writer, source: InputContainer, timeline: Timeline, video_track: Track) -> None:
    chapters = []
    for chapter in source.chapters():
        start = float(chapter["start"] * chapter["time_base"]) - video_track.origin
        end = float(chapter["end"] * chapter["time_base"]) - video_track.origin
        chapters.append((start, end, chapter.get("metadata", {})))
    writer.container.set_chapters(
        [
            {"id": index, "start": start, "end": end, "time_base": MILLISECOND, "metadata": metadata}
            for index, (start, end, metadata) in enumerate(timeline.map_intervals(chapters))
        ]
    )


def _add_other_video_streams(
    writer: Mp4Writer, source: InputContainer, clip: Clip, video_track: Track
) -> None:
    """Copy further video tracks, such as a second lens, and cover art."""
    for source_stream in source.streams.video:
        if source_stream.index in (video_track.index, video_track.alpha_index) or not source_stream.cctx:
            continue
        if source_stream.disposition & Disposition.attached_pic:
            if source_stream.name in COVER_ART_CODECS:
                stream = writer.container.add_stream_from_template(source_stream, opaque=True)
                stream.disposition = Disposition.attached_pic
                writer.add_packets(stream, _read_cover_art(replace(video_track, index=source_stream.index)))
        elif is_copyable(source_stream):
            stream = copy_stream(writer, source_stream, replace(video_track, index=source_stream.index), clip)
            _copy_stream_tags(source_stream, stream)
            stream.disposition &= ~Disposition.default


def _read_cover_art(track: Track) -> Iterator[Any]:
    with open_container(track.path) as container:
        if packet := next(iter_packets(container, container.streams[track.index]), None):
            packet.pts = packet.dts = 0
            yield packet


def apply_fades(
    blocks: Iterator[np.ndarray], fade_in_start: float, fade_out_end: float, fade_length: int
) -> Iterator[np.ndarray]:
    """Yield the blocks as (channels, n) with linear fades. All three parameters are in samples."""
    start = 0
    for block in map(np.atleast_2d, blocks):
        end = start + block.shape[1]
        if start < fade_in_start + fade_length or end > fade_out_end - fade_length:
            centers = np.arange(start, end) + 0.5
            distances = np.minimum(centers - fade_in_start, fade_out_end - centers)
            block = block * (distances.clip(max=fade_length) / fade_length).astype(np.float32)
        yield block
        start = end
