"""A video's events: UBoCo's parsing of its keyframes, refined by grouping its shots into scenes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from avdemo.features.keyframes import KeyframeSequence
from avdemo.features.shot_detection import Shot, Transition
from avdemo.models.uboco import (
    MIN_EVENT_SECONDS,
    EventEncoder,
    EventEncoderConfig,
    parse_boundaries,
    prune_boundaries,
)

DEFAULT_SENSITIVITY = 0.5  # at which the threshold is the one that training chose
MIN_FADE_SENSITIVITY = 0.25  # from which every fade is a boundary
SPLIT_COST_RANGE = 4.0  # the factor on the cost of a scene at sensitivity 0, and its divisor at 1
MAX_SCENE_SHOTS = 1000  # which keeps the time linear in the number of shots


class EventSegmentation(NamedTuple):
    edges: list[float]  # seconds: the in point, each boundary, and the out point
    features: np.ndarray  # (K, D) of the keyframes, whose self-similarity was parsed


class _AlignedSegments(NamedTuple):
    """The N keyframe segments outside fades and dissolves, with their edges moved to the shots'."""

    indices: np.ndarray  # (N,) of the keyframes
    edges: np.ndarray  # (N + 1,) seconds
    transitions: dict[int, Transition | None]  # by the index of each edge that starts a shot


def segment_events(
    keyframes: KeyframeSequence,
    encoder: EventEncoder,
    sensitivity: float = DEFAULT_SENSITIVITY,
    shots: Sequence[Shot] = (),
) -> EventSegmentation:
    """A `sensitivity` nearer 1 gives more events. Without `shots`, they are UBoCo's alone.

    UBoCo's threshold is absolute, and the scenes of one film or lecture are too similar to reach it. So
    between shots, the evidence for a boundary is also measured against the variation within this video.
    """
    config = encoder.config
    all_features = encoder.encode(keyframes.embeddings)
    indices, edges, transitions = _align_segments(keyframes, shots)
    features = all_features[indices]
    trained_threshold = float(encoder.threshold)
    thresholds = [
        trained_threshold + config.strictest_threshold_offset,
        trained_threshold,
        config.loosest_threshold,
    ]
    threshold = float(np.interp(sensitivity, [0, DEFAULT_SENSITIVITY, 1], thresholds))
    boundaries = prune_boundaries(features, edges, parse_boundaries(features, edges, threshold), threshold)
    if sensitivity >= MIN_FADE_SENSITIVITY:
        fades = [index for index, transition in transitions.items() if transition is Transition.fade]
        boundaries = _insert_fades(boundaries, fades, edges)
    if transitions:
        cost = _compute_scene_cost(features, edges, config) * SPLIT_COST_RANGE ** (1 - 2 * sensitivity)
        boundaries = _group_shots(features, edges, boundaries, list(transitions), cost)
    return EventSegmentation(edges[[0, *boundaries, -1]].tolist(), all_features)


def _align_segments(keyframes: KeyframeSequence, shots: Sequence[Shot]) -> _AlignedSegments:
    """A keyframe within a fade resembles neither side, so it would be an event with two boundaries."""
    centers = keyframes.centers
    is_kept = np.ones(len(centers), bool)
    for shot in shots:
        is_kept[slice(*centers.searchsorted(shot.transition_span))] = False
    indices = np.flatnonzero(is_kept) if is_kept.any() else np.arange(len(centers))
    inner_edges = (keyframes.edges[indices[:-1] + 1] + keyframes.edges[indices[1:]]) / 2
    edges = np.r_[keyframes.edges[0], inner_edges, keyframes.edges[-1]]
    edge_indices = centers[indices].searchsorted([shot.start for shot in shots[1:]]).tolist()
    candidates = [
        (shot.transition is Transition.fade, -abs(shot.start - edges[index]), index, shot)
        for index, shot in zip(edge_indices, shots[1:], strict=True)
        if 0 < index < len(indices)
    ]
    transitions = {}
    # Of several shots that start between two keyframes, a fade or else the nearest is assigned last.
    for *_, index, shot in sorted(candidates, key=lambda candidate: candidate[:2]):
        edges[index] = shot.start
        transitions[index] = shot.transition
    return _AlignedSegments(indices, edges, dict(sorted(transitions.items())))


def _insert_fades(boundaries: Sequence[int], fades: Sequence[int], edges: np.ndarray) -> list[int]:
    """Return `fades` and `boundaries`, in this order of precedence, that leave no event too short."""
    kept = [0, len(edges) - 1]
    for index in [*fades, *boundaries]:
        if np.abs(edges[kept] - edges[index]).min() >= MIN_EVENT_SECONDS:
            kept.append(index)
    return sorted(kept[2:])


def _compute_scene_cost(features: np.ndarray, edges: np.ndarray, config: EventEncoderConfig) -> float:
    """Return the squared error that a boundary must remove: some seconds of the video's own variance.

    Those seconds grow with the duration, so that a feature film does not get a chapter for every shot.
    """
    mean = np.average(features, 0, np.diff(edges))
    variance = max(1 - float(mean @ mean), config.min_scene_variance)
    minutes = max((edges[-1] - edges[0]) / 60, 1)
    return variance * config.scene_cost_seconds * minutes**config.scene_cost_exponent


def _group_shots(
    features: np.ndarray, edges: np.ndarray, boundaries: Sequence[int], shot_edges: Sequence[int], cost: float
) -> list[int]:
    """Add to `boundaries` the `shot_edges` that minimize the features' squared error plus `cost` for each.

    This is kernel temporal segmentation. Alternating shots stay together, since no split separates them.
    """
    sums = np.pad(np.cumsum(features * np.diff(edges)[:, None], 0), ((1, 0), (0, 0)))
    all_boundaries = []
    for start, stop in pairwise([0, *boundaries, len(features)]):
        indices = np.array([start, *(index for index in shot_edges if start < index < stop), stop])
        all_boundaries += indices[_find_best_partition(sums[indices], edges[indices], cost)].tolist()
    return all_boundaries[1:]


def _find_best_partition(sums: np.ndarray, times: np.ndarray, cost: float) -> list[int]:
    """Return the index that starts each part, given the (N, D) integral of the features at each time."""
    gains = np.zeros(len(times))  # of the best partition up to each index
    previous = np.zeros(len(times), int)
    squared_norms = np.square(sums).sum(1)
    for stop in range(1, len(times)):
        starts = slice(max(stop - MAX_SCENE_SHOTS, 0), stop)
        seconds = times[stop] - times[starts]
        part_norms = squared_norms[stop] + squared_norms[starts] - 2 * sums[starts] @ sums[stop]
        totals = gains[starts] + part_norms / seconds - cost
        totals[seconds < MIN_EVENT_SECONDS] = -np.inf
        gains[stop] = totals.max()
        previous[stop] = starts.start + totals.argmax()
    part_starts = [int(previous[-1])]
    while part_starts[-1]:
        part_starts.append(int(previous[part_starts[-1]]))
    return part_starts[::-1]
