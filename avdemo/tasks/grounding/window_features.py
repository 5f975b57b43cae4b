"""The models' visual input: a fixed number of time steps in a window around a region proposal.

No feature encodes image content, only similarities, so a model transfers to any video and any encoder.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from avdemo.tasks.grounding.moment import Span
from avdemo.tasks.grounding.proposals import QuerySimilarity, Region
from avdemo.tasks.grounding.self_similarity import SelfSimilarity, standardize_values

STEP_COUNT = 48  # of the event scorer, and of a model whose config has no `step_count`
MIN_WINDOW_SECONDS = 40.0
MAX_WHOLE_CLIP_SECONDS = 60.0  # up to this duration, the window is always the whole clip
WINDOW_TO_REGION_RATIO = 4
REFERENCE_WINDOW_SECONDS = 30
MAX_FEATURE_MAGNITUDE = 3
MIN_MOTION_DEVIATION = 0.1  # smaller variation is not amplified
MOTION_WEIGHT = 0.5
NOVELTY_WEIGHT = 0.05
MAX_SELF_SIMILARITY_SAMPLES = 300  # bounds the matrix of a long window, which is subsampled


class WindowFeatures(NamedTuple):
    """Each field is (steps,). A model reads the first `channel_count`, so new fields go at the end."""

    threshold_margin: np.ndarray  # of the scene similarity
    region_coverage: np.ndarray  # the fraction of the step that lies in a region
    standardized_similarity: np.ndarray  # action similarity, in its own standard deviations
    centered_similarity: np.ndarray  # the same, on one scale for all clips
    motion: np.ndarray
    edge_strengths: np.ndarray
    is_whole_clip: np.ndarray
    log_duration: np.ndarray  # of the window
    step_starts: np.ndarray
    step_ends: np.ndarray
    short_novelty: np.ndarray  # at the step's start; this and the rest are from `SelfSimilarity`
    medium_novelty: np.ndarray
    long_novelty: np.ndarray
    neighbor_similarity: np.ndarray
    feedback_similarity: np.ndarray
    peak_similarity: np.ndarray

    @property
    def zero_shot_saliency(self) -> np.ndarray:
        return self.region_coverage * 2 + self.standardized_similarity + MOTION_WEIGHT * self.motion

    def find_events(self, max_count: int) -> np.ndarray:
        """Return (n, 2) spans between the cuts or, within a shot, between the changes of content."""
        return find_pseudo_events(self.edge_strengths + NOVELTY_WEIGHT * self.medium_novelty, max_count)


def get_step_edges(step_count: int) -> np.ndarray:
    """Return (step_count + 1,) fractions of the window."""
    return np.arange(step_count + 1) / step_count


def get_step_centers(step_count: int) -> np.ndarray:
    return (np.arange(step_count) + 0.5) / step_count


def find_pseudo_events(edge_strengths: np.ndarray, max_count: int) -> np.ndarray:
    """Return the (n, 2) spans between the highest local maxima of `edge_strengths` above its mean."""
    padded = np.pad(edge_strengths, 1)
    is_peak = (edge_strengths > padded[:-2]) & (edge_strengths >= padded[2:])
    peak_indices = np.flatnonzero(is_peak & (edge_strengths > edge_strengths.mean()))
    peak_indices = np.sort(peak_indices[np.argsort(-edge_strengths[peak_indices])[: max_count - 1]])
    edges = np.r_[0, (peak_indices + 0.5) / len(edge_strengths), 1]
    return np.c_[edges[:-1], edges[1:]]


def select_window(similarity: QuerySimilarity, region: Region) -> Span:
    """Return the whole of a short clip, or the region with its context in a longer one."""
    clip_start = float(similarity.edges[0])
    clip_end = float(similarity.edges[-1])
    duration = max(MIN_WINDOW_SECONDS, WINDOW_TO_REGION_RATIO * (region.end - region.start))
    if clip_end - clip_start <= max(duration, MAX_WHOLE_CLIP_SECONDS):
        return clip_start, clip_end
    start = min(max((region.start + region.end - duration) / 2, clip_start), clip_end - duration)
    return start, start + duration


def compute_coverage(spans: Sequence[Sequence[float]] | np.ndarray, step_edges: np.ndarray) -> np.ndarray:
    """Return the fraction of each step that lies in a span. Each span begins with its start and its end."""
    covered = sum((np.diff(step_edges.clip(span[0], span[1])) for span in spans), np.zeros(1))
    return (covered / np.diff(step_edges)).clip(max=1)


def compute_window_features(
    similarity: QuerySimilarity, regions: Sequence[Region], window: Span, step_count: int = STEP_COUNT
) -> WindowFeatures:
    config = similarity.config
    duration = window[1] - window[0]
    relative_edges = get_step_edges(step_count)
    step_edges = window[0] + relative_edges * duration
    step_centers = (step_edges[:-1] + step_edges[1:]) / 2
    scene_integral = np.r_[0, (similarity.scene_similarity * np.diff(similarity.edges)).cumsum()]
    scene_similarity = np.diff(np.interp(step_edges, similarity.edges, scene_integral)) / np.diff(step_edges)
    action_similarity = _resample_series(step_centers, similarity.action_times, similarity.action_similarity)
    motion = np.log1p(_resample_series(step_centers, similarity.motion_times, similarity.motion))
    edge_strengths = np.zeros(step_count + 2)  # the first and last bins take the edges outside the window
    step_indices = step_edges.searchsorted(similarity.edges[1:-1] + 1e-6, "right")
    np.maximum.at(edge_strengths, step_indices, similarity.edge_strengths)
    is_whole_clip = duration >= similarity.edges[-1] - similarity.edges[0] - 1e-6
    unit = config.scene_similarity_deviation
    return WindowFeatures(
        _clip_feature((scene_similarity - similarity.threshold) / unit),
        compute_coverage(regions, step_edges),
        standardize_values(action_similarity, config.min_similarity_deviation),
        _clip_feature((action_similarity - action_similarity.mean()) / unit),
        standardize_values(gaussian_filter1d(motion, step_count / STEP_COUNT), MIN_MOTION_DEVIATION),
        edge_strengths[1:-1],
        np.full(step_count, float(is_whole_clip)),
        np.full(step_count, _clip_feature(np.log(duration / REFERENCE_WINDOW_SECONDS))),
        relative_edges[:-1],
        relative_edges[1:],
        *_resample_self_similarity(similarity, step_edges),
    )


def _resample_self_similarity(similarity: QuerySimilarity, step_edges: np.ndarray) -> list[np.ndarray]:
    first, stop = similarity.action_times.searchsorted(step_edges[[0, -1]])
    first = min(first, len(similarity.action_times) - 1)
    samples = slice(first, max(stop, first + 1), 1 + (stop - first) // MAX_SELF_SIMILARITY_SAMPLES)
    times = similarity.action_times[samples]
    standardized = standardize_values(
        similarity.action_similarity[samples], similarity.config.min_similarity_deviation
    )
    novelty, *series = SelfSimilarity.from_embeddings(similarity.action_embeddings[samples], standardized)
    step_centers = (step_edges[:-1] + step_edges[1:]) / 2
    return [
        *(_resample_series(step_edges[:-1], (times[:-1] + times[1:]) / 2, values) for values in novelty),
        *(_resample_series(step_centers, times, values) for values in series),
    ]


def _resample_series(new_times: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.interp(new_times, times, values) if len(times) else np.zeros(len(new_times))


def _clip_feature(values: np.ndarray) -> np.ndarray:
    return values.clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
