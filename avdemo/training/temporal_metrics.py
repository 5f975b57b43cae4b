"""Metrics of moment retrieval and boundary detection, each from 0 to 1.

Spans are (n, 2) starts and ends in seconds. `predicted` and `expected` have one entry per query or video.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from avdemo.core.intervals import compute_temporal_iou

MAP_IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
MAX_RANKED_SPANS = 10  # of a query, that count towards its average precision
ROUNDING_TOLERANCE = 1e-9  # by which floating point may miss a threshold that is met exactly


def compute_recall_at_1(
    predicted: Sequence[ArrayLike], expected: Sequence[ArrayLike], iou_threshold: float
) -> float:
    """Return the fraction of queries whose first span reaches `iou_threshold` with any expected span."""
    is_correct = [
        (compute_temporal_iou(spans, expected_spans)[:1] >= iou_threshold - ROUNDING_TOLERANCE).any()
        for spans, expected_spans in zip(predicted, expected, strict=True)
    ]
    return float(np.mean(is_correct))


def compute_mean_average_precision(predicted: Sequence[ArrayLike], expected: Sequence[ArrayLike]) -> float:
    """Return the interpolated AP of ranked spans, averaged over queries and MAP_IOU_THRESHOLDS."""
    precisions = []
    for spans, expected_spans in zip(predicted, expected, strict=True):
        ious = compute_temporal_iou(spans, expected_spans)[:MAX_RANKED_SPANS]
        precisions += [_compute_average_precision(ious, threshold) for threshold in MAP_IOU_THRESHOLDS]
    return float(np.mean(precisions))


def compute_highlight_hit_rate(saliencies: Sequence[np.ndarray], highlights: Sequence[np.ndarray]) -> float:
    """Return how often the highest of (T,) saliencies is in any annotator's (T, annotators) highlights."""
    pairs = zip(saliencies, highlights, strict=True)
    return float(np.mean([mask[saliency.argmax()].any() for saliency, mask in pairs]))


def compute_highlight_map(saliencies: Sequence[np.ndarray], highlights: Sequence[np.ndarray]) -> float:
    """Return the interpolated AP, averaged over queries and annotators. Without any highlight it is 0."""
    precisions = [
        _interpolate_average_precision(is_highlight, is_highlight.sum())
        for saliency, mask in zip(saliencies, highlights, strict=True)
        for is_highlight in mask[np.argsort(-saliency, kind="stable")].T
    ]
    return float(np.mean(precisions))


def compute_boundary_f1(
    predicted: Sequence[ArrayLike], expected: Sequence[ArrayLike], tolerance_seconds: float
) -> float:
    """Return the micro-averaged F1 of boundary times, or 1 if none is expected and none is predicted.

    Each expected boundary, in order of time, is matched to the nearest unmatched prediction.
    """
    match_count = 0
    boundary_count = 0
    for times, expected_times in zip(predicted, expected, strict=True):
        distances = np.abs(np.subtract.outer(np.sort(expected_times), np.sort(times)))
        match_count += _match_greedily(-distances, -tolerance_seconds).sum()
        boundary_count += sum(distances.shape)
    return float(2 * match_count / boundary_count) if boundary_count else 1.0


def _compute_average_precision(ious: np.ndarray, iou_threshold: float) -> float:
    return _interpolate_average_precision(_match_greedily(ious, iou_threshold), ious.shape[1])


def _interpolate_average_precision(is_matched: np.ndarray, expected_count: int) -> float:
    precisions = is_matched.cumsum() / np.arange(1, len(is_matched) + 1)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    return interpolated_precisions[is_matched].sum() / max(expected_count, 1)


def _match_greedily(similarities: np.ndarray, threshold: float) -> np.ndarray:
    """Return whether each row, in order, is matched to an unmatched column that reaches `threshold`."""
    is_available = similarities >= threshold - ROUNDING_TOLERANCE
    is_matched = np.zeros(len(similarities), bool)
    for index, row in enumerate(similarities):
        if is_available[index].any():
            best_column = np.where(is_available[index], row, -np.inf).argmax()
            is_available[:, best_column] = False
            is_matched[index] = True
    return is_matched
