"""Operations on time intervals, given as (n, 2) starts and ends."""

import numpy as np
from numpy.typing import ArrayLike


def compute_temporal_iou(spans: ArrayLike, other_spans: ArrayLike) -> np.ndarray:
    """Return the (n, m) intersection over union of every pair. A zero-length span overlaps nothing."""
    starts, ends = _to_span_array(spans).T
    other_starts, other_ends = _to_span_array(other_spans).T
    intersection = np.minimum.outer(ends, other_ends) - np.maximum.outer(starts, other_starts)
    hull = np.maximum.outer(ends, other_ends) - np.minimum.outer(starts, other_starts)
    return np.divide(intersection, hull, out=np.zeros_like(intersection), where=intersection > 0)


def _to_span_array(spans: ArrayLike) -> np.ndarray:
    """Accept a single span or an empty list too. A matrix without two columns raises ValueError."""
    row_count = np.shape(spans)[0] if np.ndim(spans) == 2 else -1
    return np.asarray(spans, float).reshape(row_count, 2)
