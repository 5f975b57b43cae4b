"""Write MP4 video, JPEG and PNG images, and WAV audio."""

import io
import wave
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image

from avdemo.core.filesystem import write_atomically
from avdemo.errors import InputError
from avdemo.media.clip import PHOTO_RATE, Clip, Frame, fit
from avdemo.media.files import PathLike
from avdemo.media.hardware import BITS_PER_PIXEL, get_hardware_encoder
from avdemo.media.limits import MAX_SIDE
from avdemo.media.muxing import (
    MAX_CHANNEL_COUNT,
    OUTPUT_SAMPLE_RATE,
    Mp4Writer,
    ProgressCallback,
    create_mp4,
    report_progress,
)
from avdemo.media.passthrough import MainAudio, Timeline, add_audio_and_passthrough
from avdemo.media.retiming import OffsetSegment, iter_retimed_audio
from avdemo.media.source_video import KEYFRAME_SECONDS, add_source_video, count_frames, read_stereo_mode
from avdemo.media.video_decoder import BT709, Size, Video

WAV_HEADER_BYTES = 44
STEREO_SAMPLE_BYTES = 4
MAX_MIXED_RATE = Fraction(60)  # so that one slow-motion clip does not multiply the frames of all the others
EXPORT_OPTIONS = {"preset": "superfast", "crf": "20"}
# Half the encoding time of EXPORT_OPTIONS, for a larger file.
LARGE_EXPORT_OPTIONS = {"preset": "ultrafast", "crf": "21", "coder": "cabac"}
MIN_LARGE_PIXEL_COUNT = 3840 * 1600
PREVIEW_OPTIONS = {"preset": "ultrafast", "crf": "25"}
PREVIEW_KEYFRAME_SECONDS = 1
IMAGE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}

DrawCallback = Callable[[Frame], np.ndarray]


def write_video(
    path: PathLike,
    clips: Clip | Sequence[Clip],
    *,
    size: Size | None = None,
    rate: Fraction | None = None,
    draw: DrawCallback | None = None,
    sound: Iterator[np.ndarray] | None = None,
    fast: bool = False,
    progress: ProgressCallback | None = None,
) -> None:
    """Write a clip's span, or several consecutively, as an MP4 with 8-bit BT.709 H.264 and AAC.

    Spans of a single video keep its other audio tracks, subtitles, chapters and metadata.

    Args:
        path: The output file, which is replaced only on success.
        clips: The first clip fills the frame, and clips with another aspect ratio are letterboxed.
        size: (width, height), rounded down to even numbers. Defaults to the first clip's.
        rate: Frames per second. Defaults to the highest among the clips.
        draw: Receives each frame at `size`, timed on its source's clock, and returns uint8 RGB (H, W, 3).
        sound: Blocks (2, n) at 48 kHz that replace the audio track in use. If nothing else changes, the
            video keeps its own format, and is copied where MP4 allows it.
        fast: Write a preview: the fastest preset, one audio track and no metadata.
        progress: Receives the completed fraction after each frame, and may raise to cancel.
    """
    path = Path(path)
    clips = [clips] if isinstance(clips, Clip) else clips
    if not clips:
        raise InputError("clips is empty; pass at least one clip.")
    if sound is not None and len(clips) == 1 and not (size or rate or draw or fast):
        write_with_audio(path, clips[0], MainAudio(sound, 2), progress)
        return
    for clip in clips:
        clip.require_other_file(path)
    rate = rate or _select_frame_rate(clips)
    timeline = _build_timeline(clips, rate)
    channel_count = 2 if sound else min(2, max(clip.channels for clip in clips))
    audio = MainAudio(sound or timeline.join_audio(channel_count), channel_count) if channel_count else None
    with create_mp4(path) as writer:
        video_stream = _add_rendered_video(writer, clips, rate, progress, size, draw, fast)
        if not fast:
            add_audio_and_passthrough(writer, timeline, video_stream, audio)
            if timeline.source_video and (stereo_mode := read_stereo_mode(timeline.source_video)):
                writer.mark_equirectangular(video_stream, stereo_mode)
        elif audio:
            audio.add_to(writer)


def write_with_audio(
    path: Path,
    clip: Clip,
    audio: MainAudio,
    progress: ProgressCallback | None = None,
    stereo_mode: str | None = None,
) -> None:
    """Write the clip's span with `audio` in the position of its audio track, and change nothing else.

    A `stereo_mode` marks the video as equirectangular even if the source is not tagged.
    """
    clip.require_other_file(path)
    rate = _select_frame_rate([clip])
    with create_mp4(path) as writer:
        video_stream, is_copied = add_source_video(writer, clip, progress) or (None, False)
        if video_stream is None:
            video_stream = _add_rendered_video(writer, [clip], rate, progress)
        if isinstance(clip.picture, Video) and not is_copied:  # a copied stream keeps its own metadata
            stereo_mode = stereo_mode or read_stereo_mode(clip.picture)
        if stereo_mode:
            writer.mark_equirectangular(video_stream, stereo_mode)
        add_audio_and_passthrough(writer, _build_timeline([clip], rate), video_stream, audio)


def write_with_audio_offset(
    path: Path, clip: Clip, offset: float | Sequence[OffsetSegment], progress: ProgressCallback | None = None
) -> None:
    """Write the clip's span with its audio track earlier by `offset`, and with the same channels.

    `offset` is seconds, or consecutive segments that cover the span.
    """
    segments = (
        offset if isinstance(offset, Sequence) else [OffsetSegment(clip.start, clip.end, offset, offset)]
    )
    channel_count = clip.channels if clip.channels <= MAX_CHANNEL_COUNT else 2
    blocks = iter_retimed_audio(clip, segments, OUTPUT_SAMPLE_RATE, channel_count)
    is_ambisonic = clip.require_audio().is_ambisonic and channel_count == 4
    write_with_audio(path, clip, MainAudio(blocks, channel_count, is_ambisonic), progress)


def write_frames(
    path: PathLike,
    images: Iterator[np.ndarray],
    frame_count: int,
    rate: Fraction,
    waveform: np.ndarray,
    progress: ProgressCallback | None = None,
) -> None:
    """Write an MP4 of `frame_count` uint8 RGB frames of one even size, and a 48 kHz `waveform` (n,)."""
    first_image = next(images)
    size = (first_image.shape[1], first_image.shape[0])
    reformatter = VideoReformatter()
    frames = (_convert_to_yuv(pixels, reformatter, size) for pixels in chain([first_image], images))
    block_starts = range(OUTPUT_SAMPLE_RATE, len(waveform), OUTPUT_SAMPLE_RATE)
    blocks = np.split(waveform[None].astype(np.float32), block_starts, axis=1)
    with create_mp4(Path(path)) as writer:
        _add_bt709_video(writer, report_progress(frames, frame_count, progress), size, rate, is_preview=False)
        writer.add_audio(iter(blocks), 1)


def write_picture(path: PathLike, pixels: np.ndarray) -> None:
    """Write uint8 RGB `pixels` (H, W, 3) as JPEG or PNG, according to the suffix of `path`."""
    path = Path(path)
    image_format = IMAGE_FORMATS.get(path.suffix.lower())
    if image_format is None:
        raise InputError(f"path must end in .jpg or .png, got {path.name!r}.")
    with write_atomically(path) as temporary_path:
        Image.fromarray(pixels).save(temporary_path, image_format, quality=92)


def encode_jpeg(pixels: np.ndarray, quality: int = 80) -> bytes:
    """Encode uint8 RGB `pixels` (H, W, 3) as a JPEG file's bytes."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def write_sound(path: PathLike, samples: np.ndarray | Iterable[np.ndarray], rate: int) -> None:
    """Write (n,) `samples`, or blocks (2, n), in [-1, 1] as a 16-bit WAV, without normalization."""
    is_mono = isinstance(samples, np.ndarray)
    blocks = [np.asarray(samples)] if is_mono else samples
    with write_atomically(Path(path)) as temporary_path, wave.open(str(temporary_path), "wb") as output:
        output.setparams((1 if is_mono else 2, 2, rate, 0, "NONE", ""))
        for block in blocks:
            output.writeframes(_encode_pcm(block))


def overwrite_sound(path: Path, start_index: int, block: np.ndarray) -> None:
    """Replace the samples from `start_index` with a (2, n) block, in a stereo file from `write_sound`."""
    with path.open("r+b") as file:
        file.seek(WAV_HEADER_BYTES + start_index * STEREO_SAMPLE_BYTES)
        file.write(_encode_pcm(block))


def _encode_pcm(block: np.ndarray) -> bytes:
    return (block.T.clip(-1, 1) * 32767).round().astype(np.int16).tobytes()


def _select_frame_rate(clips: Sequence[Clip]) -> Fraction:
    sources = [clip.require_frames() for clip in clips]
    rates = [source.rate for source in sources if isinstance(source, Video)] or [Fraction(PHOTO_RATE)]
    return min(max(rates), max(min(rates), MAX_MIXED_RATE))


def _build_timeline(clips: Sequence[Clip], rate: Fraction) -> Timeline:
    return Timeline(clips, [count_frames(clip, rate) / rate for clip in clips])


def _add_rendered_video(
    writer: Mp4Writer,
    clips: Sequence[Clip],
    rate: Fraction,
    progress: ProgressCallback | None,
    size: Size | None = None,
    draw: DrawCallback | None = None,
    is_preview: bool = False,
) -> av.VideoStream:
    first_clip = clips[0]
    output_size = fit(*(size or (first_clip.width, first_clip.height)), MAX_SIDE)
    frames = chain.from_iterable(
        _render_frames(clip, rate, output_size, _get_content_size(clip, first_clip, output_size), draw)
        for clip in clips
    )
    frame_count = sum(count_frames(clip, rate) for clip in clips)
    return _add_bt709_video(
        writer, report_progress(frames, frame_count, progress), output_size, rate, is_preview
    )


def _add_bt709_video(
    writer: Mp4Writer, frames: Iterable[av.VideoFrame], size: Size, rate: Fraction, is_preview: bool
) -> av.VideoStream:
    export_options = LARGE_EXPORT_OPTIONS if size[0] * size[1] >= MIN_LARGE_PIXEL_COUNT else EXPORT_OPTIONS
    options = PREVIEW_OPTIONS if is_preview else export_options
    if hardware_encoder := get_hardware_encoder(size):
        options = {"b": str(round(BITS_PER_PIXEL * size[0] * size[1] * rate))}
    return writer.add_video(
        frames,
        rate,
        options,
        PREVIEW_KEYFRAME_SECONDS if is_preview else KEYFRAME_SECONDS,
        hardware_encoder or "libx264",
        width=size[0],
        height=size[1],
        pix_fmt="yuv420p",
        colorspace=BT709,
        color_primaries=BT709,
        color_trc=BT709,
        color_range=ColorRange.MPEG,
    )


def _get_content_size(clip: Clip, first_clip: Clip, size: Size) -> Size:
    """Return the largest size with the aspect ratio of `clip` within `size`, which `first_clip` fills."""
    relative_aspect = Fraction(clip.width * first_clip.height, clip.height * first_clip.width)
    width = size[0] * min(relative_aspect, Fraction(1))
    height = size[1] / max(relative_aspect, Fraction(1))
    return max(2, 2 * round(width / 2)), max(2, 2 * round(height / 2))


def _render_frames(
    clip: Clip, rate: Fraction, size: Size, content_size: Size, draw: DrawCallback | None
) -> Iterator[av.VideoFrame]:
    source = clip.require_frames()
    times = clip.start + np.arange(count_frames(clip, rate)) / float(rate)
    if draw is None and isinstance(source, Video) and content_size == size:
        yield from source.iter_yuv_frames(times, size)
        return
    reformatter = VideoReformatter()
    frame = None
    for time, pixels in zip(times.tolist(), source.pixels(times, content_size), strict=True):
        if draw or frame is None or isinstance(source, Video):  # an unmodified photo is converted once
            padded_pixels = pixels if content_size == size else _pad_to_size(pixels, size)
            output_pixels = np.ascontiguousarray(draw(Frame(time, padded_pixels))) if draw else padded_pixels
            frame = _convert_to_yuv(output_pixels, reformatter, size)
        yield frame


def _convert_to_yuv(pixels: np.ndarray, reformatter: VideoReformatter, size: Size) -> av.VideoFrame:
    rgb_frame = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
    return reformatter.reformat(
        rgb_frame, *size, "yuv420p", dst_colorspace=BT709, dst_color_range=ColorRange.MPEG
    )


def _pad_to_size(pixels: np.ndarray, size: Size) -> np.ndarray:
    row_count = (size[1] - pixels.shape[0]) // 2
    column_count = (size[0] - pixels.shape[1]) // 2
    return np.pad(pixels, ((row_count, row_count), (column_count, column_count), (0, 0)))
