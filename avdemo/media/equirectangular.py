"""Validating a clip's frames as an equirectangular panorama."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from avdemo.errors import InputError
from avdemo.media.clip import Clip, MediaType
from avdemo.media.container import decode_track
from avdemo.media.video_decoder import Size, Video

# Values of FFmpeg's AVSphericalProjection and AVStereo3DType.
EQUIRECTANGULAR = 0
MONOSCOPIC = 0
SIDE_BY_SIDE = 1
TOP_AND_BOTTOM = 2

MIN_ASPECT_RATIO = 1.7  # a panorama is 2:1, or 16:9 as YouTube serves it
MAX_ASPECT_RATIO = 2.1
MAX_STACKED_ASPECT_RATIO = 1.1  # of a frame that holds two full-height views
PROBE_WIDTH = 512
PROBE_HEIGHT = 256
PROBE_POSITIONS = 0.5, 0.2, 0.8  # fractions of the duration; any video may have a title or a fade

# The difference across the seam may reach a multiple of that between adjacent columns or a fraction of that
# between opposite columns, whichever is larger, plus a tolerance in 8-bit levels.
SEAM_ADJACENT_FACTOR = 3.0
SEAM_OPPOSITE_FACTOR = 0.3
SEAM_TOLERANCE = 2.0
MAX_STEREO_DIFFERENCE = 0.4  # between the two views, relative to their difference with one of them flipped


@dataclass(frozen=True)
class Panorama:
    """A clip whose frames are equirectangular."""

    clip: Clip
    is_stacked: bool  # stereoscopic, with the left eye's view above the right eye's

    @classmethod
    def from_clip(cls, clip: Clip) -> "Panorama":
        """Return `clip` as a panorama, or raise InputError if it is flat or has another projection.

        Files often lose their spherical metadata, so without it the decision is made from the pixels.
        """
        visual_source = clip.require_frames()
        projection, packing = (
            _read_spherical_tags(visual_source) if isinstance(visual_source, Video) else (None, None)
        )
        if projection == EQUIRECTANGULAR and packing in (MONOSCOPIC, TOP_AND_BOTTOM):
            return cls(clip, packing == TOP_AND_BOTTOM)
        if projection in (EQUIRECTANGULAR, None) and packing != SIDE_BY_SIDE:
            for position in PROBE_POSITIONS:
                frames = clip.frames(
                    size=(PROBE_WIDTH, PROBE_HEIGHT), start=clip.start + position * clip.duration
                )
                pixels = next(frames).pixels.astype(np.float32)
                is_stacked = _is_stacked_stereo(pixels)
                if projection == EQUIRECTANGULAR:
                    return cls(clip, is_stacked)
                if _has_panoramic_aspect_ratio(clip, is_stacked) and _has_continuous_seam(pixels):
                    return cls(clip, is_stacked)
        media_type = "photo" if clip.media_type is MediaType.photo else "video"
        raise InputError(
            f"{clip.name} is a flat {media_type}, or 360° in another projection; the sphere needs an "
            "equirectangular one, whose left and right edges meet, with first-order ambisonic audio."
        )

    def iter_frames(self, rate: float, size: Size, start: float, end: float) -> Iterator[np.ndarray]:
        """Yield the pixels that `Clip.frames` gives for these arguments, of the left eye if `is_stacked`."""
        width, height = size
        frames = self.clip.frames(rate, (width, 2 * height if self.is_stacked else height), start, end)
        return (frame.pixels[:height] for frame in frames)


def _read_spherical_tags(video: Video) -> tuple[int | None, int | None]:
    """Return the projection and the stereo packing, each None if the file does not declare it."""
    with closing(decode_track(video.track)) as frames:
        side_data = next(frames)[1].side_data
    projection, packing = (
        np.frombuffer(bytes(side_data[name]), np.int32).item(0) if side_data.get(name) else None
        for name in ("SPHERICAL", "STEREO3D")
    )
    return projection, packing


def _has_panoramic_aspect_ratio(clip: Clip, is_stacked: bool) -> bool:
    aspect_ratio = clip.width / clip.height
    if is_stacked and aspect_ratio < MAX_STACKED_ASPECT_RATIO:
        aspect_ratio *= 2
    return MIN_ASPECT_RATIO < aspect_ratio < MAX_ASPECT_RATIO


def _has_continuous_seam(pixels: np.ndarray) -> bool:
    """Return whether the left and right edges match, other than as the uniform bars of a pillarbox."""
    seam_difference = _compute_difference(pixels[:, 0], pixels[:, -1])
    adjacent_difference = _compute_difference(pixels[:, [0, -2]], pixels[:, [1, -1]])
    opposite_difference = _compute_difference(pixels, np.roll(pixels, PROBE_WIDTH // 2, 1))
    max_difference = max(
        SEAM_ADJACENT_FACTOR * adjacent_difference, SEAM_OPPOSITE_FACTOR * opposite_difference
    )
    edge_deviation = pixels[:, [0, -1]].std(0).max()
    center_deviation = pixels[:, PROBE_WIDTH // 2].std(0).max()
    is_pillarboxed = edge_deviation < 1 and center_deviation > 8
    return seam_difference <= max_difference + SEAM_TOLERANCE and not is_pillarboxed


def _is_stacked_stereo(pixels: np.ndarray) -> bool:
    top, bottom = np.split(pixels, 2)
    return (
        _compute_difference(top, bottom) < MAX_STEREO_DIFFERENCE * _compute_difference(top, bottom[::-1]) - 1
    )


def _compute_difference(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).mean())
