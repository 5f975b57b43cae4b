"""Opening a file with PyAV, and decoding one of its tracks from any time."""

import io
import math
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard

from avdemo.errors import DamagedFileError
from avdemo.media.files import translate_read_errors
from avdemo.media.hardware import get_hardware_decoder
from avdemo.progress import check_cancelled

# Self-contained formats only: playlists and image sequences refer to other files.
ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,nut,rm,wtv,ivf,yuv4mpegpipe,gif,apng,webp_anim,"
    "h264,hevc,m4v,mpegvideo,mjpeg,jpeg_pipe,mpjpeg,"
    "wav,w64,aiff,caf,au,flac,mp3,aac,loas,ac3,eac3,dts,amr,ape,wv,tta"
)
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
MAX_CONCEALED_SECONDS = 5.0  # of consecutive undecodable packets
# An MPEG timestamp that steps further backward or forward than these is a discontinuity.
MAX_OVERLAP_SECONDS = 0.2
MAX_GAP_SECONDS = 10.0

TimedFrame = tuple[float, Any]  # a time in seconds, and a PyAV audio or video frame


@dataclass(frozen=True)
class Track:
    """One stream of a file."""

    path: Path
    index: int  # among all of the container's streams
    origin: float = 0.0  # the file's timestamp, in seconds, at time 0 of the source's clock
    is_spliced: bool = False  # the timestamps have a discontinuity, so the file is read without seeking
    is_ambisonic: bool = False  # overrides the channel layout
    number: int = 1  # among the audio streams, counted from 1
    channel_map: tuple[int, ...] = ()  # the stored channel of each ambisonic component, if the file has a map
    alpha_index: int | None = None  # the stream with the alpha plane of an animated AVIF
    uses_hardware: bool = False  # the hardware decoder, if one is configured


class _DemuxError(Exception):
    """A read failure, which the `open_container` context that owns `container` attributes to its file."""

    def __init__(self, container: InputContainer) -> None:
        super().__init__()
        self.container = container


def create_damaged_file_error(path: Path) -> DamagedFileError:
    """Build the error for a file at `path` that cannot be parsed or decoded."""
    return DamagedFileError(
        f"{path.name} is damaged, incomplete or not a video, image or audio file; "
        "copy it again or export it as MP4, JPEG or WAV."
    )


@contextmanager
def open_container(path: Path, uses_hardware: bool = False) -> Iterator[InputContainer]:
    """Open `path` as a container that has no access to other files or to the network.

    A failure to open the file, or to read it through `iter_packets`, raises InputError. Any other error in
    the `with` block, such as a full disk while an output is written, propagates unchanged.
    """
    with translate_read_errors(path):
        file = io.FileIO(path)
    file.name = ""  # FFmpeg would infer a protocol, a pattern or a format from the name
    options = {"format_whitelist": ALLOWED_FORMATS, "protocol_whitelist": "none"}
    with file:
        try:
            container = av.open(
                file,
                "r",
                container_options=options,
                hwaccel=get_hardware_decoder() if uses_hardware else None,
            )
        except (av.FFmpegError, OSError) as error:
            raise create_damaged_file_error(path) from error
        with container:
            try:
                yield container
            except _DemuxError as error:
                if error.container is not container:
                    raise
                raise create_damaged_file_error(path) from error.__cause__


def iter_packets(container: InputContainer, *streams: Any) -> Iterator[Any]:
    """Yield the non-empty packets of `streams`, or of all streams, up to the end of the valid data."""
    try:
        yield from (packet for packet in container.demux(*streams) if packet.size)
    except (av.InvalidDataError, IndexError):  # PyAV's IndexError: a stream appeared after the header
        return
    except (av.FFmpegError, OSError) as error:
        raise _DemuxError(container) from error


def iter_continuous_packets(container: InputContainer) -> Iterator[Any]:
    """Yield all video and audio packets of concatenated recordings, with continuous timestamps."""
    latest_offset = 0.0
    offsets: dict[int, float] = {}
    end_times: dict[int, float] = {}
    for packet in iter_packets(container, *container.streams.video, *container.streams.audio):
        index = packet.stream.index
        if packet.dts is not None and packet.pts is not None:
            time = float(packet.dts * packet.time_base)
            offsets.setdefault(index, latest_offset)
            time_step = time + offsets[index] - end_times[index] if index in end_times else 0.0
            if not -MAX_OVERLAP_SECONDS < time_step < MAX_GAP_SECONDS:
                # The first stream to reach a discontinuity sets the offset for all, which keeps them in sync.
                if offsets[index] == latest_offset:
                    latest_offset = max(end_times.values()) - time
                offsets[index] = latest_offset
            offset_ticks = round(offsets[index] / packet.time_base)
            packet.pts += offset_ticks
            packet.dts += offset_ticks
            end_times[index] = float((packet.dts + (packet.duration or 0)) * packet.time_base)
        yield packet


def seek_stream(container: InputContainer, stream: Any, timestamp: float) -> bool:
    """Seek `stream` to about `timestamp` seconds, and return whether the seek succeeded."""
    try:
        if stream.type == "audio" and "matroska" in container.format.name:
            container.seek(int(timestamp * av.time_base))  # Matroska indexes only its video
        else:
            container.seek(int(timestamp / stream.time_base), stream=stream)
    except (av.FFmpegError, OSError):
        return False
    return True


def decode_track(track: Track, start: float = 0.0) -> Generator[TimedFrame, None, None]:
    """Yield the track's frames with their times on the source's clock.

    The first frame is at or before `start` seconds, if the track has such a frame.
    """
    if track.alpha_index is not None:
        yield from _decode_with_alpha(track, track.alpha_index, start)
        return
    # A seek can overshoot: MPEG-TS has no index, and an open GOP's first frames need the previous GOP.
    seek_margin = 0.0
    while start - seek_margin > 0 and not track.is_spliced:
        with closing(decode_after_seek(track, start - seek_margin)) as frames:
            first_frame = next(frames, None)
            if first_frame and first_frame[0] <= start:
                yield first_frame
                yield from frames
                return
        seek_margin = 4 * seek_margin or 1.0
    yield from decode_after_seek(track, None)


def decode_first_frame(path: Path, stream: Any) -> TimedFrame | None:
    """Return the first frame of `stream` with its timestamp, or None if the stream cannot be decoded."""
    if stream.cctx is not None:
        with suppress(DamagedFileError), closing(decode_track(Track(path, stream.index))) as frames:
            return next(frames, None)
    return None


def decode_after_seek(track: Track, start: float | None) -> Generator[TimedFrame, None, None]:
    """Yield frames from wherever one seek to `start` seconds lands, or from the beginning if it is None.

    Nothing is yielded if the seek fails or its position is unknown.
    """
    with open_container(track.path, track.uses_hardware) as container:
        stream: Any = container.streams[track.index]
        if start is not None and not seek_stream(container, stream, start + track.origin):
            return
        packets = _demux_track(container, track)
        if start is not None and container.format.name == "mpeg":
            # A program stream's seek lands inside a frame, whose remainder takes the next frame's timestamp.
            packets = dropwhile(lambda packet: packet.pos is None, islice(packets, 1, None))
        is_video = stream.type == "video"
        needs_keyframe = is_video and start is not None
        if needs_keyframe:
            packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
        if is_video:
            stream.cctx.thread_type = "AUTO"
        # AVI stores no presentation times, and FFmpeg's estimates are out of order with B-frames.
        uses_dts = is_video and container.format.name == "avi"
        time_base = float(stream.time_base)
        next_time = 0.0
        for frame in _decode_packets(track.path, stream, packets):
            timestamp = frame.dts if uses_dts else frame.pts
            needs_keyframe = needs_keyframe and not frame.key_frame
            if start is not None and timestamp is None and not next_time:
                return
            time = next_time if timestamp is None else timestamp * time_base - track.origin
            next_time = time + (frame.duration * time_base if is_video else frame.samples / frame.sample_rate)
            if not needs_keyframe:
                yield time, frame


def _decode_with_alpha(track: Track, alpha_index: int, start: float) -> Iterator[TimedFrame]:
    """Yield RGBA frames that combine the track with the alpha plane in stream `alpha_index`."""
    color_track = replace(track, alpha_index=None)
    with closing(decode_track(replace(color_track, index=alpha_index), start)) as alpha_frames:
        alpha_time, alpha = next(alpha_frames, (math.inf, None))
        for time, frame in decode_track(color_track, start):
            while alpha_time < time:
                alpha_time, alpha = next(alpha_frames, (math.inf, alpha))
            pixels = frame.to_ndarray(format="rgba")
            if alpha is not None:
                pixels[..., 3] = alpha.to_ndarray(width=frame.width, height=frame.height, format="gray")
            rgba_frame = av.VideoFrame.from_ndarray(pixels, "rgba")
            rgba_frame.color_trc = frame.color_trc
            rgba_frame.color_primaries = frame.color_primaries
            yield time, rgba_frame


def _demux_track(container: InputContainer, track: Track) -> Iterator[Any]:
    stream = container.streams[track.index]
    if track.is_spliced:
        return (packet for packet in iter_continuous_packets(container) if packet.stream is stream)
    for other_stream in container.streams:
        other_stream.discard = Discard.default if other_stream is stream else Discard.all
    return iter_packets(container, stream)


def _select_decoder(stream: Any) -> Any:
    """Return `stream` itself, or libvpx for WebM with alpha, which FFmpeg's own decoders ignore."""
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and stream.name in ALPHA_DECODERS:
        return av.CodecContext.create(ALPHA_DECODERS[stream.name], "r")
    return stream


def _decode_packets(path: Path, stream: Any, packets: Iterator[Any]) -> Iterator[Any]:
    """Yield decoded frames, skipping up to MAX_CONCEALED_SECONDS of consecutive undecodable packets."""
    decoder = _select_decoder(stream)
    skipped_seconds = 0.0
    for packet in packets:
        check_cancelled()
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            skipped_seconds += min(float((packet.duration or 0) * stream.time_base), 1.0) or 0.02
            if skipped_seconds > MAX_CONCEALED_SECONDS:
                raise create_damaged_file_error(path) from None
            continue
        if frames:
            skipped_seconds = 0.0
        yield from frames
    with suppress(av.FFmpegError):  # a truncated file ends in a partial packet
        yield from decoder.decode(None)
