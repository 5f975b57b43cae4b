"""Propagation of keyframe maps to every frame, by warping along the flow."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from avdemo.features.dense_video import VideoFeatures
from avdemo.features.optical_flow import get_cell_coordinates, sample_bilinear

KEYFRAME_SIGMA_SECONDS = 0.55  # of a keyframe's Gaussian weight


def compute_keyframe_weights(video: VideoFeatures) -> np.ndarray:
    """Return (K, T): each keyframe's weight in each frame. Weights vary smoothly, and none crosses a cut."""
    shot_indices = np.cumsum(video.is_cut)
    distance = np.abs(video.times[video.is_keyframe, None] - video.times) / KEYFRAME_SIGMA_SECONDS
    distance[shot_indices[video.is_keyframe, None] != shot_indices] = np.inf
    weights = (np.exp((distance.min(0) ** 2 - distance**2) / 2) - 0.03).clip(0)
    return (weights / weights.sum(0)).astype(np.float32)


def propagate_maps(
    video: VideoFeatures, keyframe_maps: Mapping[int, np.ndarray], weights: np.ndarray, frames: slice
) -> np.ndarray:
    """Return (T, S, H, W) maps of `frames`, from (H, W, S) maps by keyframe index and (K, T) `weights`."""
    flow = torch.from_numpy(video.flow).float().numpy()  # several times as fast as NumPy's conversion
    keyframes = np.flatnonzero(video.is_keyframe).tolist()
    shape = next(iter(keyframe_maps.values())).shape
    maps = np.zeros((weights.shape[1], *shape), np.float32)
    for keyframe_index, keyframe_map in keyframe_maps.items():
        first, last = (frames.start + np.flatnonzero(weights[keyframe_index])[[0, -1]]).tolist()
        for frame_index, positions in iter_keyframe_positions(flow, keyframes[keyframe_index], first, last):
            index = frame_index - frames.start
            warped = sample_bilinear(keyframe_map, positions).reshape(shape)
            maps[index] += weights[keyframe_index, index] * warped
    return np.ascontiguousarray(maps.transpose(0, 3, 1, 2))


def iter_keyframe_positions(
    flow: np.ndarray, keyframe: int, first: int, last: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each frame index from `first` to `last`, with its cells' (H, W, 2) positions in frame `keyframe`.

    Positions are chained instead of values, so a map is resampled once and does not blur.
    """
    cells = np.ascontiguousarray(get_cell_coordinates(*flow.shape[1:3])[..., :2])
    if first <= keyframe <= last:
        yield keyframe, cells
    for direction, stop in (1, last + 1), (-1, first - 1):
        positions = cells
        for index in range(keyframe + direction, stop, direction):
            neighbor_positions = cells - flow[index] if direction > 0 else cells + flow[index + 1]
            positions = sample_bilinear(positions, neighbor_positions)
            if first <= index <= last:
                yield index, positions
