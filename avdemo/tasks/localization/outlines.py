"""A keyframe's maps on the grid of cells, fitted to the image's edges, from its coarser patch scores."""

import cv2
import numpy as np

from avdemo.tasks.localization.config import LocalizerConfig
from avdemo.tasks.localization.synchrony import suppress_unsynchronized

FULL_TEXTURE_LEVELS = 20  # grey-level range that earns the whole `texture_weight`
BACKGROUND_FRACTION = 0.15  # of a frame, which is mapped to 0
FILTER_RADIUS = 3  # cells
FILTER_EPSILON = 0.004  # colour variance, on a scale of 0 to 1, below which a region counts as flat


def outline_sources(
    patch_scores: np.ndarray,
    color: np.ndarray,
    sync_map: np.ndarray | None,
    sync_gates: np.ndarray,
    config: LocalizerConfig,
) -> np.ndarray:
    """Return (H, W, S) maps, 0 on the background and 1 at each source's peak, for (S, h, w) `patch_scores`.

    `color` is (H, W, 3) RGB, and the (S,) `sync_gates` say how far `sync_map` adds to each source's scores.
    """
    size = color.shape[1::-1]
    texture_scores = config.texture_weight * _compute_texture(color)
    sync_scores = np.zeros_like(texture_scores)
    if sync_map is not None:
        sync_excess = (sync_map - config.sync_score_threshold).clip(0)
        sync_scores = config.sync_score_weight * cv2.resize(cv2.GaussianBlur(sync_excess, (0, 0), 1), size)
    maps = []
    for grid, sync_gate in zip(patch_scores, sync_gates.tolist(), strict=True):
        scores = cv2.resize(grid, size, interpolation=cv2.INTER_CUBIC)
        scores = apply_guided_filter(scores + texture_scores + sync_gate * sync_scores, color)
        heatmap = _normalize_scores(scores, config.min_score_range)
        maps.append(heatmap if sync_map is None else suppress_unsynchronized(heatmap, sync_map))
    return np.dstack(maps)


def apply_guided_filter(scores: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Filter (H, W) scores, guided by (H, W, 3) RGB whose luma and chroma are treated as independent."""

    def compute_local_mean(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, (2 * FILTER_RADIUS + 1,) * 2)

    guide = cv2.cvtColor(color, cv2.COLOR_RGB2YCrCb) * np.array([1, 2, 2], np.float32) / 255
    channel_scores = cv2.merge([scores] * 3)
    guide_mean = compute_local_mean(guide)
    score_mean = compute_local_mean(channel_scores)
    variance = cv2.transform(compute_local_mean(guide * guide) - guide_mean**2, np.ones((3, 3)))
    covariance = compute_local_mean(guide * channel_scores) - guide_mean * score_mean
    slope = covariance / (variance + FILTER_EPSILON)
    fitted = compute_local_mean(slope) * guide + compute_local_mean(score_mean / 3 - slope * guide_mean)
    return cv2.transform(fitted, np.ones((1, 3)))


def _compute_texture(color: np.ndarray) -> np.ndarray:
    """Return up to 1 on texture, and 0 on blank regions, whose patches hold global content."""
    gray = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
    gradient = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    texture = np.minimum(gradient, FULL_TEXTURE_LEVELS, dtype=np.float32) / FULL_TEXTURE_LEVELS
    return cv2.GaussianBlur(texture, (0, 0), 1.5)


def _normalize_scores(scores: np.ndarray, min_range: float) -> np.ndarray:
    rank = round(BACKGROUND_FRACTION * scores.size)
    background = np.partition(scores, rank, axis=None)[rank]
    return ((scores - background) / max(scores.max() - background, min_range)).clip(0, 1)
