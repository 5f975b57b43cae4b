"""AVSA's visual input for one window: patch embeddings of a ring of perspective views, and motion.

A viewpoint's features are pooled from these patches, so scoring every yaw needs no further encoder call.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import py360convert

from avdemo.core.vectors import normalize_vectors
from avdemo.features.base import Arrays, ChunkSpec, FeatureExtractor, PreparedChunk
from avdemo.features.batching import ImageRequest
from avdemo.media import Clip
from avdemo.media.equirectangular import Panorama
from avdemo.models.base import EncoderRole, Encoders, ImageEmbeddings, ImageOutput
from avdemo.tasks.spatial.doa import GRID_COLUMNS
from avdemo.tasks.spatial.geometry import build_view_rotation, find_cell_indices

PANORAMA_SIZE = 1024, 512
PANORAMA_FPS = 4
VIEW_COUNT = 8
VIEW_FOV_DEGREES = 58.0, 84.0  # horizontal and vertical
VIEW_PATCH_GRID = 11, 18  # columns and rows
PIXEL_NOISE_LEVEL = 3  # grey levels by which a static scene changes between frames


class RingFeatures(NamedTuple):
    """The P patches of all views."""

    directions: np.ndarray  # (P, 3)
    weights: np.ndarray  # (P,) solid angles, reduced where views overlap
    patches: np.ndarray  # (P, image_dim)
    border_saliency: np.ndarray  # (P,)
    motion: np.ndarray  # (P,) grey levels a frame


@dataclass(frozen=True)
class RingExtractor(FeatureExtractor[RingFeatures]):
    """One window of the clip of a `Panorama`."""

    name = "panorama-ring"
    version = 1
    encoder_roles = (EncoderRole.image,)

    is_stacked: bool
    start: float
    end: float
    is_staggered: bool  # the views are rotated by half their spacing

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return [ChunkSpec((), np.array([self.start, self.end]))]

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        frames = Panorama(clip, self.is_stacked).iter_frames(
            PANORAMA_FPS, PANORAMA_SIZE, self.start, self.end
        )
        yield prepare_ring(list(frames), encoders.image.patch_size, self.is_staggered)

    def build_features(self, arrays: Arrays) -> RingFeatures:
        return RingFeatures(**arrays)


def render_perspective_view(
    panorama: np.ndarray,
    azimuth: float,
    elevation: float,
    fov_degrees: tuple[float, float],
    size: tuple[int, int],
) -> np.ndarray:
    """Return an image of `size` (width, height) that is centered on a direction."""
    return py360convert.e2p(panorama, fov_degrees, -azimuth, elevation, size[::-1])


def prepare_ring(frames: Sequence[np.ndarray], patch_size: int, is_staggered: bool = False) -> PreparedChunk:
    """Render the views of frames of PANORAMA_SIZE. The chunk's arrays are the fields of `RingFeatures`."""
    azimuths = (np.arange(VIEW_COUNT) + (0.5 if is_staggered else 0)) * 360 / VIEW_COUNT
    columns, rows = VIEW_PATCH_GRID
    view_size = columns * patch_size, rows * patch_size
    center_frame = frames[len(frames) // 2]
    views = [
        render_perspective_view(center_frame, azimuth, 0, VIEW_FOV_DEGREES, view_size) for azimuth in azimuths
    ]
    rays, weights = _get_patch_rays()
    directions = np.concatenate([rays @ build_view_rotation(azimuth, 0) for azimuth in azimuths])
    motion = _compute_motion_map(frames).ravel()[find_cell_indices(directions, GRID_COLUMNS)]

    def build_arrays(embeddings: ImageEmbeddings) -> Arrays:
        return {
            "directions": directions.astype(np.float32),
            "weights": np.tile(weights, VIEW_COUNT).astype(np.float32),
            "patches": embeddings.patches.reshape(len(directions), -1),
            "border_saliency": embeddings.border_saliency.ravel(),
            "motion": motion,
        }

    return PreparedChunk([ImageRequest(views, VIEW_PATCH_GRID, ImageOutput.patches)], build_arrays)


@cache
def _get_patch_rays() -> tuple[np.ndarray, np.ndarray]:
    """Return the direction and weight of each patch of the forward view."""
    image_plane_axes = [
        np.tan(np.radians(fov / 2)) * (1 - (2 * np.arange(patch_count) + 1) / patch_count)
        for fov, patch_count in zip(VIEW_FOV_DEGREES, VIEW_PATCH_GRID, strict=True)
    ]
    left, up = np.meshgrid(*image_plane_axes)
    rays = normalize_vectors(np.stack([np.ones_like(left), left, up], -1)).reshape(-1, 3)
    edge_distance_degrees = VIEW_FOV_DEGREES[0] / 2 - np.degrees(np.arctan(np.abs(left))).ravel()
    overlap_degrees = VIEW_FOV_DEGREES[0] - 360 / VIEW_COUNT
    solid_angles = rays[:, 0] ** 3
    return rays, (edge_distance_degrees / overlap_degrees).clip(max=1) * solid_angles


def _compute_motion_map(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean absolute frame difference in each cell of the direction grid."""
    gray_frames = [cv2.pyrDown(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)) for frame in frames]
    difference_sum = np.zeros(gray_frames[0].shape, np.float32)
    for previous_frame, frame in pairwise(gray_frames):
        difference_sum += cv2.absdiff(previous_frame, frame).clip(PIXEL_NOISE_LEVEL, None) - PIXEL_NOISE_LEVEL
    mean_difference = difference_sum / max(len(gray_frames) - 1, 1)
    return cv2.resize(mean_difference, (GRID_COLUMNS, GRID_COLUMNS // 2), interpolation=cv2.INTER_AREA)
