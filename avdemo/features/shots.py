"""Detection of cuts and of unchanged frames."""

from collections.abc import Iterable

import cv2
import numpy as np
from scipy.ndimage import maximum_filter1d

MIN_PIXEL_CHANGE = 12  # grey levels; a frame with no larger change counts as unchanged
CUT_MIN_DIFFERENCE = 12  # mean grey levels
CUT_MIN_RATIO = 1.8  # to every other difference within CUT_RADIUS_SECONDS
CUT_RADIUS_SECONDS = 0.45


def detect_cuts(times: np.ndarray, frame_differences: np.ndarray) -> np.ndarray:
    """Return whether each frame starts a shot: its difference from the previous one is a clear local peak."""
    radius = max(1, round(CUT_RADIUS_SECONDS / np.diff(times[:2]).max(initial=1e-2)))
    frame_count = len(frame_differences)
    # The maximum over each frame and the radius - 1 that follow it.
    forward_max = maximum_filter1d(np.pad(frame_differences, radius), radius, origin=-(radius // 2))
    neighbor_max = np.maximum(forward_max[:frame_count], forward_max[radius + 1 :][:frame_count])
    return (frame_differences > CUT_MIN_DIFFERENCE) & (frame_differences > CUT_MIN_RATIO * neighbor_max)


def deduplicate_frames(frames: Iterable[np.ndarray]) -> tuple[list[int], list[int]]:
    """Find the frames that differ from the last distinct one.

    Returns their indices, and for every frame the position in that list of the one that represents it.
    """
    distinct_indices: list[int] = []
    inverse = []
    last_distinct = None
    for index, frame in enumerate(frames):
        if last_distinct is None or cv2.norm(frame, last_distinct, cv2.NORM_INF) > MIN_PIXEL_CHANGE:
            distinct_indices.append(index)
            last_distinct = frame
        inverse.append(len(distinct_indices) - 1)
    return distinct_indices, inverse
