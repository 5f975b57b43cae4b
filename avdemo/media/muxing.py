"""Write an MP4 from encoded and copied streams, interleaved by time."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType

from avdemo.core.filesystem import write_atomically
from avdemo.media.audio_decoder import create_audio_frame
from avdemo.media.mp4_boxes import add_ambisonic_metadata, add_spherical_metadata, limit_duration

OUTPUT_SAMPLE_RATE = 48000
# AAC's own layout for each channel count. YouTube requires "4.0" for ambisonics.
CHANNEL_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
MAX_CHANNEL_COUNT = max(CHANNEL_LAYOUTS)
STEREO_BIT_RATE_PER_CHANNEL = 96000
MULTICHANNEL_BIT_RATE_PER_CHANNEL = 128000
# Intensity stereo and noise substitution discard phase, which encodes direction in ambisonics.
PHASE_PRESERVING_OPTIONS = {"aac_is": "0", "aac_pns": "0"}
# The tags that FFmpeg writes without `use_metadata_tags`, in the form that most players read.
STANDARD_TAGS = {"title", "artist", "album", "date", "comment", "genre", "copyright", "description"}
STANDARD_TAGS |= {"album_artist", "composer", "creation_time", "location"}

ProgressCallback = Callable[[float], object]


@dataclass
class Mp4Writer:
    """Collects streams with lazy iterators of their packets. `create_mp4` then writes them."""

    container: OutputContainer
    packet_iterators: list[Iterator[Any]] = field(default_factory=list)
    box_additions: list[Callable[[Path], None]] = field(default_factory=list)
    max_duration: float | None = None  # seconds; hides copied frames that lie beyond it

    def add_video(
        self,
        frames: Iterable[av.VideoFrame],
        rate: Fraction,
        options: dict[str, str],
        keyframe_seconds: float,
        encoder_name: str = "libx264",
        **codec_settings: Any,
    ) -> av.VideoStream:
        """Add `frames` as H.264 at a constant `rate`. `codec_settings` are codec context attributes."""
        stream: Any = self.container.add_stream(encoder_name, rate, dict(options))
        stream.cctx.thread_type = "AUTO"
        stream.cctx.gop_size = math.ceil(rate * keyframe_seconds)
        for name, value in codec_settings.items():
            setattr(stream.cctx, name, value)
        self.packet_iterators.append(_encode_video(stream, frames, rate))
        return stream

    def add_audio(
        self,
        blocks: Iterator[np.ndarray],
        channel_count: int,
        rate: int = OUTPUT_SAMPLE_RATE,
        codec: str = "aac",
    ) -> av.AudioStream:
        """Add float32 `blocks` (channel_count, n) at `rate` Hz, as "aac" or as 24-bit "flac"."""
        stream: Any = self.container.add_stream(codec, rate)
        stream.cctx.layout = av.AudioLayout(CHANNEL_LAYOUTS[channel_count])
        if codec == "flac":
            stream.cctx.format = av.AudioFormat("s32")
        elif channel_count > 2:
            stream.cctx.options = {"aac_coder": "fast", **PHASE_PRESERVING_OPTIONS}
            stream.cctx.bit_rate = MULTICHANNEL_BIT_RATE_PER_CHANNEL * channel_count
        else:
            # The default coder is several times slower, for a gain that is inaudible at this bit rate.
            stream.cctx.options = {"aac_coder": "fast"}
            stream.cctx.bit_rate = STEREO_BIT_RATE_PER_CHANNEL * channel_count
        self.packet_iterators.append(encode_audio_blocks(stream, blocks))
        return stream

    def add_packets(self, stream: Any, packets: Iterable[Any]) -> None:
        """Write already encoded `packets`, timed on the output's clock, to `stream`."""
        self.packet_iterators.append(_assign_stream(packets, stream))

    def mark_equirectangular(self, stream: Any, stereo_mode: str) -> None:
        self.box_additions.append(
            partial(add_spherical_metadata, track_index=stream.index, stereo_mode=stereo_mode)
        )

    def mark_ambisonic(self, stream: Any, channel_map: tuple[int, ...]) -> None:
        self.box_additions.append(
            partial(add_ambisonic_metadata, track_index=stream.index, channel_map=channel_map)
        )


@contextmanager
def create_mp4(path: Path) -> Iterator[Mp4Writer]:
    """Yield a writer, and write its streams when the block ends. `path` is replaced only on success."""
    with write_atomically(path) as temporary_path:
        # Only "unofficial" writes a copied stream's spherical and Dolby Vision boxes.
        with av.open(str(temporary_path), "w", "mp4", container_options={"strict": "unofficial"}) as output:
            writer = Mp4Writer(output)
            yield writer
            flags = []
            if not writer.box_additions:  # `moov` can grow only at the end of the file
                flags.append("faststart")
            if output.metadata.keys() - STANDARD_TAGS:
                flags.append("use_metadata_tags")
            if flags:
                output.container_options["movflags"] = "+".join(flags)
            # The muxer buffers a stream until the others reach the same time, so packets are merged by time.
            for packet in heapq.merge(*writer.packet_iterators, key=get_decode_time):
                output.mux(packet)
        if writer.max_duration is not None:
            limit_duration(temporary_path, writer.max_duration)
        for add_box in writer.box_additions:
            add_box(temporary_path)


def get_decode_time(packet: Any) -> float:
    """Return the packet's DTS in seconds, or its PTS if it has none."""
    timestamp = packet.pts if packet.dts is None else packet.dts
    return float((timestamp or 0) * packet.time_base)


def report_progress[T](
    items: Iterable[T], total_count: int, progress: ProgressCallback | None
) -> Iterator[T]:
    """Yield `items`, and call `progress` with the completed fraction of `total_count` after each."""
    for completed_count, item in enumerate(items, 1):
        yield item
        if progress and completed_count <= total_count:
            progress(completed_count / total_count)


def encode_audio_blocks(stream: av.AudioStream, blocks: Iterator[np.ndarray]) -> Iterator[Any]:
    """Encode consecutive float32 `blocks` (channels, n) from time 0, and flush the encoder."""
    sample_count = 0
    for block in blocks:
        frame = create_audio_frame(np.atleast_2d(block), stream.cctx.layout.name, stream.cctx.rate)
        frame.pts = sample_count
        frame.time_base = Fraction(1, stream.cctx.rate)
        sample_count += frame.samples
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _encode_video(stream: av.VideoStream, frames: Iterable[av.VideoFrame], rate: Fraction) -> Iterator[Any]:
    for index, frame in enumerate(frames):
        frame.pts = index
        frame.time_base = 1 / rate
        frame.duration = 1
        frame.pict_type = PictureType.NONE  # or the encoder would reuse the source's frame types
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _assign_stream(packets: Iterable[Any], stream: Any) -> Iterator[Any]:
    for packet in packets:
        packet.stream = stream
        yield packet
