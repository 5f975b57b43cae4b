"""The division of a clip into segments."""

import math
from itertools import pairwise

import numpy as np

MAX_SHORT_CLIP_SECONDS = 6.0  # duration up to which a segment lasts 0.5 s instead of 1 s


def get_segment_seconds(clip_duration: float) -> float:
    return 0.5 if clip_duration <= MAX_SHORT_CLIP_SECONDS else 1.0


def compute_segment_edges(start: float, end: float) -> np.ndarray:
    """Return (T + 1,) seconds on a fixed grid. A remainder under half a step merges with its neighbour."""
    step = get_segment_seconds(end - start)
    inner_edges = np.arange(math.ceil(start / step + 0.5), math.floor(end / step - 0.5) + 1) * step
    return np.concatenate([[start], inner_edges, [end]])


def compute_segment_centers(edges: np.ndarray) -> np.ndarray:
    return (edges[:-1] + edges[1:]) / 2


def average_by_segment(values: np.ndarray, times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the mean of the `values` in each segment. One that has no sample takes the next value."""
    last_index = len(times) - 1
    bounds = pairwise(times.searchsorted(edges))
    return np.stack([values[min(start, last_index) : max(stop, start + 1)].mean(0) for start, stop in bounds])
