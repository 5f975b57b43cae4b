"""Add a source's video to an export with as little change as MP4 allows."""

import math
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from avdemo.media.clip import FRAME_TOLERANCE, Clip, fit
from avdemo.media.container import open_container
from avdemo.media.limits import MAX_SIDE
from avdemo.media.muxing import Mp4Writer, ProgressCallback, report_progress
from avdemo.media.stream_copy import copy_stream, is_copyable
from avdemo.media.tone_mapping import needs_tone_mapping
from avdemo.media.video_decoder import Video, get_color_matrix, has_alpha

TRANSCODE_OPTIONS = {"preset": "superfast", "crf": "16"}
KEYFRAME_SECONDS = 5
EQUIRECTANGULAR = 0  # AVSphericalProjection
STEREO_MODES = {1: "left-right", 2: "top-bottom"}  # by AVStereo3DType


def add_source_video(
    writer: Mp4Writer, clip: Clip, progress: ProgressCallback | None
) -> tuple[Any, bool] | None:
    """Add the span's video unchanged, and return its stream and whether it was copied.

    A stream that cannot be copied is transcoded with its chroma subsampling, up to 10 bits, and its color,
    HDR and rotation metadata. The result is None if nothing would be lost by 8-bit 4:2:0 output, or if
    only that is possible, as for a photo, RGB or alpha.
    """
    video = clip.picture
    if not isinstance(video, Video):
        return None
    first_frame = next(video.decode_frames(np.zeros(1)))
    if has_alpha(first_frame):
        return None
    with open_container(video.track.path) as container:
        source_stream: Any = container.streams[video.track.index]
        if is_copyable(source_stream):
            return copy_stream(writer, source_stream, video.track, clip, progress), True
        aspect_ratio = source_stream.sample_aspect_ratio
    pixel_format = _select_pixel_format(first_frame)
    if first_frame.format.is_rgb or (pixel_format == "yuv420p" and not needs_tone_mapping(first_frame)):
        return None

    width, height = fit(first_frame.width, first_frame.height, MAX_SIDE)
    frame_count = count_frames(clip, video.rate)
    reformatter = VideoReformatter()
    frames = (
        reformatter.reformat(frame, width, height, pixel_format)
        for frame in video.decode_frames(clip.start + np.arange(frame_count) / float(video.rate))
    )
    options = TRANSCODE_OPTIONS | _get_hdr_options(first_frame)
    if first_frame.interlaced_frame:
        options["flags"] = "+ildct+ilme"
    stream = writer.add_video(
        report_progress(frames, frame_count, progress),
        video.rate,
        options,
        KEYFRAME_SECONDS,
        width=width,
        height=height,
        pix_fmt=pixel_format,
        colorspace=get_color_matrix(first_frame),
        color_range=first_frame.color_range,
        color_primaries=first_frame.color_primaries,
        color_trc=first_frame.color_trc,
        sample_aspect_ratio=aspect_ratio or Fraction(1),
    )
    if display_matrix := _read_side_data(first_frame, "DISPLAYMATRIX"):
        stream.set_display_matrix(display_matrix[:9])
    return stream, False


def count_frames(clip: Clip, rate: Fraction) -> int:
    """Return the number of frames that cover the clip's span at `rate`, at least 1."""
    return max(1, math.ceil(clip.duration * rate - FRAME_TOLERANCE))


def read_stereo_mode(video: Video) -> str | None:
    """Return "mono", "top-bottom" or "left-right" if the video is tagged as equirectangular, else None."""
    frame = next(video.decode_frames(np.zeros(1)))
    if _read_side_data(frame, "SPHERICAL")[:1] != [EQUIRECTANGULAR]:
        return None
    stereo_type, *_ = _read_side_data(frame, "STEREO3D") or [0]
    return STEREO_MODES.get(stereo_type, "mono")


def _read_side_data(frame: av.VideoFrame, name: str) -> list[int]:
    """Return the side data struct `name` as 32-bit integers, or an empty list if the frame has none."""
    side_data = frame.side_data.get(name)
    return np.frombuffer(bytes(side_data), np.int32).tolist() if side_data else []


def _select_pixel_format(frame: av.VideoFrame) -> str:
    """Return the libx264 pixel format that is closest to the frame's."""
    luma, *chroma = frame.format.components
    if not chroma or chroma[0].height < luma.height:
        subsampling = "420"
    else:
        subsampling = "422" if chroma[0].width < luma.width else "444"
    return f"yuv{subsampling}p10le" if luma.bits > 8 else f"yuv{subsampling}p"


def _get_hdr_options(frame: av.VideoFrame) -> dict[str, str]:
    """Return libx264 options that write the frame's mastering display and content light level."""
    parameters = []
    mastering_display = _read_side_data(frame, "MASTERING_DISPLAY_METADATA")
    if mastering_display and all(
        mastering_display[20:22]
    ):  # has_primaries and has_luminance follow ten rationals
        values = np.divide(mastering_display[0:20:2], mastering_display[1:20:2])
        red, green, blue, white = (f"({x:.0f},{y:.0f})" for x, y in 50000 * values[:8].reshape(4, 2))
        min_luminance, max_luminance = 10000 * values[8:]
        luminance = f"({max_luminance:.0f},{min_luminance:.0f})"
        parameters.append(f"mastering-display=G{green}B{blue}R{red}WP{white}L{luminance}")
    if light_level := _read_side_data(frame, "CONTENT_LIGHT_LEVEL"):
        parameters.append(f"cll={light_level[0]},{light_level[1]}")
    return {"x264-params": ":".join(parameters)} if parameters else {}
