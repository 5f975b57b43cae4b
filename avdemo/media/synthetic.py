"""Generating videos for benchmarks and evaluations quickly."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries

from avdemo.core.filesystem import write_atomically
from avdemo.media.container import Track, iter_packets, open_container
from avdemo.media.muxing import create_mp4
from avdemo.media.tone_mapping import HLG

PHONE_WIDTH = 3840
PHONE_HEIGHT = 2160
PHONE_FPS = 30
PHONE_BIT_RATE = 30_000_000
BT2020_MATRIX = 9  # FFmpeg's AVCOL_SPC_BT2020_NCL


def write_frames(
    path: Path, frames: Iterable[np.ndarray], ticks: Iterable[int], rate: int, size: tuple[int, int]
) -> None:
    """Write RGB `frames` of `size` as H.264, each at its tick over `rate` seconds. Ticks may have gaps."""
    with write_atomically(path) as temporary_path, av.open(str(temporary_path), "w", "mp4") as output:
        stream = output.add_stream("libx264", rate, {"preset": "veryfast", "threads": "1", "bf": "0"})
        stream.cctx.width, stream.cctx.height = size
        for pixels, tick in zip(frames, ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = tick
            frame.time_base = Fraction(1, rate)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))


def write_phone_video(path: Path, frames: Iterator[np.ndarray], duration: int) -> None:
    """Write `duration` seconds of RGB `frames` as 4K 10-bit HEVC, tagged as HLG but not converted to it."""
    with write_atomically(path) as temporary_path, av.open(str(temporary_path), "w", "mp4") as output:
        options = {"preset": "ultrafast", "x265-params": "log-level=0"}
        stream = output.add_stream("libx265", PHONE_FPS, options)
        codec = stream.cctx
        codec.width = PHONE_WIDTH
        codec.height = PHONE_HEIGHT
        codec.pix_fmt = "yuv420p10le"
        codec.bit_rate = PHONE_BIT_RATE
        codec.gop_size = PHONE_FPS
        codec.colorspace = BT2020_MATRIX
        codec.color_primaries = ColorPrimaries.BT2020
        codec.color_trc = HLG
        for index, pixels in enumerate(islice(frames, duration * PHONE_FPS)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = frame.reformat(PHONE_WIDTH, PHONE_HEIGHT, codec.pix_fmt)
            frame.pts = index
            frame.time_base = Fraction(1, PHONE_FPS)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))


def write_looped(
    path: Path, track: Track, duration: int, loop_count: int, audio_blocks: Iterator[np.ndarray]
) -> None:
    """Copy a video `track` of `duration` seconds `loop_count` times. `audio_blocks` are (1, n) at 48 kHz."""
    with open_container(track.path) as source, create_mp4(path) as writer:
        source_stream = source.streams[track.index]
        source_packets = list(iter_packets(source, source_stream))
        video_packets = (
            _copy_packet(packet, loop_index * duration)
            for loop_index in range(loop_count)
            for packet in source_packets
        )
        writer.add_packets(
            writer.container.add_stream_from_template(source_stream, opaque=True), video_packets
        )
        writer.add_audio(audio_blocks, 1)


def _copy_packet(packet: Any, offset_seconds: int) -> av.Packet:
    offset_ticks = round(offset_seconds / packet.time_base)
    packet_copy = av.Packet(bytes(packet))
    packet_copy.time_base = packet.time_base
    packet_copy.duration = packet.duration
    packet_copy.pts = packet.pts + offset_ticks
    packet_copy.dts = packet.dts + offset_ticks
    packet_copy.is_keyframe = packet.is_keyframe
    return packet_copy
