"""Crop constant borders (letterbox and pillarbox) for analysis, and map results back to the full frame."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from avdemo.errors import DamagedFileError, InputError
from avdemo.media.clip import Clip, fit
from avdemo.media.container import decode_track
from avdemo.media.equirectangular import Panorama
from avdemo.media.image_decoder import Photo
from avdemo.media.video_decoder import FULL_FRAME, CropBox, FrameConverter, Size, Video

MAX_SAMPLE_SIDE = 640  # of a sampled frame, in pixels
SAMPLE_COUNT = 16  # seek positions, spread evenly over the whole source
MIN_KEYFRAME_COUNT = 4  # with fewer, the first SEQUENTIAL_SECONDS are decoded and sampled too
SEQUENTIAL_SECONDS = 10.0
MAX_UNSAMPLED_SECONDS = 30.0  # or a third of the duration; a larger gap means that seeking failed

COLOR_TOLERANCE = 10  # 8-bit levels of compression noise in a border
MAX_OUTLIER_FRACTION = 0.01  # of a border line's pixels that may exceed COLOR_TOLERANCE
BLUR_PIXELS = 3  # over which scaling and chroma subsampling spread an edge
RINGING_PIXELS = 16  # distance from the content within which compression artifacts disturb a border
MIN_EDGE_CONTRAST = 16  # 8-bit levels across the edge between border and content
MIN_EDGE_FRACTION = 0.5  # of that edge's length that must have MIN_EDGE_CONTRAST in some frame
MIN_BORDER_FRACTION = 0.04  # of the width or height, for two opposite borders together
# A smaller rectangle is an object on a plain backdrop. Fractions of the frame's sides.
MIN_CONTENT_LONG_FRACTION = 0.6
MIN_CONTENT_SHORT_FRACTION = 0.2


@dataclass(frozen=True)
class CroppedClip(Clip):
    """A clip whose frames, `width` and `height` are those of `crop_box`."""

    crop_box: CropBox = FULL_FRAME

    @property
    def visual_id(self) -> str:
        """Differs from the uncropped clip's, because it is the cache key of visual features."""
        return super().visual_id + "".join(f"-{edge:.4f}" for edge in self.crop_box)


@dataclass(frozen=True)
class _CroppedPhoto(Photo):
    crop_box: CropBox = FULL_FRAME

    def pixels(self, times: np.ndarray, size: Size) -> Generator[np.ndarray, None, None]:
        width, height = size
        full_width = round(width / self.crop_box.width)
        full_height = round(height / self.crop_box.height)
        left = min(round(self.crop_box.left * full_width), full_width - width)
        top = min(round(self.crop_box.top * full_height), full_height - height)
        (full_frame,) = super().pixels(np.zeros(1), (full_width, full_height))
        cropped_frame = full_frame[top : top + height, left : left + width].copy()
        for _ in times:
            yield cropped_frame


def crop_borders(clip: Clip) -> Clip:
    """Return the clip without its constant borders, or `clip` itself if it has none.

    The crop depends on the whole source, not on the in and out points.
    """
    if clip.picture is None or isinstance(clip, CroppedClip):
        return clip
    source_duration = clip.source_duration if isinstance(clip.picture, Video) else 0.0
    source = replace(clip, start=0.0, end=source_duration, source_duration=source_duration)
    box = _detect_crop_box(source, clip.visual_id)
    if box == FULL_FRAME:
        return clip
    changes: dict[str, Any] = {
        "width": round(clip.width * box.width),
        "height": round(clip.height * box.height),
        "crop_box": box,
    }
    source_class = Video if isinstance(clip.picture, Video) else _CroppedPhoto
    visual_source = source_class(**_get_fields(clip.picture) | changes)
    return replace(CroppedClip(**_get_fields(clip) | changes), picture=visual_source, playable=False)


def get_crop_box(clip: Clip) -> CropBox:
    """Return the region of the source's upright frame that the frames of `clip` cover."""
    return clip.crop_box if isinstance(clip, CroppedClip) else FULL_FRAME


def uncrop_points(points: np.ndarray, clip: Clip) -> np.ndarray:
    """Convert (..., 2) x and y from fractions of the frame of `clip` to fractions of the full frame."""
    box = get_crop_box(clip)
    return (points * (box.width, box.height) + (box.left, box.top)).astype(points.dtype)


def uncrop_maps(maps: np.ndarray, clip: Clip, size: Size | None = None) -> np.ndarray:
    """Resample (T, h, w, ...) maps of the frame of `clip` to the full frame, with zeros in the borders.

    `size` is the output's (columns, rows); by default the cells keep their size. The maps of an uncropped
    clip are returned unchanged.
    """
    box = get_crop_box(clip)
    if box == FULL_FRAME:
        return maps
    rows, columns = maps.shape[1:3]
    output_columns, output_rows = size or (round(columns / box.width), round(rows / box.height))
    row_weights = _compute_overlaps(output_rows, np.linspace(box.top, box.bottom, rows + 1))
    column_weights = _compute_overlaps(output_columns, np.linspace(box.left, box.right, columns + 1))
    resampled_maps = np.einsum("Yy,tyx...,Xx->tYX...", row_weights, maps, column_weights, optimize=True)
    return np.ascontiguousarray(resampled_maps, maps.dtype)


def find_content_box(frames: np.ndarray) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom, in pixels, of the content of uint8 RGB `frames` (N, H, W, 3).

    Borders are two opposite bands of one color in every frame, which end at a straight edge. Dark scenes
    and plain backdrops have no such edge.
    """
    height, width = frames.shape[1:3]
    full_frame = (0, 0, width, height)
    left, top, right, bottom = full_frame
    for _ in range(2):  # letterboxed content may have been padded again, in another color
        top_border, bottom_border = _measure_borders(frames[:, top:bottom, left:right])
        top += top_border
        bottom -= bottom_border
        left_border, right_border = _measure_borders(frames[:, top:bottom, left:right].swapaxes(1, 2))
        left += left_border
        right -= right_border
    short_fraction, long_fraction = sorted([(right - left) / width, (bottom - top) / height])
    if short_fraction < MIN_CONTENT_SHORT_FRACTION or long_fraction < MIN_CONTENT_LONG_FRACTION:
        return full_frame
    return left, top, right, bottom


def _get_fields(instance: Clip | Video | Photo) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _compute_overlaps(cell_count: int, input_edges: np.ndarray) -> np.ndarray:
    """Return (cell_count, inputs): the fraction of each equal cell of [0, 1] that each input cell covers."""
    cell_starts = np.arange(cell_count)[:, None]
    return np.diff((input_edges * cell_count - cell_starts).clip(0, 1), axis=1)


@lru_cache(maxsize=1024)
def _detect_crop_box(source: Clip, visual_id: str) -> CropBox:
    """`visual_id` is only part of the cache key, so that a replaced file is analyzed again."""
    width, height = fit(source.width, source.height, MAX_SAMPLE_SIDE)
    times = []
    frames = []
    try:
        for time, pixels in _sample_frames(source, (width, height)):
            if not (_has_flat_edges(pixels) or _has_flat_edges(pixels.swapaxes(0, 1))):
                return FULL_FRAME  # most clips return here, after one frame
            times.append(time)
            frames.append(pixels)
    except DamagedFileError:  # the damage may lie outside the span that the caller analyzes
        return FULL_FRAME
    largest_gap = np.diff([0, *sorted(times), source.duration]).max()
    if not frames or largest_gap > max(MAX_UNSAMPLED_SECONDS, source.duration / 3):
        return FULL_FRAME
    left, top, right, bottom = find_content_box(np.stack(frames))
    box = CropBox(left / width, top / height, right / width, bottom / height)
    return FULL_FRAME if box == FULL_FRAME or _is_equirectangular(source) else box


def _sample_frames(source: Clip, size: Size) -> Iterator[tuple[float, np.ndarray]]:
    """Yield times and RGB frames. The number of frames decoded does not grow with the duration."""
    visual_source = source.require_frames()
    if not isinstance(visual_source, Video):
        yield next(source.frames(size=size))
        return
    converter = FrameConverter(visual_source, size)
    positions = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
    keyframe_times = set()
    for seek_time in positions * source.duration:
        with closing(decode_track(visual_source.track, seek_time)) as frames:
            keyframe = next(frames, None)
        if keyframe and keyframe[0] not in keyframe_times:
            keyframe_times.add(keyframe[0])
            yield keyframe[0], converter.to_array(keyframe[1])
    if len(keyframe_times) < MIN_KEYFRAME_COUNT:
        times = positions[::2] * min(source.duration, SEQUENTIAL_SECONDS)
        yield from zip(times, visual_source.pixels(times, size), strict=True)


def _is_equirectangular(source: Clip) -> bool:
    """Masked poles look like a letterbox, but are part of the projection."""
    try:
        Panorama.from_clip(source)
    except InputError:
        return False
    return True


def _compute_distances(frames: np.ndarray) -> np.ndarray:
    """Return (N, H, W): each pixel's largest channel difference from the median color of the top row."""
    color = np.median(frames[:, 0], axis=(0, 1)).astype(np.int16)
    red, green, blue = (np.abs(frames[..., channel] - color[channel]) for channel in range(3))
    return np.maximum(np.maximum(red, green), blue)


def _has_flat_edges(frame: np.ndarray) -> bool:
    """Return whether the top and bottom rows of an RGB frame are all one color."""
    distances = _compute_distances(frame[None, [0, -1]])
    return bool((distances > COLOR_TOLERANCE).mean() <= MAX_OUTLIER_FRACTION)


def _measure_borders(frames: np.ndarray) -> tuple[int, int]:
    """Return the heights in pixels of the top and bottom borders of `frames`, or zeros if there are none."""
    distances = _compute_distances(frames)
    is_content = distances.max(axis=0) > COLOR_TOLERANCE
    content_rows = np.flatnonzero(is_content.mean(axis=1) > MAX_OUTLIER_FRACTION)
    content_columns = np.flatnonzero(is_content.mean(axis=0) > MAX_OUTLIER_FRACTION)
    if len(content_rows) <= RINGING_PIXELS or not len(content_columns):
        return 0, 0
    height = frames.shape[1]
    flat_top = int(content_rows[0])
    flat_bottom = height - 1 - int(content_rows[-1])
    if not (flat_top and flat_bottom):
        return 0, 0
    distances = distances[:, :, content_columns[0] : content_columns[-1] + 1]
    top = _find_edge_row(distances, flat_top)
    bottom = _find_edge_row(distances[:, ::-1], flat_bottom)
    # Dark content can hide one of the two edges. Centered content has it opposite the visible one.
    if top and not bottom and flat_bottom >= top - 2:
        bottom = top
    if bottom and not top and flat_top >= bottom - 2:
        top = bottom
    if not (top and bottom and MIN_BORDER_FRACTION * height <= top + bottom < height - RINGING_PIXELS):
        return 0, 0
    return top, bottom


def _find_edge_row(distances: np.ndarray, flat_row_count: int) -> int:
    """Return the first content row if a straight edge follows the top `flat_row_count` rows, or else 0."""
    row_means = distances[:, : flat_row_count + RINGING_PIXELS + BLUR_PIXELS].mean(axis=(0, 2))
    differing_rows = np.flatnonzero(row_means[flat_row_count:][:RINGING_PIXELS] > COLOR_TOLERANCE)
    if not len(differing_rows):
        return 0
    first_row = flat_row_count + int(differing_rows[0])
    edge_row = first_row + int(np.diff(row_means[first_row - 1 : first_row + BLUR_PIXELS]).argmax())
    outside_distances = distances[:, max(edge_row - BLUR_PIXELS, 0)]
    inside_distances = distances[:, min(edge_row + 1, distances.shape[1] - 1)]
    edge_fraction = ((inside_distances - outside_distances).max(axis=0) >= MIN_EDGE_CONTRAST).mean()
    is_edge = outside_distances.mean() <= COLOR_TOLERANCE and edge_fraction >= MIN_EDGE_FRACTION
    return edge_row if is_edge else 0
